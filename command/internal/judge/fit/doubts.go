package fit

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// doubt is a reason, other than room, why a move may end badly.
type doubt struct {
	// brief goes on the group's line, and warning tells the rest.
	brief   string
	warning verdict.Reason
	// doom is set if the move of subject would surely end badly: a message, and what to do.
	doom    []string
	subject verdict.Subject
}

// doubt warns of what else may go wrong with a group's move, and makes one that
// fits unsure.
func (j *planJudge) doubt(group Displaced, fit Group) Group {
	if !group.Replaced {
		return fit
	}
	doubts := slices.Concat(j.versionDoubts(group), j.variableDoubts(group))
	for _, a := range group.Allocations {
		movable := fit.roomy && a.JobType == model.Service
		doubts = slices.Concat(doubts, j.diskDoubts(a), j.controllerDoubts(a, movable), j.mounterDoubts(a))
	}
	for _, d := range doubts {
		j.tell(d)
		if !slices.Contains(fit.Reasons, d.brief) {
			fit.Reasons = append(fit.Reasons, d.brief)
		}
	}
	if len(doubts) > 0 && (fit.Status == Fits || fit.Status == Pinned) {
		fit.Status = Unsure
	}
	return fit
}

// tell warns of a doubt, once, and refuses one that is none.
func (j *planJudge) tell(d doubt) {
	if !slices.ContainsFunc(j.Found.Warnings, func(w verdict.Reason) bool { return w.Key() == d.warning.Key() }) {
		j.Found.Warnings = append(j.Found.Warnings, d.warning)
	}
	if d.doom != nil {
		j.Add(judge.Failed(d.warning.Code, d.subject, d.doom[0], d.doom[1:]...))
	}
}

func (j *planJudge) versionDoubts(group Displaced) []doubt {
	swap := group.Swap
	if swap == nil {
		return nil
	}
	job := group.Subject.JobKey()
	subject := group.Subject
	history := "never became stable"
	if swap.Deployment != nil {
		subject.DeploymentID = swap.Deployment.ID
		history = "failed to deploy"
	}
	return []doubt{{
		brief: fmt.Sprintf("It would go from version %d to version %d, which %s", swap.From, swap.To, history),
		warning: verdict.Because(verdict.CodeFailedVersion, subject,
			fmt.Sprintf("%s runs version %d here, and a drain replaces it with version %d, which %s",
				judge.GroupName(job, group.Subject.TaskGroup), swap.From, swap.To, history),
			fmt.Sprintf("Fix the job first, or run: nomad job revert -namespace=%s %s %d",
				judge.ShellWord(job.Namespace), judge.ShellWord(job.ID), swap.From)),
	}}
}

func (j *planJudge) diskDoubts(a *model.Allocation) (doubts []doubt) {
	if !judge.Migrates(a) {
		return nil
	}
	name := j.Names.Allocation(a)
	subject := verdict.AboutAllocation(a)
	disposable := j.planGoal.Drain.Consent.Of(a).Disposable
	orLoseIt := consent.Disposable.Advice("move it at the cost of its data", consent.Addressee(a))
	listing := j.seen.Disks[a.ID]
	found := judge.Filter(storage.Obstacles(a.Group(), listing), func(o storage.Obstacle) bool {
		// A copy that hangs keeps the replacement from starting at all.
		return o.Kind == storage.NamedPipe || (!disposable && !o.Passing(listing))
	})
	if len(found) > 0 {
		worst := found[0]
		d := doubt{brief: fmt.Sprintf("Its disk holds %s, %q", worst.Kind.Noun(), worst.Path), subject: subject}
		details := storage.DescribeObstacles(found)
		if worst.Kind == storage.NamedPipe {
			d.doom = []string{fmt.Sprintf("%s has a disk whose copy would never end; remove the named pipe %q", name, worst.Path)}
		} else {
			details = append(details, orLoseIt...)
		}
		d.warning = verdict.Because(verdict.CodeDiskCannotTravel, subject,
			name+" has a disk that Nomad may not be able to copy", details...)
		doubts = append(doubts, d)
	}
	if disposable {
		return doubts
	}
	if why := j.seen.Barriers[a.ID]; why != "" {
		doubts = append(doubts, doubt{brief: why, warning: verdict.Because(verdict.CodeDiskCannotTravel, subject,
			name+" has a disk that Nomad may not be able to copy", append([]string{why}, orLoseIt...)...)})
	}
	if listing != nil && listing.Fault == model.ListingUnreachable {
		doubts = append(doubts, doubt{
			brief:   "Its node's agent, which must serve the copy of its disk, does not answer",
			warning: verdict.Because(verdict.CodeDiskCannotTravel, subject, name+" has a disk whose agent does not answer", orLoseIt...),
		})
	}
	collector := j.seen.Collectors[a.NodeID]
	for _, risk := range collector.Risks {
		d := doubt{brief: "Its node's garbage collector may delete its disk", warning: risk, subject: subject}
		if collector.Known || !j.planGoal.AllowUnsure {
			message := name + " would lose its disk to the garbage collector before the copy; bring the node under its limit"
			d.doom = append([]string{message}, orLoseIt...)
		}
		doubts = append(doubts, d)
	}
	return doubts
}

// controllerDoubts is about an allocation that is a CSI plugin's only controller.
// Nomad's drain stops it while volumes may still be detaching, and a detach that is
// cut off is never sent again. The guard moves it at a safe time, if it can move.
func (j *planJudge) controllerDoubts(a *model.Allocation, movable bool) []doubt {
	duties := a.Group().PluginDuties()
	i := slices.IndexFunc(duties, func(d model.PluginDuty) bool { return d.Role == model.ControllerPlugin })
	if i < 0 || j.seen.hasSibling(a) {
		return nil
	}
	plugin := duties[i].ID
	advice := "Run a second controller on another node"
	switch {
	case movable && j.planGoal.Guarded:
		return nil
	case movable:
		advice += ", or use the guard, which moves it while no volume is detaching"
	}
	return []doubt{{
		brief: fmt.Sprintf("It is the only controller of CSI plugin %q", plugin),
		warning: verdict.Because(verdict.CodeOnlyController, verdict.AboutAllocation(a),
			fmt.Sprintf("%s is its job's only controller for CSI plugin %q; "+
				"a volume that it is detaching when it stops can stay attached for good", j.Names.Allocation(a), plugin), advice),
	}}
}

// mounterDoubts is about a service that is a CSI node plugin. A drain can spare only
// system jobs, so it stops this one while its node's volumes unmount. The guard
// moves their users first, if those are services.
func (j *planJudge) mounterDoubts(a *model.Allocation) []doubt {
	if !slices.ContainsFunc(a.Group().PluginDuties(), func(d model.PluginDuty) bool { return d.Role == model.NodePlugin }) {
		return nil
	}
	users := judge.Filter(j.seen.Allocations, func(b *model.Allocation) bool {
		return b.NodeID == a.NodeID && b.Live() && len(b.CSIVolumes()) > 0
	})
	guardable := !slices.ContainsFunc(users, func(b *model.Allocation) bool { return b.JobType != model.Service })
	if len(users) == 0 || (guardable && j.planGoal.Guarded) {
		return nil
	}
	advice := "Run it as a system job"
	if guardable {
		advice += ", or use the guard"
	}
	return []doubt{{
		brief: "It is a CSI node plugin that no drain can spare",
		warning: verdict.Because(verdict.CodePluginsStopEarly, verdict.AboutAllocation(a),
			j.Names.Allocation(a)+" is a CSI node plugin that is stopped while volumes unmount", advice),
	}}
}
