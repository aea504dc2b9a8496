package status

import (
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/op/roll"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// RollState is how a run stands.
type RollState string

// The states of a run.
const (
	RollRunning RollState = "running"
	// RollDead is a run whose process has gone silent, and left its claim behind.
	RollDead RollState = "dead"
	// RollStopped is a run that ended with nodes left to do.
	RollStopped RollState = "stopped"
	RollDone    RollState = "done"
)

// Roll is a stored run.
type Roll struct {
	RunID string
	State RollState
	// Process names the one that has the claim, if any.
	Process         string `json:",omitempty"`
	Finished, Total int
	Nodes           []roll.StoredNode
	// Resume says how to go on with a run that is dead or stopped.
	Resume string `json:",omitempty"`
}

func (r *Report) readRolls(ctx context.Context, s wait.Session, claimant *hold.Claimant) error {
	ids, err := roll.StoredIDs(ctx, s.Client)
	if err != nil {
		return err
	}
	// A run that has yet to be confirmed has stored nothing, and not every token may list.
	if claimant != nil {
		ids = append(ids, claimant.RunID)
	}
	for _, node := range r.Nodes {
		if node.Hold != nil {
			ids = append(ids, node.Hold.RunID)
		}
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return roll.CheckRunID(id) != nil })
	slices.Sort(ids)
	ids = slices.Compact(ids)

	rolls := make([]Roll, len(ids))
	err = cluster.Each(ctx, ids, func(ctx context.Context, i int, id string) error {
		stored, err := roll.ReadStored(ctx, s.Client, id)
		if warnUnreadable(s, err) {
			return nil
		}
		rolls[i] = describeRoll(stored, claimant)
		return err
	})
	if err != nil {
		return err
	}
	for _, run := range rolls {
		r.adviseOnNodesOf(run)
		if run.Total > 0 || run.Process != "" {
			r.Rolls = append(r.Rolls, run)
		}
	}
	return nil
}

// adviseOnNodesOf says what comes next for the nodes that a run holds.
func (r *Report) adviseOnNodesOf(run Roll) {
	for i, node := range r.Nodes {
		if run.RunID == "" || !node.awaitsRun || node.Hold.RunID != run.RunID {
			continue
		}
		open := slices.ContainsFunc(run.Nodes, func(n roll.StoredNode) bool { return n.ID == node.ID && !n.Over() })
		switch {
		case !open:
			r.Nodes[i].WaitsFor = []string{"Its roll has left it as it was; fix it, then run node-restore"}
		case run.State != RollRunning:
			r.Nodes[i].WaitsFor = []string{"Its roll must be resumed"}
		}
	}
}

func describeRoll(stored roll.Stored, claimant *hold.Claimant) Roll {
	run := Roll{RunID: stored.RunID, State: RollStopped, Total: len(stored.Nodes), Nodes: stored.Nodes}
	for _, node := range stored.Nodes {
		if node.Over() {
			run.Finished++
		}
	}
	claimed := claimant != nil && claimant.RunID == stored.RunID
	switch {
	case claimed && claimant.Live:
		run.State = RollRunning
	case claimed:
		run.State = RollDead
	case run.Finished == run.Total:
		run.State = RollDone
	}
	if claimed {
		run.Process = claimant.Description
	}
	if run.State == RollDead || run.State == RollStopped {
		run.Resume = fmt.Sprintf("Run the same node-roll command with -run-id=%s, or add -abort", run.RunID)
	}
	return run
}
