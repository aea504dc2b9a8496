package fit

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// doubt is a reason, other than room, why a move may end badly.
type doubt struct {
	// brief goes on the group's line, and warning tells the rest.
	brief   string
	warning verdict.Reason
	// doom is set if a disk would surely be lost, and says what to do first.
	doom string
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
		if !slices.ContainsFunc(j.Found.Warnings, func(w verdict.Reason) bool { return w.Key() == d.warning.Key() }) {
			j.Found.Warnings = append(j.Found.Warnings, d.warning)
		}
		if !slices.Contains(fit.Reasons, d.brief) {
			fit.Reasons = append(fit.Reasons, d.brief)
		}
		fit.doomed = cmp.Or(fit.doomed, d.doom)
	}
	if len(doubts) > 0 && (fit.Status == Fits || fit.Status == Pinned) {
		fit.Status = Unsure
	}
	return fit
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
	listing := j.seen.Disks[a.ID]
	found := judge.Filter(storage.Obstacles(a.Group(), listing), func(o storage.Obstacle) bool { return !o.Passing(listing) })
	if len(found) > 0 {
		worst := found[0]
		d := doubt{
			brief: fmt.Sprintf("Its disk holds %s, %q", worst.Kind.Noun(), worst.Path),
			warning: verdict.Because(verdict.CodeDiskCannotTravel, verdict.AboutAllocation(a),
				j.Names.Allocation(a)+" has a disk that Nomad may not be able to copy", storage.DescribeObstacles(found)...),
		}
		if worst.Kind == storage.NamedPipe {
			d.doom = fmt.Sprintf("the copy of a disk would never end; remove the named pipe %q of allocation %q",
				worst.Path, j.Names.ID(a.ID))
		}
		doubts = append(doubts, d)
	}
	collector := j.seen.Collectors[a.NodeID]
	for _, risk := range collector.Risks {
		d := doubt{brief: "Its node's garbage collector may delete its disk", warning: risk}
		if collector.Known || !j.planGoal.AllowUnsure {
			d.doom = "the garbage collector would delete a disk before it is copied; bring the node under its limit"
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
	if i < 0 || j.seen.hasSurvivor(a) {
		return nil
	}
	plugin := duties[i].ID
	advice := "Run a second controller on another node"
	switch {
	case movable && j.planGoal.Guarded:
		return nil
	case movable:
		advice += ", or pass -guard, which moves it while no volume is detaching"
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
		advice += ", or pass -guard"
	}
	return []doubt{{
		brief: "It is a CSI node plugin that no drain can spare",
		warning: verdict.Because(verdict.CodePluginsStopEarly, verdict.AboutAllocation(a),
			j.Names.Allocation(a)+" is a CSI node plugin that is stopped while volumes unmount", advice),
	}}
}
