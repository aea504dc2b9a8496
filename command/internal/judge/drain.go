package judge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// stuckDrainGrace is how long an emptied node may stay marked as draining.
// Nomad's drainer normally notices within a second.
const stuckDrainGrace = 3 * time.Second

// DrainGoal is what node-drain-wait waits for.
type DrainGoal struct {
	Goal                 Goal
	IgnoreSystem         bool
	RequireVerifiedDisks bool
	// Pinned, if set, tells which jobs may wait for their node: where such a job
	// has nowhere to go, the drain only waits for it to stop.
	Pinned func(model.JobKey) bool
}

// DrainSnapshot is the evidence about one drain.
type DrainSnapshot struct {
	NodeID string
	// Node is nil if it was purged.
	Node *model.Node
	// Since is when the drain began, on the servers' clock.
	Since time.Time
	// Owed are the full allocations that the drain must account for.
	Owed []*model.Allocation
	// Earlier are the full allocations for which MayOwe holds.
	Earlier []*model.Allocation
	// Vanished holds the IDs of the owed allocations that have left the API.
	Vanished map[string]bool
	// Raised holds the groups that have extra instances for this drain.
	Raised map[verdict.Subject]bool
}

type drainJudge struct {
	*judgement
	seen      DrainSnapshot
	drainGoal DrainGoal
	moves     []Move
}

// Drain judges whether a node can be switched off. It gives a move for each
// allocation that it found to be owed.
func Drain(evidence *Evidence, s DrainSnapshot, goal DrainGoal) (verdict.Verdict, []Move) {
	d := &drainJudge{judgement: newJudgement(evidence, goal.Goal), seen: s, drainGoal: goal, moves: []Move{}}
	if s.Node == nil {
		d.add(failed(verdict.CodeNodeGone, verdict.Subject{NodeID: s.NodeID},
			fmt.Sprintf("Node %q was removed from the cluster; if its agent still runs, it will return as eligible", d.names.ID(s.NodeID))).AsFatal())
		return d.found, d.moves
	}
	d.add(d.node())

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
	return d.found, d.moves
}

// views indexes the jobs of the snapshot's allocations, each once.
func (d *drainJudge) views() map[model.JobKey]*jobView {
	jobs := map[model.JobKey]*jobView{}
	for _, a := range slices.Concat(d.seen.Owed, d.seen.Earlier) {
		key := a.JobKey()
		if jobs[key] == nil {
			jobs[key] = d.evidence.Jobs.view(key)
		}
		if jobs[key].byID[a.ID] == nil {
			jobs[key].gone = append(jobs[key].gone, a)
		}
	}
	return jobs
}

// owed lists all that the drain must account for, oldest first.
func (d *drainJudge) owed(jobs map[model.JobKey]*jobView) []*model.Allocation {
	owed := filter(d.seen.Owed, func(a *model.Allocation) bool { return !d.replacedEarlier(jobs[a.JobKey()], a) })
	for _, a := range slices.SortedFunc(slices.Values(d.seen.Earlier), byAge) {
		isOwed, known := d.stillOwed(jobs[a.JobKey()], a)
		if isOwed {
			owed = append(owed, a)
		}
		if !known {
			d.add(waiting(verdict.CodePlacementPending, verdict.AboutAllocation(a), d.names.Allocation(a)+" is being looked up"))
		}
	}
	slices.SortFunc(owed, byAge)
	return owed
}

func (d *drainJudge) canceled() bool {
	last := d.seen.Node.LastDrain
	return d.seen.Node.SchedulingEligibility != model.Ineligible ||
		(!d.seen.Node.Draining() && last != nil && last.Status == model.DrainCanceled)
}

// node judges the node's own state. Nomad ends a drain, as "complete", at its
// deadline and when the node goes down, so that alone proves nothing.
func (d *drainJudge) node() verdict.Part {
	subject := verdict.Subject{NodeID: d.seen.NodeID}
	name := "Node " + d.names.Node(d.seen.Node)
	node := d.seen.Node
	present := filter(d.seen.Owed, func(a *model.Allocation) bool { return !a.Stopped() && !d.seen.Vanished[a.ID] })
	emptied := !slices.ContainsFunc(present, func(a *model.Allocation) bool {
		return !a.Job.StopsLast() && !a.Ended() && a.ClientStatus != model.ClientLost
	})
	// The heading has said that it is being drained.
	draining := waiting(verdict.CodeDrainActive, subject, name+" is draining").DependentIf(true).QuietIf(true)
	switch {
	case node.Unreachable() && len(present) > 0:
		return failed(verdict.CodeNodeDown, subject, fmt.Sprintf("%s is %s with %s not seen to stop; check the machine and its agent",
			name, node.Status, verdict.Plural(len(present), "allocation"))).AsFatal()
	case d.canceled():
		return failed(verdict.CodeDrainCanceled, subject, name+" had its drain cancelled or was made eligible again; do not stop it")
	case node.Draining() && emptied:
		// Seen after a failover, a sysbatch job, a job just stopped or purged,
		// and two drains at once (1.3 to 1.11).
		return draining.Lapses(stuckDrainGrace, verdict.Waiting, verdict.CodeDrainStuck, name+" has nothing left to move, but Nomad still marks it as draining")
	case node.Draining():
		return draining
	case slices.ContainsFunc(present, d.drainGoal.NeedsDrain):
		// The drainer marks the last allocations and ends the drain in two
		// steps, so this can be a passing sight.
		return waiting(verdict.CodeDrainActive, subject, name+" is no longer draining").DependentIf(true).QuietIf(true).
			Lapses(stuckDrainGrace, verdict.Waiting, verdict.CodeDrainNeeded, name+" still runs allocations that its drain left alone")
	default:
		return done(subject, name+" is ineligible, with nothing more to evict")
	}
}
