package roll

import (
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// begun lists the nodes that an earlier process began, with what becomes of each.
func (p *previewer) begun(ctx context.Context, loads []Load) error {
	for len(loads) > 0 {
		var batch []Load
		batch, loads = NextBatch(loads, p.roll.batchSize())
		summaries := slices.Repeat([]string{"not reached"}, len(batch))
		if p.failures < p.roll.options.MaxFailures {
			for i, load := range batch {
				var err error
				summaries[i], err = p.resumed(ctx, load)
				if err != nil {
					return err
				}
			}
		}
		p.list(batch, summaries)
	}
	return nil
}

// resumed predicts how one node goes on, and gives its summary.
func (p *previewer) resumed(ctx context.Context, load Load) (string, error) {
	r := p.roll
	record := r.progress.record(load.Node.ID)
	if r.needsMending(load) {
		if load.Gone || r.isMended(load.Node) {
			return "fixed by hand", nil
		}
		p.predict(verdict.Of(verdict.Failed, unmended(record)))
		return "fails: its hook failed", nil
	}
	p.taken++
	if load.Gone && record.Phase != Purging {
		p.predict(verdict.Of(verdict.Failed, removed(record)))
		return "fails: it was removed", nil
	}
	if r.options.DryRun && (record.Phase == Draining || r.startsOver(load)) {
		v, err := p.drainAgain(ctx, load)
		if err != nil {
			return "", err
		}
		if v.Outcome() != verdict.Done {
			p.predict(v)
			return "fails: " + string(firstCode(v)), nil
		}
	}
	p.returning = p.returning || (record.Cordoned && !load.Node.Eligible())
	if r.retries(load) {
		return "runs its hook again", nil
	}
	if record.Failure != "" {
		r.session.Monitor.Warn(verdict.Because(verdict.CodeFailedEarlier, verdict.Subject{NodeID: record.ID},
			fmt.Sprintf("Node %q is tried again; last time %s", record.Name, record.failure())))
	}
	if r.startsOver(load) {
		return "resumes: " + string(Draining), nil
	}
	if record.Phase.proves() {
		return "resumes: " + string(Restoring), nil
	}
	return "resumes: " + string(record.Phase), nil
}

func (p *previewer) predict(failure verdict.Verdict) {
	p.failures++
	p.found = p.found.Join(failure)
}

// drainAgain predicts a drain that was begun: from what has left the node, and from
// a plan of what is still there.
func (p *previewer) drainAgain(ctx context.Context, load Load) (verdict.Verdict, error) {
	r := p.roll
	allocations, err := access.Allocations(ctx, r.session, load.Node, r.options.Drain.AllowPartialView)
	if err != nil {
		return verdict.Verdict{}, err
	}
	v := verdict.Passed()
	if !load.Node.Eligible() {
		watcher := observe.NewDrain(load.Node.ID, r.options.Drain.DrainGoal())
		watcher.Absorb(load.Node, allocations)
		now, err := r.session.Once(ctx, watcher.Step)
		if err != nil {
			return v, err
		}
		v = v.Join(fleet.Prospects(now))
	}
	if v.Outcome() != verdict.Done {
		return v, nil
	}
	return r.judgePlan(ctx, r.plan(ctx, []Load{load}, nil)), nil
}

// obstacles adds what would keep a real run from taking its first node.
func (p *previewer) obstacles(ctx context.Context, takesNodes bool) error {
	r := p.roll
	if r.resumed {
		claimant, err := hold.ReadClaim(ctx, r.session.Client)
		if err != nil {
			return err
		}
		if claimant != nil && (claimant.RunID != r.progress.id || claimant.Live) {
			p.found = p.found.Abort(verdict.Because(verdict.CodeRollHeld, verdict.Subject{},
				fmt.Sprintf("Run %q holds the cluster, from %s, so a resume would be refused", claimant.RunID, claimant.Description)))
		}
	}
	if !takesNodes || len(r.pinned) == 0 || p.returning {
		return nil
	}
	now, err := r.session.Once(ctx, observe.PinnedWhole(r.pinned, "", r.healthGoal()))
	p.found = p.found.Join(fleet.Prospects(now))
	for _, part := range now.Parts {
		if part.Code == verdict.CodePinnedUnhealthy {
			r.session.Monitor.Warn(part.Reason)
		}
	}
	return err
}
