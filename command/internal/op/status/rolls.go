package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/run"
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
	// Command is empty if it has stored nothing yet.
	Command string
	State   RollState
	// Process names the one that has the claim, if any.
	Process         string `json:",omitempty"`
	Finished, Total int
	Nodes           []Target
	// Resume says how to go on with a run that is dead or stopped.
	Resume string `json:",omitempty"`
}

// Target is how far one node or server of a run has come.
type Target struct {
	ID, Name string
	Phase    model.Phase
	Hook     model.HookState `json:",omitempty"`
	// Failure says how it failed, and is empty if it has not.
	Failure string `json:",omitempty"`
}

// Over reports whether its run has nothing left to do for it.
func (t Target) Over() bool { return model.Target{Phase: t.Phase}.Over() }

func (r *Report) readRolls(ctx context.Context, s wait.Session, claimant *hold.Claimant) error {
	ids, err := run.IDs(ctx, s.Client)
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
	ids = slices.DeleteFunc(ids, func(id string) bool { return run.CheckID(id) != nil })
	slices.Sort(ids)
	ids = slices.Compact(ids)

	rolls := make([]Roll, len(ids))
	err = cluster.Each(ctx, ids, func(ctx context.Context, i int, id string) error {
		stored, err := run.Read(ctx, s.Client, id)
		if warnUnreadable(s, err) {
			return nil
		}
		rolls[i] = describeRoll(stored, claimant)
		return err
	})
	if err != nil {
		return err
	}
	for _, roll := range rolls {
		r.adviseOnNodesOf(roll)
		if roll.Total > 0 || roll.Process != "" {
			r.Rolls = append(r.Rolls, roll)
		}
	}
	return nil
}

// adviseOnNodesOf says what comes next for the nodes that a run holds.
func (r *Report) adviseOnNodesOf(roll Roll) {
	for i, node := range r.Nodes {
		if roll.RunID == "" || !node.awaitsRun || node.Hold.RunID != roll.RunID {
			continue
		}
		open := slices.ContainsFunc(roll.Nodes, func(n Target) bool { return n.ID == node.ID && !n.Over() })
		switch {
		case !open:
			r.Nodes[i].WaitsFor = []string{"Its roll has left it as it was; fix it, then run node-restore -force"}
		case roll.State != RollRunning:
			r.Nodes[i].WaitsFor = []string{"Its roll must be resumed"}
		}
	}
}

func describeRoll(stored run.Stored, claimant *hold.Claimant) Roll {
	roll := Roll{RunID: stored.ID, Command: stored.Command, State: RollStopped, Total: len(stored.Targets), Nodes: []Target{}}
	for _, t := range stored.Targets {
		roll.Nodes = append(roll.Nodes, Target{ID: t.ID, Name: t.Name, Phase: t.Phase, Hook: t.Hook, Failure: run.Failure(t)})
		if t.Over() && t.Failure == "" {
			roll.Finished++
		}
	}
	claimed := claimant != nil && claimant.RunID == stored.ID
	switch {
	case claimed && claimant.Live:
		roll.State = RollRunning
	case claimed:
		roll.State = RollDead
	case roll.Finished == roll.Total:
		roll.State = RollDone
	}
	if claimed {
		roll.Process = claimant.Description
	}
	if roll.State == RollDead || roll.State == RollStopped {
		flags := "-run-id=" + roll.RunID
		if slices.ContainsFunc(stored.Targets, func(t model.Target) bool { return t.Hook == model.HookFailed && !t.Over() }) {
			flags += " and -retry-failed or -skip"
		}
		roll.Resume = fmt.Sprintf("Run the same %s command with %s, or add -abort", cmp.Or(roll.Command, "roll"), flags)
	}
	return roll
}
