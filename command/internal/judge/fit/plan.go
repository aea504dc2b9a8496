// Package fit judges, before a drain, whether the work has somewhere to go and what
// could go wrong on the way.
package fit

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Status is whether a group's displaced allocations have somewhere to go.
type Status string

// The fit statuses. NotMoved is for batch work, which Nomad 1.11 kills at the
// deadline without replacing it, and which a drain without one lets finish.
// Pinned is for a group that has nowhere to go, and may wait for its node.
const (
	Fits       Status = "fits"
	DoesNotFit Status = "does not fit"
	Unsure     Status = "unsure"
	NotMoved   Status = "not moved"
	Pinned     Status = "waits for its node"
)

// Goal is the drain that is being previewed.
type Goal struct {
	Drain drained.Goal
	// Deadline is 0 for none and negative to force.
	Deadline    time.Duration
	AllowUnsure bool
	// Guarded says that the guard moves the services, in an order of its own.
	Guarded bool
	// RoomOnly asks only whether there is room, and not what else could go wrong.
	RoomOnly bool
}

func (g Goal) terms(group Displaced) consent.Terms { return g.Drain.Consent.Of(group.Allocations[0]) }

// Displaced is a task group's allocations on the nodes to be drained.
type Displaced struct {
	Subject verdict.Subject
	// Spec is the group as its replacements would run it.
	Spec        *model.TaskGroup
	Allocations []*model.Allocation
	// Replaced is whether Nomad would place replacements.
	Replaced bool
	// Unmodelled is set if the group has a volume that belongs to its namespace
	// or its claims, which only a plan of the job itself can judge in full.
	Unmodelled bool
	// Located is set if the trials had the nodes that can mount those volumes in their place.
	Located bool
	// StickyVolume names a host volume that Nomad will not swap for another.
	StickyVolume string
	// Caveat says why the trials are no proof that the group fits, if they are not.
	Caveat string
	// Sampled is set if the trials had only some of the nodes that suit it.
	Sampled bool
	// Swap is set if its replacements would run a version that failed.
	Swap *VersionSwap
	// Survives is set if its service has an instance that serves on another node.
	Survives bool
	// Variables are those that its templates cannot do without.
	Variables []model.VariableKey
}

// Refusal is the scheduler's reason for not placing a group.
type Refusal struct {
	Lines []string
	Tie   judge.Tie
}

// Trial is one answer of the scheduler.
type Trial struct {
	// Failed has the groups that did not fit.
	Failed map[verdict.Subject]*Refusal
	// Preempted has the stubs of the work that would be stopped to make room for Evicting.
	Preempted []*model.Allocation
	Evicting  []verdict.Subject
	// AtRisk has those of the work that could be stopped in its place.
	AtRisk []*model.Allocation
}

// Snapshot is the evidence about a drain that has not happened.
type Snapshot struct {
	// Allocations are all that are on the nodes, in full.
	Allocations []*model.Allocation
	Groups      []Displaced
	// Elsewhere lists each affected job's live allocations on other nodes.
	Elsewhere map[model.JobKey][]*model.Allocation
	// Trials place all groups together, at the lowest of their priorities.
	Trials []Trial
	// Privileged is a trial at the highest, made if they differ and none passed.
	Privileged *Trial
	// Checks are plans of single jobs whose rules the trials only approximate.
	Checks      map[model.JobKey]Trial
	Deployments map[model.JobKey]*model.Deployment
	// Disks holds the listing of each migrating disk, by its allocation's ID.
	Disks map[string]*model.Listing
	// Barriers says, by allocation ID, why Nomad would not even begin to copy a disk.
	Barriers map[string]string
	// Holds has the other nodes that we keep out of service, if a trial failed.
	Holds judge.Holds
	// Collectors holds those of the nodes that have migrating disks, by node ID.
	Collectors map[string]storage.Collector
	// MissingVariables are the groups' variables that are known not to exist.
	MissingVariables []model.VariableKey
	// Queue is read only for the nodes that Awaited names.
	Queue     Queue
	Evictions Evictions
}

// Group is one group's line in a plan.
type Group struct {
	Namespace     string
	JobID         string
	TaskGroup     string
	Count         int
	MigratingDisk bool
	Status        Status
	Reasons       []string
	// KeepsData is set if it has data that would not survive the move.
	KeepsData bool `json:"-"`
	// LacksOnlyRoom is set if its disk would migrate, and nothing but room is in doubt.
	LacksOnlyRoom bool `json:"-"`
	// Evicts is set if Nomad would make room for it by preempting what must not be.
	Evicts bool `json:"-"`
	// tie is what keeps a group that does not fit on its node, if not lack of room.
	tie judge.Tie
	// held says who keeps other nodes out of service, if it does not fit.
	held string
	// roomy is set if there is room for it, whatever else is in doubt.
	roomy bool
}

// Subject identifies the group.
func (f Group) Subject() verdict.Subject {
	return verdict.AboutGroup(model.JobKey{Namespace: f.Namespace, ID: f.JobID}, f.TaskGroup)
}

// Plan judges whether a drain's allocations would all be placed, and what else
// it puts at risk.
func Plan(s Snapshot, goal Goal) (verdict.Verdict, []Group) {
	j := newPlanJudge(s, goal)
	j.Add(judge.Done(verdict.Subject{}, ""))
	fits := j.room()
	for i, group := range s.Groups {
		fit := fits[i]
		if !goal.RoomOnly {
			j.groupRisks(group, fit)
			fit = j.doubt(group, fit)
		}
		fit.KeepsData = j.keepsData(group, fit)
		fit.Evicts = j.evicting[group.Subject]
		fit.LacksOnlyRoom = !fit.roomy && len(fit.Reasons) == len(fits[i].Reasons) && copiesDisk(group, fit)
		j.conclude(group, fit)
		fits[i] = fit
	}
	if !goal.RoomOnly {
		j.otherRisks()
	}
	return j.Found, fits
}

type planJudge struct {
	*judge.Judgement
	seen     Snapshot
	planGoal Goal
	// evicting holds the groups for which Nomad would preempt what must not be.
	evicting map[verdict.Subject]bool
}

func newPlanJudge(s Snapshot, goal Goal) *planJudge {
	j := &planJudge{Judgement: judge.NewJudgement(&judge.Evidence{}, goal.Drain.Goal), seen: s, planGoal: goal}
	j.withoutEvictions()
	return j
}

// Awaited lists the IDs of the nodes that a pinned group would wait for.
func Awaited(s Snapshot, goal Goal) (nodeIDs []string) {
	for i, fit := range newPlanJudge(s, goal).room() {
		for _, a := range s.Groups[i].Allocations {
			if fit.Status == Pinned && !slices.Contains(nodeIDs, a.NodeID) {
				nodeIDs = append(nodeIDs, a.NodeID)
			}
		}
	}
	return nodeIDs
}

// room judges each group by room alone: elsewhere, or on its node when that is back.
func (j *planJudge) room() []Group {
	fits := make([]Group, len(j.seen.Groups))
	leaving := map[verdict.Subject]bool{}
	for i, group := range j.seen.Groups {
		fits[i] = j.fit(group)
		leaving[group.Subject] = fits[i].Status == Fits
	}
	for i, group := range j.seen.Groups {
		if fits[i].Status != Pinned {
			continue
		}
		if why := j.overtaken(group, leaving); why != nil {
			fits[i].Status = DoesNotFit
			fits[i].Reasons = why
			fits[i].tie = judge.NotTied
		}
	}
	return fits
}

// fit judges a group by the room on other nodes.
func (j *planJudge) fit(group Displaced) Group {
	status, refusal := j.weigh(group)
	fit := Group{
		Namespace: group.Subject.Namespace, JobID: group.Subject.JobID,
		TaskGroup: group.Subject.TaskGroup, Count: len(group.Allocations),
		MigratingDisk: group.Replaced && group.Spec.EphemeralDisk.Migrate, Status: status,
		Reasons: append([]string{}, refusal.Lines...),
		tie:     refusal.Tie, roomy: status == Fits,
	}
	if (status == DoesNotFit || status == Unsure) && j.mayWait(group) {
		fit.Status = Pinned
	}
	if fit.Status == DoesNotFit {
		fit.held = j.seen.Holds.Advice("")
	}
	return fit
}

// keepsData reports whether a group has data that would not survive the move. Nomad copies
// a disk only to a replacement that is placed at once.
func (j *planJudge) keepsData(group Displaced, fit Group) bool {
	copied := fit.Status == Fits && copiesDisk(group, fit)
	return slices.ContainsFunc(group.Allocations, judge.HasLocalData) && !copied && !j.planGoal.terms(group).Disposable
}

// copiesDisk reports whether Nomad would copy a group's disks. It never does a canary's.
func copiesDisk(group Displaced, fit Group) bool {
	canary := slices.ContainsFunc(group.Allocations, func(a *model.Allocation) bool { return a.DeploymentStatus.Canary })
	return fit.MigratingDisk && !canary
}

// mayWait reports whether a group can do without a replacement until its node is
// back. One that is placed late never copies a disk.
func (j *planJudge) mayWait(group Displaced) bool {
	terms := j.planGoal.terms(group)
	return terms.Pinned && (terms.Disposable || !group.Spec.EphemeralDisk.Migrate) && j.couldWait(group)
}

// couldWait reports whether a group would simply wait, for a node that comes back.
func (j *planJudge) couldWait(group Displaced) bool {
	return !j.evicting[group.Subject] && !j.planGoal.Drain.Retire && group.Allocations[0].JobType == model.Service
}

// conclude adds what a group's line means for the verdict.
func (j *planJudge) conclude(group Displaced, fit Group) {
	name := judge.GroupName(group.Subject.JobKey(), group.Subject.TaskGroup)
	if terms := j.planGoal.terms(group); fit.MigratingDisk && terms.Pinned && !terms.Disposable {
		j.Add(PinnedDisk(group.Subject))
	}
	switch {
	case fit.Status == DoesNotFit:
		j.Add(verdict.Part{State: verdict.Unplaced, Reason: j.misfit(group, fit)})
	case fit.Status == Unsure && fit.roomy:
		j.unsure(verdict.Because(verdict.CodeFitUnsure, group.Subject, name+" fits, but may not survive the move", fit.Reasons...))
	case fit.Status == Unsure:
		j.unsure(verdict.Because(verdict.CodeFitUnsure, group.Subject, name+" may or may not fit on the other nodes", fit.Reasons...))
	}
}

func (j *planJudge) unsure(reason verdict.Reason) {
	if j.planGoal.AllowUnsure {
		j.Found.Warnings = append(j.Found.Warnings, reason)
	} else {
		reason.Details = append(slices.Clip(reason.Details), "To take that chance, pass -allow-unsure")
		j.Add(verdict.Part{State: verdict.Unplaced, Reason: reason})
	}
}

// weigh sums up the trials. The scheduler shuffles nodes and groups, so under tight
// packing real drains differ as the trials do, and no certain answer exists.
func (j *planJudge) weigh(group Displaced) (Status, Refusal) {
	s := j.seen
	switch {
	case !group.Replaced:
		return NotMoved, because("Batch work is left to finish, and is not replaced", nil)
	case group.StickyVolume != "":
		return DoesNotFit, Refusal{
			Lines: []string{fmt.Sprintf("Its host volume %q is sticky", group.StickyVolume)}, Tie: judge.TiedByVolume,
		}
	case len(s.Trials) == 0:
		return Unsure, because("The scheduler was not asked", nil)
	}
	failing := judge.Filter(s.Trials, func(t Trial) bool { return t.Failed[group.Subject] != nil })
	if len(failing) > 0 && group.Sampled {
		group.Caveat = "It found no room on a sample of the nodes that have its volumes"
	}
	if len(failing) == 0 || group.Sampled {
		return s.confirm(group)
	}
	refusal := failing[0].Failed[group.Subject]
	switch {
	case len(failing) < len(s.Trials) && slices.ContainsFunc(s.Trials, j.passed):
		return Unsure, because(fmt.Sprintf("It fitted in %d of %d trials", len(s.Trials)-len(failing), len(s.Trials)), refusal)
	case s.Privileged != nil && len(s.Privileged.Preempted) > 0 && s.Privileged.Failed[group.Subject] == nil:
		return Unsure, because("It fits only if its priority lets it preempt others", refusal)
	case len(failing) < len(s.Trials):
		return DoesNotFit, because("It competes with other groups for room that is not enough for all", refusal)
	default:
		return DoesNotFit, *refusal
	}
}

// passed reports whether a trial placed every group that needs a place.
func (j *planJudge) passed(trial Trial) bool {
	return !slices.ContainsFunc(j.seen.Groups, func(group Displaced) bool {
		return trial.Failed[group.Subject] != nil && !j.planGoal.terms(group).Pinned
	})
}

// PinnedDisk refuses a pinned group that has a migrating disk.
func PinnedDisk(group verdict.Subject) verdict.Part {
	name := judge.GroupName(group.JobKey(), group.TaskGroup)
	return judge.Failed(verdict.CodePinnedDisk, group,
		name+" has a migrating disk, which would be lost while it waits; do not pin it",
		consent.Disposable.Advice("let it wait without its data", group.JobKey())...)
}

// confirm judges a group that every trial placed.
func (s Snapshot) confirm(group Displaced) (Status, Refusal) {
	check, checked := s.Checks[group.Subject.JobKey()]
	refusal := check.Failed[group.Subject]
	switch {
	case refusal != nil && group.Unmodelled:
		return DoesNotFit, *refusal
	case refusal != nil:
		return Unsure, because("It fits beside the others, but not when its own job is planned", refusal)
	case group.Unmodelled && !checked && !group.Located:
		return Unsure, because("Its volumes can be judged only by planning its own job, which Nomad refused", nil)
	case group.Caveat != "":
		return Unsure, because(group.Caveat, nil)
	default:
		return Fits, Refusal{}
	}
}

// because puts our own finding before the scheduler's, if there is one.
func because(finding string, scheduler *Refusal) Refusal {
	refusal := Refusal{Lines: []string{finding}}
	if scheduler != nil {
		refusal.Lines = append(refusal.Lines, scheduler.Lines...)
	}
	return refusal
}
