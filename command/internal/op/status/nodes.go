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
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger/legacy"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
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
	// Holds are ours that are in force, and Hold is the one that the fewest may release.
	// NotOurs says what else keeps the node out of service.
	Hold    *Hold
	Holds   []Hold
	NotOurs string `json:",omitempty"`
	// WaitsFor lists what must happen before the node moves on.
	WaitsFor  []string
	LostDisks []model.LostDisk

	// awaitsRun is set if nothing but its run keeps it waiting.
	awaitsRun bool
}

// Hold is who holds a node, since when and why.
type Hold struct {
	Command, RunID, User, Host string
	Purpose                    model.Purpose
	Since                      time.Time
	Message                    string
	WasEligible                bool
	// Turn is the group in which it took a turn, or empty.
	Turn string
}

// InService reports whether the node takes work.
func (n Node) InService() bool { return n.Eligible && n.Status == model.NodeReady }

// readNodes reports on the nodes that need it, or on all, and gives the jobs whose counts
// an earlier release may have raised.
func (r *Report) readNodes(ctx context.Context, s wait.Session, stubs []*model.Node, all bool) ([]model.JobKey, error) {
	var recorded []string
	var err error
	if !all {
		recorded, err = recordedNodes(ctx, s.Client)
	}
	if err != nil {
		return nil, err
	}

	nodes := make([]Node, len(stubs))
	suspects := make([][]model.JobKey, len(stubs))
	err = cluster.Each(ctx, stubs, func(ctx context.Context, i int, stub *model.Node) (err error) {
		earlier, _ := legacy.ReadNode(stub, nil)
		suspects[i] = earlier.Surged
		notable := !stub.Eligible() || stub.Status != model.NodeReady ||
			slices.Contains(recorded, stub.ID) || len(earlier.LostDisks) > 0
		if !all && !notable {
			return nil
		}
		state, err := hold.Read(ctx, s.Client, stub.ID)
		if err != nil || state.Node == nil {
			return err
		}
		warnUnreadable(s, cmp.Or(state.Damage, state.Fault))
		nodes[i] = describe(state)
		nodes[i].WaitsFor, nodes[i].awaitsRun = waitsFor(ctx, s, state)
		var allocations []*model.Allocation
		if !state.Node.Eligible() && state.Standing.Absence == nil {
			allocations, err = s.Client.NodeAllocations(ctx, stub.ID)
		}
		suspects[i] = surge.Suspects(state, allocations)
		return err
	})
	for _, node := range nodes {
		if node.ID != "" && (all || !node.InService() || len(node.LostDisks)+len(node.WaitsFor) > 0) {
			r.Nodes = append(r.Nodes, node)
		}
	}
	slices.SortFunc(r.Nodes, func(a, b Node) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return model.DistinctJobs(suspects...), err
}

// recordedNodes lists the IDs of the nodes that have a record, of this release or an earlier one.
func recordedNodes(ctx context.Context, client *cluster.Client) ([]string, error) {
	ids, err := hold.Recorded(ctx, client)
	if err != nil && !ledger.Unavailable(err) {
		return nil, err
	}
	earlier, err := client.NodesWithMeta(ctx, legacy.RecordKey)
	for _, node := range earlier {
		ids = append(ids, node.ID)
	}
	return ids, err
}

func describe(state hold.State) Node {
	n := state.Node
	node := Node{
		ID: n.ID, Name: n.Name, Status: n.Status, Eligible: n.Eligible(), Draining: n.Draining(),
		NotOurs: state.Standing.Stranger, Holds: []Hold{}, LostDisks: []model.LostDisk{},
	}
	absence := state.Standing.Absence
	shown := func(held model.Hold) Hold {
		return Hold{
			Command: held.Holder.Command, RunID: held.Holder.RunID, User: held.Holder.User, Host: held.Holder.Host,
			Purpose: held.Purpose, Since: absence.Since, Message: held.Message, WasEligible: absence.WasEligible, Turn: held.Turn,
		}
	}
	holds := state.Standing.Holds()
	for _, held := range holds {
		node.Holds = append(node.Holds, shown(held))
	}
	if len(holds) > 0 && !state.Standing.Intruded {
		node.Hold = new(shown(owner.Lasting(holds)))
		node.NotOurs = ""
	}
	if n.Eligible() && n.Status != model.NodeReady {
		node.NotOurs = fmt.Sprintf("it is %s", n.Status)
	}
	node.LostDisks = append(node.LostDisks,
		judge.Filter(state.Record.LostDisks, func(disk model.LostDisk) bool { return !disk.Accepted })...)
	return node
}

// waitsFor judges a node's drain once, and otherwise names the next step of its holds.
func waitsFor(ctx context.Context, s wait.Session, state hold.State) (lines []string, run bool) {
	node := state.Node
	absence := state.Standing.Absence
	lines = []string{}
	if node.Draining() || (state.Drained() && absence != nil) {
		lines = openParts(ctx, s, state)
	}
	if absence == nil {
		for _, owed := range state.Owed() {
			lines = append(lines,
				fmt.Sprintf("The move of %s did not end well; its next drain answers for that, unless node-restore comes first", owed.Name))
		}
	}
	switch {
	case len(lines) > 0 || absence == nil || state.Standing.Intruded:
		return lines, false
	case node.Unreachable():
		return []string{"Its agent must come back"}, false
	case state.Standing.Find(model.ForRun) != nil:
		return []string{"Its roll must finish"}, true
	case !state.Drained() && len(state.Owed()) > 0 && !absence.Returning():
		// The guard sends its drain last.
		return append(openParts(ctx, s, state), nextStep(ctx, state)), false
	default:
		return []string{nextStep(ctx, state)}, false
	}
}

// nextStep is for a node that is held by no run, and whose drain has nothing open.
func nextStep(ctx context.Context, state hold.State) string {
	holds := state.Standing.Holds()
	working := slices.IndexFunc(holds, func(held model.Hold) bool { return !hold.Abandoned(ctx, held) })
	switch {
	case !state.Standing.Absence.WasEligible && (state.Drained() || len(holds) == 0):
		return "It is drained, and was ineligible before"
	case len(holds) == 0:
		return "Its return was cut short; run node-restore"
	case state.Drained():
		return "It is drained; node-restore returns it to service"
	case working < 0:
		return "Its drain was cut short; run node-drain-wait again, or node-restore"
	default:
		// Only the holder's own machine can tell whether it lives.
		holder := holds[working].Holder
		return fmt.Sprintf("Process %d on %s is moving its services; if that has died, run node-drain-wait again, or node-restore",
			holder.PID, holder.Host)
	}
}

func openParts(ctx context.Context, s wait.Session, state hold.State) []string {
	ctx, cancel := context.WithTimeout(ctx, judgeWithin)
	defer cancel()
	node := state.Node
	goal := drained.Goal{
		Goal: judge.Goal{Until: judge.UntilHealthy, MaxReschedules: math.MaxInt, Names: s.Monitor.Names()}, MayKill: true,
	}
	if absence := state.Standing.Absence; absence != nil {
		goal.IgnoreSystem = absence.IgnoreSystem
		for _, key := range absence.Pinned {
			goal.Consent.Pinned = append(goal.Consent.Pinned, key.ID+"@"+key.Namespace)
		}
	} else if node.DrainStrategy != nil {
		goal.IgnoreSystem = node.DrainStrategy.IgnoreSystemJobs
	}
	drain := observe.NewDrain(node.ID, goal)
	drain.Undrained = !state.Drained()
	drain.Begin(state.Spell())
	drain.Recall(node, state.Owed())
	v, err := s.Once(ctx, drain.Step)
	if err != nil {
		return []string{`Its drain could not be judged at once; "node-drain-wait -monitor" follows it`}
	}
	lines := []string{}
	for _, reason := range v.Reasons() {
		lines = append(lines, reason.Message)
	}
	return lines
}
