package restore

import (
	"context"
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// pastOf reads from a node's latest hold what must work again.
func pastOf(state hold.State, force bool) fleet.NodePast {
	past := fleet.NodePast{Excused: force}
	if last := state.Record.Absence; last != nil {
		past.Ran = last.SystemJobs
		past.Left = last.Left
	}
	// A node that is in service without a driver is so by somebody's decision.
	if held := state.Standing.Absence; held != nil {
		past.Drivers = held.Drivers
	}
	return past
}

// awaitWork waits until a node that is in service does its work.
func (r *restorer) awaitWork(ctx context.Context) verdict.Verdict {
	goal := r.options.Goal
	if len(r.turns) > 0 && goal.Until != judge.UntilHealthy {
		r.session.Monitor.Tell(monitor.TurnKeptUntilHealthy)
		goal.Until = judge.UntilHealthy
	}
	step := observe.NodeInService(r.id, r.past, goal)
	if r.last != nil && len(r.last.Pinned) > 0 {
		step = withPinned(step, observe.PinnedWhole(r.last.Pinned, goal))
	}
	reminder := &reminder{session: r.session, reminded: map[model.JobKey]bool{}}
	r.result.Watch = &wait.Loop{Session: r.session, Step: step, Act: reminder.remind}
	return r.result.Watch.Run(ctx)
}

// withPinned is the step that is done when a node and its pinned jobs are at once.
func withPinned(node, pinned observe.Step) observe.Step {
	return func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		v, err := node(ctx, o)
		if err != nil {
			return v, err
		}
		jobs, err := pinned(ctx, o)
		for i, part := range jobs.Parts {
			// A pinned job is blocked until the scheduler sees that its node is back.
			jobs.Parts[i].Quiet = part.Quiet || part.Code == verdict.CodePlacementBlocked
		}
		v.Traced = append(v.Traced, jobs.Traced...)
		return v.Join(jobs), err
	}
}

// reminder has the system jobs evaluated again that Nomad forgot, each once.
type reminder struct {
	session  wait.Session
	reminded map[model.JobKey]bool
}

func (r *reminder) remind(ctx context.Context, v verdict.Verdict) (acted bool, err error) {
	for _, part := range v.Parts {
		key := part.JobKey()
		if part.Code != verdict.CodePlacementDropped || r.reminded[key] {
			continue
		}
		r.reminded[key] = true
		err := r.session.Client.Write().Evaluate(ctx, key)
		switch {
		case cluster.Is(err, cluster.Denied, cluster.Refused, cluster.NotFound):
			r.session.Monitor.Warn(verdict.Because(verdict.CodeSystemMissing, verdict.AboutGroup(key, ""),
				fmt.Sprintf("Nomad has forgotten job %q, and it cannot be evaluated again", key), err.Error()))
		case err != nil:
			return acted, err
		default:
			r.session.Monitor.Tell(monitor.EvaluatedAgain(key))
			acted = true
		}
	}
	return acted, nil
}
