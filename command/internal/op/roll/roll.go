// Package roll takes a fleet through drain, hook and restore. It adds order and
// stored progress to the planner, the drain and the restore.
package roll

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// tidyLimit bounds the undoing of our own changes at the end of a run.
const tidyLimit = time.Minute

// Options describe a roll.
type Options struct {
	Drain   drain.Options
	Exec    string
	Restart fleet.Restart
	// RestartGrace is how long a node may stay up after its hook was cut off.
	RestartGrace time.Duration
	Verify       []string
	Soak         time.Duration
	NodeTimeout  time.Duration
	BatchSize    BatchSize
	MaxFailures  int
	// Limit is how many nodes this process does, or 0 for all.
	Limit         int
	Steer, Retire bool
	RetryFailed   bool
	// Skip names the nodes to pass over.
	Skip   []string
	DryRun bool
	// Quiet says that a hook's output is not shown as it comes.
	Quiet bool
	// RunID is generated if it is empty.
	RunID string
	// Selection stands for the nodes that were asked for, and is empty if none
	// were. Select reads them, and is called only for a new run.
	Selection string
	Select    func(context.Context) ([]*model.Node, error)
	// Confirm, if set, must agree before anything but the claim is written.
	Confirm func(context.Context) error
}

// Roll is one process's part in a run.
type Roll struct {
	session  wait.Session
	options  Options
	progress *progress
	steering *steering
	// resumed is set if an earlier process began the run.
	resumed bool
	// skipping holds the IDs of the nodes that -skip names, and that are not over.
	skipping map[string]bool
	// pinned are the jobs that -pinned covers.
	pinned []model.JobKey
	// taken counts the nodes that count towards the limit.
	taken int

	// running is set while nodes are being worked on.
	running atomic.Bool
	// intake ends, with the reason, once no more nodes are to be started.
	intake    context.Context
	endIntake context.CancelCauseFunc

	// advised is set once a failure has said how to go on.
	advised atomic.Bool

	mu sync.Mutex
	// failures holds the verdict of each node that failed in this process.
	failures map[string]verdict.Verdict
	// phaseBegan holds when each node in hand entered its phase.
	phaseBegan map[string]time.Time
}

// New prepares a roll.
func New(s wait.Session, options Options) *Roll {
	options.Drain.Retire = options.Retire
	r := &Roll{
		session: s, options: options, progress: &progress{client: s.Client},
		failures: map[string]verdict.Verdict{}, phaseBegan: map[string]time.Time{},
	}
	r.steering = &steering{roll: r, on: options.Steer && !options.Retire}
	r.intake, r.endIntake = context.WithCancelCause(context.Background())
	return r
}

// ID is the run's name, once it is known.
func (r *Roll) ID() string { return r.progress.id }

// Run rolls the nodes, or resumes doing so.
func (r *Roll) Run(ctx context.Context) verdict.Verdict {
	if err := access.CheckView(ctx, r.session, r.options.Drain.AllowPartialView); err != nil {
		return wait.Failed(ctx, err)
	}
	stored, err := r.hasVariables(ctx)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	r.progress.id = r.options.RunID
	if r.options.RunID == "" && stored && !r.options.DryRun {
		r.progress.id = "roll-" + time.Now().UTC().Format("20060102-150405-") + strings.ToLower(rand.Text()[:4])
	}
	if !stored || r.options.DryRun {
		return r.run(ctx)
	}
	return r.claimed(ctx, func(ctx context.Context) verdict.Verdict {
		defer r.heedStop(ctx)()
		return r.run(ctx)
	})
}

// holder is this process, as holds name it.
func (r *Roll) holder() model.Holder {
	holder := r.options.Drain.Hold.Holder
	holder.RunID = r.progress.id
	return holder
}

// healthGoal is how far a node that returns, and a pinned job, is followed. -until
// is about replacements alone.
func (r *Roll) healthGoal() judge.Goal {
	goal := r.options.Drain.Goal
	goal.Until = judge.UntilHealthy
	return goal
}

func (r *Roll) hasVariables(ctx context.Context) (bool, error) {
	stored, err := r.session.Client.HasVariables(ctx)
	if err != nil || stored {
		return stored, err
	}
	missing := verdict.Because(verdict.CodeUnsupported, verdict.Subject{},
		"Nomad before 1.4 has no variables, so -run-id, -limit, resuming, -stop, -abort and the guard against two rolls at once are not available")
	if r.options.RunID != "" || r.options.Limit > 0 {
		return false, missing
	}
	r.session.Monitor.Warn(missing)
	return false, nil
}

// claimed does some work while holding the cluster.
func (r *Roll) claimed(ctx context.Context, work func(context.Context) verdict.Verdict) verdict.Verdict {
	claim, err := hold.AcquireClaim(ctx, r.session, r.holder())
	if err != nil {
		return wait.Failed(ctx, err)
	}
	r.progress.claim = claim
	v := work(claim.Bind(ctx))
	return v.Join(r.tidy(ctx, "give up the claim", claim.Release))
}

// tidy undoes something even after a signal, but not after losing the claim.
func (r *Roll) tidy(ctx context.Context, what string, undo func(context.Context) error) verdict.Verdict {
	ctx, cancel := wait.Tidy(ctx, tidyLimit)
	defer cancel()
	err := undo(ctx)
	if err == nil {
		return verdict.Passed()
	}
	cause := wait.Cause(ctx, err)
	if cause.Code != verdict.CodeClaimLost {
		cause = verdict.Because(verdict.CodeTidyFailed, verdict.Subject{},
			fmt.Sprintf("Could not %s; run node-roll -abort -run-id=%s", what, r.progress.id), cause.Message)
	}
	return verdict.Of(verdict.Failed, cause)
}

func (r *Roll) run(ctx context.Context) verdict.Verdict {
	loads, err := r.prepare(ctx)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	preview, err := r.preview(ctx, loads)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	if r.options.DryRun {
		return preview
	}
	if v := r.begin(ctx, len(loads) > 0); v.Outcome() != verdict.Done {
		return v
	}

	r.running.Store(true)
	r.session.Monitor.SetPanel(r.panel)
	v := r.batches(ctx)
	r.running.Store(false)
	r.session.Monitor.SetPanel(nil)
	r.advise()
	return r.outcome(v).Join(r.tidy(ctx, "return the untouched nodes to service", r.releasePending))
}

// begin asks whether to go ahead, stores the run, and waits until the cluster is its own.
func (r *Roll) begin(ctx context.Context, hasWork bool) verdict.Verdict {
	waiting, cancel := r.duringIntake(ctx)
	defer cancel()
	if r.options.Confirm != nil && (hasWork || len(r.skipping) > 0) {
		if err := r.options.Confirm(waiting); err != nil {
			return wait.Failed(waiting, err)
		}
	}
	if err := r.progress.save(ctx); err != nil {
		return wait.Failed(ctx, err)
	}
	if !r.resumed && r.progress.id != "" {
		r.session.Monitor.Tell(monitor.RunStarting(r.progress.id))
	}
	if err := r.skipNamed(ctx); err != nil {
		return wait.Failed(ctx, err)
	}
	if r.progress.claim == nil || !hasWork {
		return verdict.Passed()
	}
	return hold.AwaitNoTurns(waiting, r.session)
}
