// Package drained judges whether a drain is over: all that was on its node has
// stopped, and has its replacement and its disk.
package drained

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// stuckDrainGrace is how long an emptied node may stay marked as draining.
// Nomad's drainer normally notices within a second.
const stuckDrainGrace = 3 * time.Second

// Goal is what node-drain-wait waits for.
type Goal struct {
	Goal         judge.Goal
	IgnoreSystem bool
	Consent      consent.Given
	// MayKill accepts that the deadline cuts batch work off.
	MayKill bool
	// Retire says that the machine will not come back.
	Retire bool
}

// Snapshot is the evidence about one drain.
type Snapshot struct {
	NodeID string
	// Node is nil if it was purged.
	Node *model.Node
	// Left is the Raft index at which the node left service, or 0.
	Left uint64
	// Undrained is set while allocations are moved before any drain is sent.
	Undrained bool
	// Owed are the full allocations that the drain must account for.
	Owed []*model.Allocation
	// Earlier are the full allocations for which MayOwe holds.
	Earlier []*model.Allocation
	// Vanished holds the IDs of the owed allocations that have left the API.
	Vanished map[string]bool
	// Raised holds the groups that have extra instances for this drain.
	Raised map[verdict.Subject]model.SurgeCount
	// WasDown holds the groups whose services served nowhere before it.
	WasDown map[verdict.Subject]bool
	// Accepted holds the IDs of the allocations for which AcceptsLoss held in an earlier run.
	Accepted map[string]bool
}

type drainJudge struct {
	*judge.Judgement
	seen      Snapshot
	drainGoal Goal
	moves     []Move
	// losses holds the cause of each lost disk, by its allocation's ID.
	losses map[string]string
}

// Node judges whether a node can be switched off. It gives a move for each
// allocation that it found to be owed.
func Node(evidence *judge.Evidence, s Snapshot, goal Goal) (verdict.Verdict, []Move) {
	d := &drainJudge{Judgement: judge.NewJudgement(evidence, goal.Goal), seen: s, drainGoal: goal, moves: []Move{}}
	d.losses = map[string]string{}
	if s.Node == nil {
		d.Add(judge.Failed(verdict.CodeNodeGone, verdict.Subject{NodeID: s.NodeID},
			fmt.Sprintf("Node %q was removed from the cluster; if its agent still runs, it will return as eligible",
				d.Names.ID(s.NodeID))).AsFatal())
		return d.Found, d.moves
	}
	d.Add(d.node())

	jobs := d.views()
	groups := map[verdict.Subject][]*model.Allocation{}
	for _, a := range d.owed(jobs) {
		key := verdict.AboutGroup(a.JobKey(), a.TaskGroup)
		groups[key] = append(groups[key], a)
	}
	for _, key := range slices.SortedFunc(maps.Keys(groups), func(a, b verdict.Subject) int {
		return cmp.Or(a.JobKey().Compare(b.JobKey()), cmp.Compare(a.TaskGroup, b.TaskGroup))
	}) {
		d.group(jobs[key.JobKey()], groups[key])
	}
	d.excuseRaised()
	return goal.unlessAccepted(d.Found, s.Node, s.find), d.moves
}

// find gives one of the snapshot's allocations, or nil.
func (s Snapshot) find(id string) *model.Allocation {
	for _, list := range [][]*model.Allocation{s.Owed, s.Earlier} {
		if i := slices.IndexFunc(list, func(a *model.Allocation) bool { return a.ID == id }); i >= 0 {
			return list[i]
		}
	}
	return nil
}

// views indexes the jobs of the snapshot's allocations, each once.
func (d *drainJudge) views() map[model.JobKey]*judge.JobView {
	jobs := map[model.JobKey]*judge.JobView{}
	for _, a := range slices.Concat(d.seen.Owed, d.seen.Earlier) {
		key := a.JobKey()
		if jobs[key] == nil {
			jobs[key] = d.Evidence.Jobs.View(key)
		}
		if jobs[key].ByID[a.ID] == nil {
			jobs[key].Gone = append(jobs[key].Gone, a)
		} else if listed := jobs[key].ByID[a.ID]; !a.Live() {
			// The view has its own list, but shares the allocations with other readers.
			enriched := *listed
			enriched.AllocModifyIndex = a.AllocModifyIndex
			jobs[key].ByID[a.ID] = &enriched
			jobs[key].Allocations[slices.Index(jobs[key].Allocations, listed)] = &enriched
		}
	}
	return jobs
}

// owed lists all that the drain must account for, oldest first.
func (d *drainJudge) owed(jobs map[model.JobKey]*judge.JobView) []*model.Allocation {
	owed := slices.Clone(d.seen.Owed)
	for _, a := range slices.SortedFunc(slices.Values(d.seen.Earlier), judge.ByAge) {
		isOwed, known := d.stillOwed(jobs[a.JobKey()], a)
		if isOwed {
			owed = append(owed, a)
		}
		if !known {
			d.Add(judge.Waiting(verdict.CodePlacementPending, verdict.AboutAllocation(a), d.Names.Allocation(a)+" is being looked up"))
		}
	}
	slices.SortFunc(owed, judge.ByAge)
	return owed
}

func (d *drainJudge) canceled() bool {
	last := d.seen.Node.LastDrain
	return d.seen.Node.SchedulingEligibility != model.Ineligible ||
		(!d.seen.Undrained && !d.seen.Node.Draining() && last != nil && last.Status == model.DrainCanceled)
}

// node judges the node's own state. Nomad ends a drain, as "complete", at its
// deadline and when the node goes down, so that alone proves nothing.
func (d *drainJudge) node() verdict.Part {
	subject := verdict.Subject{NodeID: d.seen.NodeID}
	name := "Node " + d.Names.Node(d.seen.Node)
	node := d.seen.Node
	present := judge.Filter(d.seen.Owed, func(a *model.Allocation) bool { return !a.Stopped() && !d.seen.Vanished[a.ID] })
	emptied := !slices.ContainsFunc(present, func(a *model.Allocation) bool {
		return !a.Job.StopsLast() && !a.Ended() && a.ClientStatus != model.ClientLost
	})
	// The heading has said that it is being drained.
	draining := judge.Waiting(verdict.CodeDrainActive, subject, name+" is draining").DependentIf(true).QuietIf(true)
	switch {
	case node.Unreachable() && len(present) > 0:
		return judge.Failed(verdict.CodeNodeDown, subject,
			fmt.Sprintf("%s is %s with %s not seen to stop; check the machine and its agent",
				name, node.Status, verdict.Plural(len(present), "allocation"))).AsFatal()
	case d.canceled():
		return judge.Failed(verdict.CodeDrainCanceled, subject,
			name+" had its drain cancelled or was made eligible again; do not stop it")
	case node.Draining() && emptied:
		// Seen after a failover, a sysbatch job, a job just stopped or purged,
		// and two drains at once (1.3 to 1.11).
		return draining.Lapses(stuckDrainGrace, verdict.Waiting, verdict.CodeDrainStuck,
			name+" has nothing left to move, but Nomad still marks it as draining")
	case node.Draining():
		return draining
	case slices.ContainsFunc(present, d.drainGoal.NeedsDrain):
		// The drainer marks the last allocations and ends the drain in two
		// steps, so this can be a passing sight.
		return judge.Waiting(verdict.CodeDrainActive, subject, name+" is no longer draining").DependentIf(true).QuietIf(true).
			Lapses(stuckDrainGrace, verdict.Waiting, verdict.CodeDrainNeeded, name+" still runs allocations that its drain left alone")
	default:
		return judge.Done(subject, name+" is ineligible, with nothing more to evict")
	}
}
