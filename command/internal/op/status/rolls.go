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
	if claimant != nil && !slices.Contains(ids, claimant.RunID) && roll.CheckRunID(claimant.RunID) == nil {
		// It has yet to be confirmed, and has stored nothing.
		ids = append(ids, claimant.RunID)
	}
	rolls := make([]Roll, len(ids))
	err = cluster.Each(ctx, ids, func(ctx context.Context, i int, id string) error {
		stored, err := roll.ReadStored(ctx, s.Client, id)
		if warnUnreadable(s, err) {
			return nil
		}
		rolls[i] = describeRoll(stored, claimant)
		return err
	})
	r.Rolls = slices.DeleteFunc(rolls, func(run Roll) bool { return run.RunID == "" })
	return err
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
