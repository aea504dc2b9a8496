package roll

import (
	"context"
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/op/restore"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Abort undoes what an abandoned run left, and forgets the run. Without a run ID
// it takes the one that holds the claim.
func (r *Roll) Abort(ctx context.Context) verdict.Verdict {
	stored, err := r.hasVariables(ctx)
	r.progress.id = r.options.RunID
	if err == nil && stored && r.options.RunID == "" {
		var claimant *hold.Claimant
		claimant, err = hold.ReadClaim(ctx, r.session.Client)
		if claimant != nil && CheckRunID(claimant.RunID) == nil {
			r.progress.id = claimant.RunID
		}
	}
	if err == nil && r.progress.id == "" {
		err = verdict.Because(verdict.CodeNotFound, verdict.Subject{}, "No run holds the cluster; name the one to undo with -run-id")
	}
	if err != nil {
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
	if !found && !r.progress.claim.Inherited {
		return verdict.Because(verdict.CodeNotFound, verdict.Subject{}, fmt.Sprintf("There is no run %q", r.progress.id))
	}
	r.session.Monitor.Heading(fmt.Sprintf("Undoing run %q", r.progress.id))
	if err := r.release(ctx, r.pending()); err != nil {
		return err
	}
	for _, record := range r.progress.where(func(record Record) bool { return record.Cordoned }) {
		obstacle := new(verdict.Because(verdict.CodeNotOurs, verdict.Subject{NodeID: record.ID},
			fmt.Sprintf("Node %q stays out of service: its -exec command failed", record.Name)))
		if !record.HookFailed {
			obstacle, err = restore.Undo(ctx, r.session, record.ID, r.terms(record))
			if err != nil {
				return err
			}
		}
		if obstacle != nil {
			r.session.Monitor.Warn(*obstacle)
		} else {
			r.session.Monitor.Detail(fmt.Sprintf("Node %q is back in service; it was %s", record.Name, record.Phase))
		}
	}
	return r.progress.remove(ctx)
}
