package status

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// judgeWithin bounds the look at what one node still waits for.
const judgeWithin = 3 * time.Second

// Node is a node that is out of service, has a lost disk, or was asked about.
type Node struct {
	ID, Name string
	Status   model.NodeStatus
	Eligible bool
	Draining bool
	// Hold is nil unless one of ours is in force. NotOurs then says what keeps the
	// node out of service, if it is.
	Hold    *Hold
	NotOurs string `json:",omitempty"`
	// WaitsFor lists what must happen before the node moves on.
	WaitsFor  []string
	LostDisks []model.LostDisk
}

// Hold is who holds a node, since when and why.
type Hold struct {
	Command, RunID, User, Host string
	Since                      time.Time
	Message                    string
	WasEligible                bool
	// Turn is the group in which it took a turn, or empty.
	Turn string
}

// InService reports whether the node takes work.
func (n Node) InService() bool { return n.Eligible && n.Status == model.NodeReady }

// readNodes reports on the nodes that need it, or on all, and gives the jobs whose
// counts may be raised.
func (r *Report) readNodes(ctx context.Context, s wait.Session, stubs []*model.Node, all bool) ([]model.JobKey, error) {
	recorded := map[string]bool{}
	if !all {
		withRecord, err := s.Client.NodesWithMeta(ctx, model.RecordKey)
		if err != nil {
			return nil, err
		}
		for _, node := range withRecord {
			recorded[node.ID] = true
		}
	}
	nodes := make([]Node, len(stubs))
	suspects := make([][]model.JobKey, len(stubs))
	err := cluster.Each(ctx, stubs, func(ctx context.Context, i int, stub *model.Node) (err error) {
		mark := stub.Mark()
		if mark != nil {
			suspects[i] = mark.Surged
		}
		notable := !stub.Eligible() || stub.Status != model.NodeReady || recorded[stub.ID] || (mark != nil && len(mark.Record.LostDisks) > 0)
		if !all && !notable {
			return nil
		}
		state, err := hold.Read(ctx, s.Client, stub.ID)
		if err != nil || state.Node == nil {
			return err
		}
		nodes[i] = describe(state)
		nodes[i].WaitsFor = waitsFor(ctx, s, state)
		more, err := surgeSuspects(ctx, s.Client, state)
		suspects[i] = slices.Concat(suspects[i], more)
		return err
	})
	for _, node := range nodes {
		if node.ID != "" && (all || !node.InService() || len(node.LostDisks) > 0) {
			r.Nodes = append(r.Nodes, node)
		}
	}
	slices.SortFunc(r.Nodes, func(a, b Node) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return judge.DistinctJobs(suspects...), err
}

func describe(state hold.State) Node {
	n := state.Node
	node := Node{ID: n.ID, Name: n.Name, Status: n.Status, Eligible: n.Eligible(), Draining: n.Draining(), NotOurs: state.Standing.Why, LostDisks: []model.LostDisk{}}
	if held := state.Standing.Hold; held != nil {
		node.Hold = &Hold{
			Command: held.Holder.Command, RunID: held.Holder.RunID, User: held.Holder.User, Host: held.Holder.Host,
			Since: held.Since, Message: held.Message, WasEligible: held.WasEligible, Turn: held.Turn,
		}
	} else if n.Eligible() && n.Status != model.NodeReady {
		node.NotOurs = fmt.Sprintf("it is %s", n.Status)
	}
	for _, disk := range state.Standing.Record.LostDisks {
		if !disk.Accepted {
			node.LostDisks = append(node.LostDisks, disk)
		}
	}
	return node
}

// waitsFor judges a node's drain once, and otherwise names the next step of its hold.
func waitsFor(ctx context.Context, s wait.Session, state hold.State) []string {
	node := state.Node
	held := state.Standing.Hold
	wasDrained := !owner.DrainedSince(node).IsZero()
	open := []string{}
	if node.Draining() || (wasDrained && held != nil) {
		open = openParts(ctx, s, node)
	}
	switch {
	case len(open) > 0 || held == nil:
		return open
	case node.Unreachable():
		return []string{"Its agent must come back"}
	case held.Holder.IsRoll():
		return []string{rollMustFinish}
	case !wasDrained && host.Exited(held.Holder):
		return []string{"Its drain was cut short; run node-drain-wait again, or node-restore"}
	case !wasDrained:
		// Only the holder's own machine can tell whether it lives.
		return []string{fmt.Sprintf("Process %d on %s is moving its services; if that has died, run node-drain-wait again, or node-restore", held.Holder.PID, held.Holder.Host)}
	case held.WasEligible:
		return []string{"It is drained; node-restore returns it to service"}
	default:
		return []string{"It is drained, and was ineligible before"}
	}
}

func openParts(ctx context.Context, s wait.Session, node *model.Node) []string {
	ctx, cancel := context.WithTimeout(ctx, judgeWithin)
	defer cancel()
	goal := drained.Goal{Goal: judge.Goal{Until: judge.UntilHealthy, MaxReschedules: math.MaxInt, Names: s.Monitor.Names()}}
	if mark := node.Mark(); mark != nil {
		goal.IgnoreSystem = mark.IgnoreSystem
	} else if node.DrainStrategy != nil {
		goal.IgnoreSystem = node.DrainStrategy.IgnoreSystemJobs
	}
	v, err := s.Once(ctx, observe.NewDrain(node.ID, goal).Step)
	if err != nil {
		return []string{`Its drain could not be judged at once; "node-drain-wait -monitor" follows it`}
	}
	lines := []string{}
	for _, reason := range v.Reasons() {
		lines = append(lines, reason.Message)
	}
	return lines
}

// surgeSuspects lists the jobs that may be raised for a node. Where a surge left
// no hold, as before 1.5 and in the first release, that is any of its services.
func surgeSuspects(ctx context.Context, client *cluster.Client, state hold.State) ([]model.JobKey, error) {
	var keys []model.JobKey
	if last := state.Standing.Last; last != nil {
		keys = slices.Clone(last.Surged)
	}
	if state.Standing.Hold != nil || state.Node.Eligible() {
		return keys, nil
	}
	allocations, err := client.NodeAllocations(ctx, state.Node.ID)
	for _, a := range allocations {
		if a.JobType == model.Service && a.Live() {
			keys = append(keys, a.JobKey())
		}
	}
	return keys, err
}
