// Package restart restarts a job's instances within their budgets, in place or by having
// them replaced.
package restart

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/freeze"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/restart"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/move"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/replace"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Options describe a restart.
type Options struct {
	replace.Options
	Scope model.RestartScope
	// FromScratch forgets a restart that did not end.
	FromScratch bool
	// Confirm, if set, is asked before the first write.
	Confirm func(context.Context) error
}

// restarter is one run against one job.
type restarter struct {
	session wait.Session
	options Options
	key     model.JobKey
	jobType model.JobType
	claim   replace.Claim
	seen    restart.Snapshot
	// targets are the full allocations that this process is to see restarted.
	targets []*model.Allocation
	// fallen are the instances that had failed before.
	fallen []*model.Allocation
	losses []replace.Loss
	// replacer is set if services are replaced.
	replacer *replace.Replacer
	progress restart.Progress
	// began holds when each allocation was told to restart, or was taken over, and
	// doubted when a request for it was last left unanswered.
	began, doubted map[string]time.Time
	// finished is set after a success. A target that we did not touch was replaced by others.
	finished bool
}

// Run restarts a job, or what an earlier process has left of that.
func Run(ctx context.Context, s wait.Session, key model.JobKey, options Options) (verdict.Verdict, []Result) {
	r := &restarter{session: s, options: options, key: key, began: map[string]time.Time{}, doubted: map[string]time.Time{}}
	r.seen = restart.Snapshot{Job: key, Proved: map[string]bool{}, Evaluated: map[string]bool{}}
	v, err := r.run(ctx)
	if err != nil {
		v = v.Abort(wait.Cause(ctx, err))
	}
	r.finished = v.Outcome() == verdict.Done
	return v, r.results(v)
}

func (r *restarter) run(ctx context.Context) (v verdict.Verdict, err error) {
	s := r.session
	record, err := replace.Read(ctx, s.Client, r.key)
	if err == nil && r.options.Scope.Reschedule {
		err = hold.Lapse(ctx, s, r.options.Holder.Command)
	}
	if err != nil {
		return v, err
	}
	if v, err := r.admit(ctx, record); err != nil || v.Outcome() != verdict.Done {
		return v, err
	}
	s.Monitor.Tell(monitor.WillRestart(r.key, len(r.targets), r.options.Scope.Reschedule))
	freeze.Warn(ctx, s)
	if r.options.Confirm != nil {
		if err := r.options.Confirm(ctx); err != nil {
			return v, err
		}
	}

	replace.Sweep(ctx, s.Client)
	r.claim, err = replace.Acquire(ctx, s, r.options.Holder, r.key)
	if err != nil {
		return v, err
	}
	ctx = r.claim.Guard(ctx)
	defer func() { v = v.Join(wait.FailedIf(ctx, r.close(ctx, v))) }()
	// The prompt or the lease may have taken any time.
	if v, err := r.admit(ctx, r.claim.Record()); err != nil || v.Outcome() != verdict.Done {
		return v, err
	}
	if err := replace.Accept(ctx, s.Client, r.losses); err != nil {
		return v, err
	}
	return r.restartAll(ctx)
}

// restartAll takes those first that do not serve, or are in mid-restart. If that does not
// cure them, a restart would only take more down.
func (r *restarter) restartAll(ctx context.Context) (v verdict.Verdict, err error) {
	budgets, err := observe.Budgets(ctx, r.session.Client, r.targets, r.options.Rules(), r.options.Goal)
	if err != nil {
		return v, err
	}
	var first, rest []*model.Allocation
	for _, a := range r.targets {
		serves := func(i budget.Instance) bool { return i.ID == a.ID && i.Standing == budget.Serving }
		if _, sent := r.seen.Restart.Sent[a.ID]; sent || !slices.ContainsFunc(budgets[judge.GroupOf(a)].Instances, serves) {
			first = append(first, a)
		} else {
			rest = append(rest, a)
		}
	}
	request, err := r.request(ctx)
	if err != nil {
		return v, err
	}
	for _, a := range r.fallen {
		if r.jobType == model.System {
			r.session.Monitor.Tell(monitor.Reviving(a))
		}
	}
	for _, request.Targets = range [][]*model.Allocation{first, rest} {
		v = move.Run(ctx, r.session, request)
		if v.Outcome() != verdict.Done {
			break
		}
	}
	if r.replacer == nil {
		return v, nil
	}
	v = r.replacer.Close(ctx, v)
	if v.Outcome() != verdict.Done {
		return v, nil
	}
	// This covers the replacements that an earlier process saw to.
	return r.session.Until(ctx, r.follow), nil
}

// request chooses what is done to each allocation.
func (r *restarter) request(ctx context.Context) (request move.Request, err error) {
	switch {
	case !r.options.Scope.Reschedule:
		request = r.options.Request(nil, inPlace{r})
		request.OnVerdict = r.refill
		return request, nil
	case r.jobType == model.System:
		request = r.options.Request(nil, perNode{move.Replacing{Session: r.session}, r})
		request.OnVerdict = r.refill
		// A token that may not ask for a replacement must stop nothing.
		err = r.session.Client.Write().Evaluate(ctx, r.key)
	default:
		// A replacement that is known to be bad is among the targets.
		unjudged := func(owed model.OwedMove) bool { return !owed.Failed }
		r.replacer, err = replace.Open(ctx, r.session, r.claim, r.options.Options, unjudged)
		request = r.options.Request(nil, elsewhere{r.replacer, r})
		request.OnVerdict = r.replacer.Note
	}
	request.Plan = r.room
	return request, err
}

// follow judges all that the restart has reached.
func (r *restarter) follow(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
	if _, err := o.Jobs(ctx, []model.JobKey{r.key}); err != nil {
		return verdict.Verdict{}, err
	}
	r.seen.Waited = map[string]time.Duration{}
	for id, began := range r.began {
		r.seen.Waited[id] = time.Since(began)
	}
	v, err := o.Judge(ctx, func(evidence *judge.Evidence) verdict.Verdict {
		r.progress = restart.Follow(evidence, r.seen, r.options.DrainGoal())
		return r.progress.Verdict
	})
	for _, id := range r.progress.Healthy {
		r.seen.Proved[id] = true
	}
	return r.counted(v), err
}

// counted makes a verdict's progress that of the whole restart.
func (r *restarter) counted(v verdict.Verdict) verdict.Verdict {
	v.Items = len(r.targets)
	v.Finished = len(judge.Filter(r.results(v), Result.complete))
	return v
}

// remember stores the restart, before the requests that it describes.
func (r *restarter) remember(ctx context.Context) error {
	stored := r.seen.Restart
	stored.Stored = r.session.Client.Now().UTC().Truncate(time.Second)
	stored.Sent = map[string]model.SentRestart{}
	for id, sent := range r.seen.Restart.Sent {
		if r.seen.Proved[id] {
			sent = model.SentRestart{}
		}
		stored.Sent[id] = sent
	}
	return r.claim.Update(ctx, func(record *model.JobRecord) { record.Restart = &stored })
}

// close ends the restart's record, unless it was cut short. After a bad instance the cause
// will be mended, and every instance needs that.
func (r *restarter) close(ctx context.Context, v verdict.Verdict) error {
	bad := slices.ContainsFunc(v.Parts, func(p verdict.Part) bool {
		ofAnInstance := p.AllocID != "" && p.Code != verdict.CodeWorkPreempted
		return p.State == verdict.Failed && (ofAnInstance || p.Code == verdict.CodeJobStopped)
	})
	if (bad && !v.Has(verdict.CodePreflightRefused)) || v.Outcome() == verdict.Done {
		return r.claim.CloseRestart(ctx)
	}
	return r.claim.Close(ctx)
}
