package roll

import (
	"cmp"
	"context"
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/op/restore"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Abort undoes what an abandoned run left, and forgets the run. Without a run ID
// it takes the one that holds the claim.
func (r *Roll) Abort(ctx context.Context) verdict.Verdict {
	if _, err := r.findRun(ctx); err != nil {
		return wait.Failed(ctx, err)
	}
	return r.claimed(ctx, func(ctx context.Context) verdict.Verdict {
		if err := r.undo(ctx); err != nil {
			return wait.Failed(ctx, err)
		}
		return verdict.Passed()
	})
}

func (r *Roll) undo(ctx context.Context) error {
	found, err := r.progress.load(ctx)
	if err != nil {
		return err
	}
	if !found && !r.progress.claim.Adopted {
		return noSuchRun(r.progress.id)
	}
	r.session.Monitor.Tell(monitor.RunUndoing(r.progress.id))
	if err := r.releasePending(ctx); err != nil {
		return err
	}
	for _, record := range r.progress.where(Record.begun) {
		if err := r.undoNode(ctx, record); err != nil {
			return err
		}
	}
	return r.progress.remove(ctx)
}

// undoNode releases a node, unless its patch is known to have gone wrong.
func (r *Roll) undoNode(ctx context.Context, record Record) error {
	if record.broken() {
		node, err := r.session.Client.Node(ctx, record.ID)
		if err == nil && node != nil && !node.Eligible() {
			r.session.Monitor.Warn(verdict.Because(verdict.CodeNotOurs, verdict.Subject{NodeID: record.ID},
				fmt.Sprintf("Node %q stays out of service: %s", record.Name, cmp.Or(record.failure(), "it failed, and its retry was cut off"))))
		}
		return err
	}
	obstacle, err := restore.Undo(ctx, r.session, record.ID, r.holder())
	switch {
	case err != nil || !record.Cordoned:
	case obstacle != nil:
		r.session.Monitor.Warn(*obstacle)
	case record.Phase == Executing:
		r.session.Monitor.Warn(verdict.Because(verdict.CodeHookCutOff, verdict.Subject{NodeID: record.ID},
			fmt.Sprintf("Node %q is back in service, though its -exec command may have been cut off; check it", record.Name)))
	default:
		r.session.Monitor.Tell(monitor.NodeUndone(record.Name, string(record.Phase)))
	}
	return err
}
