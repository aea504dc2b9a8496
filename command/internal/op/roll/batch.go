package roll

import (
	"context"
	"slices"
	"sync"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// batches finishes what an earlier process began, then works through the rest. Its
// verdict is about the run as a whole; each node has its own.
func (r *Roll) batches(ctx context.Context) verdict.Verdict {
	done, err := r.steering.start(ctx)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	defer done()
	v := r.finishBegun(ctx)
	for v.Outcome() == verdict.Done && ctx.Err() == nil && !r.stopped() && r.room(r.taken) > 0 && len(r.waiting()) > 0 {
		v = r.nextBatch(ctx)
	}
	if ctx.Err() != nil {
		return wait.Failed(ctx, ctx.Err())
	}
	return v
}

// stopped reports whether no more nodes may be started.
func (r *Roll) stopped() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.intake.Err() != nil || len(r.failures) >= r.options.MaxFailures
}

func (r *Roll) batchSize() int { return r.options.BatchSize.Of(r.progress.size()) }

// room is the largest size of the next batch, once so many nodes have been taken.
func (r *Roll) room(taken int) int {
	if r.options.Limit == 0 {
		return r.batchSize()
	}
	return min(r.batchSize(), r.options.Limit-taken)
}

// waiting gives the nodes that have yet to be started or refused.
func (r *Roll) waiting() []Record {
	return slices.DeleteFunc(r.progress.where(Record.pending), func(record Record) bool {
		_, failed := r.failure(record.ID)
		return failed
	})
}

// retries reports whether -retry-failed takes a node back to its hook.
func (r *Roll) retries(load Load) bool {
	return r.options.RetryFailed && !load.Gone && r.progress.record(load.Node.ID).failedAfterDrain()
}

// startsOver reports whether a node that was begun goes through its plan, drain and
// gates anew. One that somebody has returned to service has work again.
func (r *Roll) startsOver(load Load) bool {
	returned := !load.Gone && load.Node.Eligible() && r.progress.record(load.Node.ID).drainsOnResume()
	return returned || r.retries(load)
}

// needsMending reports whether a node's hook has failed, and is not run again.
func (r *Roll) needsMending(load Load) bool {
	return r.progress.record(load.Node.ID).HookFailed && !r.retries(load)
}

// begunFirst puts the nodes that were cut off before those that failed, so that an
// old failure does not keep them out of service.
func (r *Roll) begunFirst(loads []Load) []Load {
	var cutOff, failed []Load
	for _, load := range loads {
		switch record := r.progress.record(load.Node.ID); {
		case !record.begun():
		case record.failure() == "":
			cutOff = append(cutOff, load)
		default:
			failed = append(failed, load)
		}
	}
	return append(cutOff, failed...)
}

// finishBegun sees to every node that an earlier process began. The limit does not
// hold them back: a run that left one unseen could not exit 0.
func (r *Roll) finishBegun(ctx context.Context) verdict.Verdict {
	loads, err := r.loadsOf(ctx, r.progress.where(Record.begun))
	if err != nil {
		return wait.Failed(ctx, err)
	}
	for rest := r.begunFirst(loads); len(rest) > 0 && ctx.Err() == nil; {
		var batch []Load
		batch, rest = NextBatch(rest, r.batchSize())
		for _, load := range batch {
			if v := r.awaitPinnedAgain(ctx, load); v.Outcome() != verdict.Done {
				return v
			}
		}
		if r.stopped() {
			break
		}
		r.work(ctx, batch)
	}
	return verdict.Passed()
}

// work takes some nodes through their phases, side by side.
func (r *Roll) work(ctx context.Context, batch []Load) {
	var nodes sync.WaitGroup
	for _, load := range batch {
		if !r.needsMending(load) {
			r.taken++
		}
		t := &turn{session: r.session, roll: r, id: load.Node.ID, name: load.Node.Name, retry: r.startsOver(load)}
		prefix := ""
		if len(batch) > 1 {
			prefix = t.name + ": "
		}
		t.session.Monitor = r.session.Monitor.Within(prefix)
		nodes.Go(crash.Guard(func() {
			if err := t.run(ctx); err != nil {
				r.fail(t.id, wait.Failed(ctx, err))
			}
		}))
	}
	nodes.Wait()
}

// nextBatch does the next nodes, or skips or refuses one.
func (r *Roll) nextBatch(ctx context.Context) verdict.Verdict {
	if v := r.awaitPinned(ctx, r.pinned, ""); v.Outcome() != verdict.Done {
		return v
	}
	batch, err := r.choose(ctx)
	if err == nil && len(batch) > 0 {
		batch, err = r.admit(ctx, batch)
	}
	if err != nil {
		return wait.Failed(ctx, err)
	}
	// Planning takes time, in which the roll may have been told to stop.
	if !r.stopped() {
		r.work(ctx, batch)
	}
	return verdict.Passed()
}

// choose picks the next nodes. It gives none after skipping one.
func (r *Roll) choose(ctx context.Context) ([]Load, error) {
	waiting := r.waiting()
	size := r.room(r.taken)
	loads, err := r.loadsOf(ctx, waiting[:min(len(waiting), size*lookahead)])
	if err != nil {
		return nil, err
	}
	if loads[0].down() {
		return nil, r.skipDown(ctx, waiting[0])
	}
	loads = slices.DeleteFunc(loads, Load.down)
	if !r.options.Steer && !r.options.Retire {
		// Some have been given work since the order was made, and had better wait.
		loads = Order(loads)
	}
	batch, _ := NextBatch(loads, size)
	return batch, nil
}

// admit makes room for a batch's work, and gives the nodes that its plan lets go. It
// gives none after refusing one.
func (r *Roll) admit(ctx context.Context, batch []Load) ([]Load, error) {
	for {
		f, err := r.steering.arrange(ctx, batch)
		if err != nil {
			return nil, err
		}
		// Nodes that do not fit together may fit in turn.
		if len(batch) > 1 && f.err == nil && f.verdict.Outcome() != verdict.Done {
			batch = batch[:len(batch)/2]
			continue
		}
		v := r.judgePlan(ctx, f)
		if v.Outcome() == verdict.Done {
			return batch, nil
		}
		node := batch[0].Node
		r.fail(node.ID, v)
		r.session.Monitor.Within(node.Name + ": ").Fail(v)
		return nil, r.progress.update(ctx, func(record *Record) { record.Failure = firstCode(v) }, node.ID)
	}
}
