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

const (
	// stuckDrainGrace is how long an emptied node may stay marked as draining.
	// Nomad's drainer normally notices within a second.
	stuckDrainGrace = 3 * time.Second
	// unstartedGrace is how long an ended allocation may keep a task that has
	// not started, such as a poststop task that is fetching its image.
	unstartedGrace = time.Minute
)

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
	// Vanished holds the IDs of those that have left the API.
	Vanished map[string]bool
	// Raised holds the groups that have extra instances for this drain.
	Raised map[verdict.Subject]bool
}

// MoveStatus sums up what became of a drained allocation.
type MoveStatus string

// The statuses of a move.
const (
	MoveWaiting   MoveStatus = "waiting"
	MoveHealthy   MoveStatus = "healthy"
	MoveRunning   MoveStatus = "running"
	MoveComplete  MoveStatus = "complete"
	MoveStopped   MoveStatus = "stopped"
	MoveSystem    MoveStatus = "stopped (system job)"
	MoveNotNeeded MoveStatus = "stopped (no longer needed)"
	MoveKilled    MoveStatus = "killed"
	MoveUnplaced  MoveStatus = "unplaced"
	MoveFailed    MoveStatus = "failed"
)

// Move is one drained allocation and its replacement.
type Move struct {
	Namespace   string
	JobID       string
	TaskGroup   string
	Name        string
	OldID       string
	NewID       string
	NewNodeID   string
	NewNodeName string
	Disk        DiskStatus
	Status      MoveStatus
}

// Ignores reports whether the goal leaves an allocation running.
func (g DrainGoal) Ignores(a *model.Allocation) bool {
	return g.IgnoreSystem && a.JobType == model.System
}

// Owes reports whether a drain that began at since must account for a full
// allocation on its node. since is zero before the drain.
func (g DrainGoal) Owes(a *model.Allocation, since time.Time) bool {
	recent := !since.IsZero() && a.ModifyTime >= since.UnixNano()
	switch {
	case g.Ignores(a):
		return false
	case !a.Stopped():
		return true
	case a.ClientStatus == model.ClientFailed && a.NextAllocation == "" && a.DesiredStatus == model.DesiredRun:
		// A reschedule to come would fetch its disk from this node.
		return recent || (a.FollowupEvalID != "" && Migrates(a))
	default:
		return recent && (a.DesiredTransition.Migrate || a.NextAllocation != "")
	}
}

// Migrates reports whether a full allocation's disk follows it to another node.
func Migrates(a *model.Allocation) bool {
	return !a.JobType.PerNode() && a.Group().EphemeralDisk.Migrate
}

// NeedsDrain reports whether an allocation stays on its node until a drain
// moves it.
func (g DrainGoal) NeedsDrain(a *model.Allocation) bool {
	return a.Live() && !a.DesiredTransition.Migrate && !g.Ignores(a)
}

type drainJudge struct {
	*judgement
	seen      DrainSnapshot
	drainGoal DrainGoal
	moves     []Move
}

// Drain judges whether a node can be switched off.
func Drain(evidence *Evidence, s DrainSnapshot, goal DrainGoal) (verdict.Verdict, []Move) {
	d := &drainJudge{judgement: newJudgement(evidence, goal.Goal), seen: s, drainGoal: goal, moves: []Move{}}
	if s.Node == nil {
		d.add(failed(verdict.CodeNodeGone, verdict.Subject{NodeID: s.NodeID},
			fmt.Sprintf("Node %q was removed from the cluster; if its agent still runs, it will return as eligible", d.names.ID(s.NodeID))).AsFatal())
		return d.found, d.moves
	}
	d.add(d.node())

	groups := map[verdict.Subject][]*model.Allocation{}
	for _, a := range slices.SortedFunc(slices.Values(s.Owed), byAge) {
		key := verdict.AboutGroup(a.JobKey(), a.TaskGroup)
		groups[key] = append(groups[key], a)
	}
	for _, key := range slices.SortedFunc(maps.Keys(groups), func(a, b verdict.Subject) int {
		return cmp.Or(a.JobKey().Compare(b.JobKey()), cmp.Compare(a.TaskGroup, b.TaskGroup))
	}) {
		d.group(evidence.Jobs.view(key.JobKey()), groups[key])
	}
	d.excuseRaised()
	return d.found, d.moves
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
	switch {
	case node.Unreachable() && len(present) > 0:
		return failed(verdict.CodeNodeDown, subject, fmt.Sprintf("%s is %s with %s not seen to stop; check the machine and its agent",
			name, node.Status, verdict.Plural(len(present), "allocation"))).AsFatal()
	case d.canceled():
		return failed(verdict.CodeDrainCanceled, subject, name+" had its drain cancelled or was made eligible again; do not stop it")
	case node.Draining() && emptied:
		// Seen after a failover, a sysbatch job, a job just stopped or purged,
		// and two drains at once (1.3 to 1.11).
		return waiting(verdict.CodeDrainActive, subject, name+" is draining").DependentIf(true).
			Lapses(stuckDrainGrace, verdict.Waiting, verdict.CodeDrainStuck, name+" has nothing left to move, but Nomad still marks it as draining")
	case node.Draining():
		return waiting(verdict.CodeDrainActive, subject, name+" is draining").DependentIf(true)
	case slices.ContainsFunc(present, d.drainGoal.NeedsDrain):
		// The drainer marks the last allocations and ends the drain in two
		// steps, so this can be a passing sight.
		return waiting(verdict.CodeDrainActive, subject, name+" is no longer draining").DependentIf(true).
			Lapses(stuckDrainGrace, verdict.Waiting, verdict.CodeDrainNeeded, name+" still runs allocations that its drain left alone")
	default:
		return done(subject, name+" is ineligible, with no drain left to do")
	}
}

// departure judges an owed allocation's own end. stalled says that its group's
// migration cannot go on.
func (d *drainJudge) departure(a *model.Allocation, stalled bool) verdict.Part {
	subject := verdict.AboutAllocation(a)
	name := d.names.Allocation(a)
	switch {
	case a.Stopped():
		return done(subject, name+" has stopped")
	case d.seen.Vanished[a.ID]:
		return d.unseen(a, a.Group(), "was purged")
	case a.ClientStatus == model.ClientLost && a.ModifyTime < d.seen.Since.UnixNano() && !d.seen.Node.Unreachable():
		return d.unseen(a, a.Group(), "was lost before the drain")
	case a.Ended() && !anyTaskRuns(a):
		return d.stopping(a).Lapses(unstartedGrace, verdict.Done, verdict.CodeStopUnseen, name+" has ended with a task that never started")
	case !a.Live():
		return d.stopping(a)
	case a.DesiredTransition.Migrate:
		return waiting(verdict.CodeAllocStopping, subject, name+" is stopping")
	case a.Job.StopsLast():
		return waiting(verdict.CodeAllocRunning, subject, name+" stops last").DependentIf(true)
	case a.JobType.Finite():
		return waiting(verdict.CodeAllocRunning, subject, name+" may finish its work until the deadline").DependentIf(d.canceled())
	case a.Group().Migrate.MaxParallel == 0:
		return waiting(verdict.CodeAllocRunning, subject, name+" moves only at the deadline: its migrate block has max_parallel = 0").
			DependentIf(d.canceled()).AsNotable()
	default:
		return waiting(verdict.CodeAllocRunning, subject, name+" awaits its turn, which comes once enough of its group has a health status").DependentIf(stalled || d.canceled())
	}
}

func anyTaskRuns(a *model.Allocation) bool {
	for _, task := range a.TaskStates {
		if task.State != model.TaskDead && task.State != model.TaskPending {
			return true
		}
	}
	return false
}
