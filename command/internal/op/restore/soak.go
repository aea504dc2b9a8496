package restore

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/due"
	"github.com/nomad-ext/nomad-ext/command/internal/notify"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// soak watches a node that works for a while, during which it keeps its turn. The boot
// unit runs at every start of the agent, so with IfOurs only a turn is worth that.
func (r *restorer) soak(ctx context.Context, v verdict.Verdict) verdict.Verdict {
	if r.options.Soak == 0 || v.Outcome() != verdict.Done || (r.options.IfOurs && len(r.turns) == 0) {
		return v
	}
	var works observe.Step = r.ready
	if r.result.Watch != nil {
		works = observe.StillWorks(r.result.Watch.Step, works)
	}
	return r.session.Until(ctx, observe.Soak(works, r.id, r.options.Soak))
}

// arrive notes that this process runs on a host that may have had the reboot that it
// needed, and whom its events are about. A run tells of its own targets.
func (r *restorer) arrive(ctx context.Context) {
	if r.options.Self {
		due.Booted(ctx, r.session.Client, r.id)
	}
	if node := r.result.Node; node != nil && r.options.Holder.RunID == "" {
		r.session.Notifier.About(&notify.Target{ID: node.ID, Name: node.Name}, "")
	}
}

// tellBack tells of a node that had been away, and has done all that was asked of it.
func (r *restorer) tellBack(v verdict.Verdict) {
	if v.Outcome() == verdict.Done && (r.result.Changed || len(r.turns) > 0) && r.options.Holder.RunID == "" {
		r.session.Notifier.Tell(notify.Back, nil)
	}
}
