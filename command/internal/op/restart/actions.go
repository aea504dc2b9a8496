package restart

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/restart"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/move"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/replace"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// showsWithin is how long after its tasks have ended a restart has reached the servers.
const showsWithin = 5 * time.Second

// inPlace is the mover's action that restarts tasks.
type inPlace struct{ *restarter }

// Stage implements move.Action. A request that went unanswered is sent again only once it
// has had all the time that it could take to show.
func (r inPlace) Stage(a *model.Allocation, _ bool) budget.Stage {
	sent, told := r.seen.Restart.Sent[a.ID]
	doubted, inDoubt := r.doubted[a.ID]
	switch {
	case !a.Live() || a.DesiredTransition.Migrate:
		return budget.Begun
	case !told:
		return budget.Waiting
	case len(restart.Untouched(a, sent.Before)) == 0:
		return budget.Begun
	case inDoubt && time.Since(doubted) > a.Group().ShutdownTime()+showsWithin:
		return budget.Waiting
	default:
		return budget.Acting
	}
}

// Act implements move.Action.
func (r inPlace) Act(ctx context.Context, wave []*model.Allocation) error {
	type request struct {
		allocation *model.Allocation
		task       string
		fault      error
	}
	scope := r.options.Scope
	var requests []*request
	for _, a := range wave {
		if _, again := r.seen.Restart.Sent[a.ID]; !again {
			r.seen.Restart.Sent[a.ID] = model.SentRestart{Before: restart.Before(scope, a)}
			r.began[a.ID] = time.Now()
		}
		r.doubted[a.ID] = time.Now()
		tasks := []string{""}
		if len(scope.Tasks) > 0 {
			tasks = restart.Untouched(a, r.seen.Restart.Sent[a.ID].Before)
		}
		for _, task := range tasks {
			requests = append(requests, &request{allocation: a, task: task})
		}
	}
	if err := r.remember(ctx); err != nil {
		return err
	}
	for _, a := range wave {
		r.session.Monitor.Tell(monitor.Restarting(a))
	}
	err := cluster.Each(ctx, requests, func(ctx context.Context, _ int, q *request) error {
		q.fault = r.session.Client.Write().RestartAllocation(ctx, q.allocation, q.task, scope.AllTasks)
		if cluster.Is(q.fault, cluster.Unreachable) {
			return nil
		}
		return q.fault
	})
	if err != nil {
		return err
	}
	for _, a := range wave {
		delete(r.doubted, a.ID)
	}
	for _, q := range requests {
		if q.fault != nil {
			r.doubted[q.allocation.ID] = time.Now()
			r.session.Monitor.Tell(monitor.RestartUnanswered(q.allocation, q.fault))
		}
	}
	return nil
}

// Follow implements move.Action.
func (r inPlace) Follow(ctx context.Context, o *observe.Observer, targets []*model.Allocation) (verdict.Verdict, error) {
	v, err := r.follow(ctx, o)
	for i, part := range v.Parts {
		// A restart that never showed is asked for again, but not after a failure.
		due := func(a *model.Allocation) bool { return a.ID == part.AllocID && r.Stage(a, false) == budget.Waiting }
		v.Parts[i].Dependent = part.Dependent || (part.State == verdict.Waiting && slices.ContainsFunc(targets, due))
	}
	return v, err
}

// perNode is the action that replaces the allocations of a system job.
type perNode struct {
	move.Replacing
	*restarter
}

// Act implements move.Action.
func (r perNode) Act(ctx context.Context, wave []*model.Allocation) error {
	for _, a := range wave {
		r.seen.Restart.Sent[a.ID] = model.SentRestart{NodeID: a.NodeID, Group: a.TaskGroup}
	}
	if err := r.remember(ctx); err != nil {
		return err
	}
	return r.Replacing.Act(ctx, wave)
}

// Follow implements move.Action.
func (r perNode) Follow(ctx context.Context, o *observe.Observer, _ []*model.Allocation) (verdict.Verdict, error) {
	return r.follow(ctx, o)
}

// refill has Nomad replace the system allocations that have stopped.
func (r *restarter) refill(ctx context.Context, _ verdict.Verdict) error {
	if len(r.progress.Vacant) == 0 {
		return nil
	}
	for _, id := range r.progress.Vacant {
		r.seen.Evaluated[id] = true
	}
	return r.session.Client.Write().Evaluate(ctx, r.key)
}

// elsewhere is the action that replaces the allocations of a service.
type elsewhere struct {
	*replace.Replacer
	restarter *restarter
}

// Act implements move.Action.
func (e elsewhere) Act(ctx context.Context, wave []*model.Allocation) error {
	if err := e.restarter.remember(ctx); err != nil {
		return err
	}
	return e.Replacer.Act(ctx, wave)
}

// Follow implements move.Action.
func (e elsewhere) Follow(ctx context.Context, o *observe.Observer, targets []*model.Allocation) (verdict.Verdict, error) {
	v, err := e.Replacer.Follow(ctx, o, targets)
	return e.restarter.counted(v), err
}
