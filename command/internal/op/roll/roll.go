// Package roll takes a fleet through drain, hook and restore. It adds order and
// stored progress to the planner, the drain and the restore.
package roll

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// tidyLimit bounds the undoing of our own changes at the end of a run.
const tidyLimit = time.Minute

// Options describe a roll.
type Options struct {
	Drain       drain.Options
	Exec        string
	Restart     judge.Restart
	NodeTimeout time.Duration
	BatchSize   BatchSize
	MaxFailures int
	Retire      bool
	DryRun      bool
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
	// running is set while nodes are being worked on, and ending once no more
	// are to be started.
	running, ending atomic.Bool

	mu sync.Mutex
	// failures holds the verdict of each node that failed in this process.
	failures map[string]verdict.Verdict
	// steering is cleared when it cannot be known to leave room.
	steering bool
}

// New prepares a roll.
func New(s wait.Session, options Options) *Roll {
	return &Roll{session: s, options: options, progress: &progress{client: s.Client}, failures: map[string]verdict.Verdict{}, steering: true}
}

// WindDown lets the nodes that are being worked on finish, and starts no more.
// It reports whether there are any.
func (r *Roll) WindDown() bool {
	if !r.running.Load() {
		return false
	}
	r.ending.Store(true)
	r.session.Monitor.Notice("Finishing the nodes in hand, then stopping; press Ctrl-C again to stop at once")
	return true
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
	return r.claimed(ctx, r.run)
}

// holder is this process, as holds name it.
func (r *Roll) holder() model.Holder {
	holder := r.options.Drain.Holder
	holder.RunID = r.progress.id
	return holder
}

// terms allow the release of a node that this run holds.
func (r *Roll) terms(record Record) hold.Terms {
	return hold.Terms{By: r.holder(), Cordoned: record.Cordoned}
}

func (r *Roll) hasVariables(ctx context.Context) (bool, error) {
	stored, err := r.session.Client.HasVariables(ctx)
	if err != nil || stored {
		return stored, err
	}
	missing := verdict.Because(verdict.CodeUnsupported, verdict.Subject{},
		"Nomad before 1.4 has no variables, so -run-id, resuming, -abort and the guard against two rolls at once are not available")
	if r.options.RunID != "" {
		return false, missing
	}
	r.session.Monitor.Warn(missing)
	return false, nil
}

// claimed does some work while holding the cluster.
func (r *Roll) claimed(ctx context.Context, work func(context.Context) verdict.Verdict) verdict.Verdict {
	claimed, claim, err := hold.AcquireClaim(ctx, r.session, r.holder())
	if err != nil {
		return wait.Failed(ctx, err)
	}
	r.progress.claim = claim
	v := work(claimed)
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
	switch {
	case err != nil:
		return wait.Failed(ctx, err)
	case r.options.DryRun:
		return preview
	case r.options.Confirm != nil && len(loads) > 0:
		err = r.options.Confirm(ctx)
	}
	if err == nil {
		err = r.progress.update(ctx, nil)
	}
	if err != nil {
		return wait.Failed(ctx, err)
	}

	if r.progress.claim != nil {
		if v := hold.AwaitNoTurns(ctx, r.session); v.Outcome() != verdict.Done {
			return v
		}
	}

	r.running.Store(true)
	r.session.Monitor.SetPanel(r.panel)
	err = r.batches(ctx)
	r.running.Store(false)
	r.session.Monitor.SetPanel(nil)
	v := r.outcome()
	if err != nil {
		v = v.Abort(wait.Cause(ctx, err))
	}
	return v.Join(r.tidy(ctx, "return the untouched nodes to service", func(ctx context.Context) error { return r.release(ctx, r.pending()) }))
}

func (r *Roll) pending() []Record {
	return r.progress.where(func(record Record) bool { return record.Phase == Pending })
}

func (r *Roll) fail(id string, v verdict.Verdict) {
	for i := range v.Parts {
		if v.Parts[i].Subject == (verdict.Subject{}) {
			v.Parts[i].NodeID = id
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failures[id] = v
}

func (r *Roll) failure(id string) (verdict.Verdict, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	v, failed := r.failures[id]
	return v, failed
}

func (r *Roll) stopped() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.ending.Load() || len(r.failures) >= r.options.MaxFailures
}

// batches finishes what an earlier process began, then works through the rest.
func (r *Roll) batches(ctx context.Context) error {
	begun := r.progress.where(func(record Record) bool { return !record.over() && record.Phase != Pending })
	if r.options.Retire {
		if err := r.cordon(ctx, r.pending()); err != nil {
			return err
		}
	}
	for batch := idsOf(begun); ; {
		var nodes sync.WaitGroup
		for _, id := range batch {
			nodes.Go(crash.Guard(func() {
				if err := r.node(ctx, id); err != nil {
					r.fail(id, wait.Failed(ctx, err))
				}
			}))
		}
		nodes.Wait()
		if ctx.Err() != nil || r.stopped() {
			return ctx.Err()
		}
		var more bool
		var err error
		batch, more, err = r.nextBatch(ctx)
		if err != nil || !more {
			return err
		}
	}
}

// outcome is done only if every node's record says so.
func (r *Roll) outcome() verdict.Verdict {
	var v verdict.Verdict
	records := r.progress.all()
	if !slices.ContainsFunc(records, func(record Record) bool { return record.Phase != Skipped }) {
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeNodeDown, verdict.Subject{}, "Every selected node is down, so nothing was done"))
	}
	for _, record := range records {
		subject := verdict.Subject{NodeID: record.ID}
		if failure, failed := r.failure(record.ID); failed {
			v = v.Join(failure)
		} else if record.over() {
			v = v.Join(verdict.Of(verdict.Done, verdict.Reason{Subject: subject}))
		} else {
			v = v.Join(verdict.Of(verdict.Waiting, verdict.Because(verdict.CodeNodePending, subject, fmt.Sprintf("Node %q is %s", record.Name, record.Phase))))
		}
	}
	if r.ending.Load() && v.Has(verdict.CodeNodePending) {
		v = v.Abort(verdict.Because(verdict.CodeInterrupted, verdict.Subject{}, "Stopped by a signal (interrupt), with nodes left to do"))
	}
	return v
}
