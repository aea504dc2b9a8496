package roll

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/op/disk"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// prepare loads the run or starts it, and gives the nodes that are still to do. It
// refuses what cannot work, and writes nothing.
func (r *Roll) prepare(ctx context.Context) ([]Load, error) {
	var err error
	if r.options.RunID != "" {
		r.resumed, err = r.progress.load(ctx)
		if err != nil {
			return nil, err
		}
	}
	open := r.start
	if r.resumed {
		open = r.resume
	}
	loads, err := open(ctx)
	if err != nil {
		return nil, err
	}
	r.progress.hooks = new(hooksOf(r.progress.id, r.options))
	if err := r.findSkipped(); err != nil {
		return nil, err
	}
	loads = slices.DeleteFunc(loads, func(l Load) bool { return r.skipping[l.Node.ID] })
	if err := r.checkDrain(ctx, loads); err != nil {
		return nil, err
	}
	return loads, r.findPinned(ctx)
}

// checkDrain refuses now what any node's drain would refuse at its turn.
func (r *Roll) checkDrain(ctx context.Context, loads []Load) error {
	allocations := allocationsOf(loads)
	for _, load := range loads {
		if err := drain.RefuseFromInside(ctx, load.Node, load.Allocations, r.options.Drain.DrainGoal()); err != nil {
			return err
		}
	}
	if err := access.CheckNames(ctx, r.session.Client, r.options.Drain.Consent); err != nil {
		return err
	}
	if err := r.checkGuard(ctx, loads, allocations); err != nil {
		return err
	}
	if len(r.options.Drain.AcceptedDisks) == 0 {
		return nil
	}
	// The same command may name a disk of a node that is done by now.
	var nodes []*model.Node
	for _, record := range r.progress.where(func(record Record) bool { return !record.pending() }) {
		nodes = append(nodes, &model.Node{ID: record.ID, Name: record.Name})
	}
	accepted, err := disk.ResolveAccepted(ctx, r.session.Client, append(nodes, nodesOf(loads)...), r.options.Drain.AcceptedDisks)
	r.options.Drain.AcceptedDisks = accepted
	return err
}

// checkGuard refuses what the guard cannot do. Finding out whether the token allows it
// takes a request that looks like a write, which a dry run spares.
func (r *Roll) checkGuard(ctx context.Context, loads []Load, allocations []*model.Allocation) error {
	options := r.options.Drain
	options.Planned = true
	forecast, err := drain.Foresee(ctx, r.session, nodesOf(loads), allocations, options)
	if err != nil {
		return err
	}
	v := forecast.Obstacles
	if !r.options.DryRun {
		lacks, err := options.Lacks(ctx, r.session.Client, allocations)
		if err != nil {
			return err
		}
		for _, lack := range lacks {
			v.Add(verdict.Part{Reason: lack, State: verdict.Failed})
		}
	}
	return v.Err()
}

func (r *Roll) selection() string {
	if r.options.Selection == "" {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(r.options.Selection)))
}

func (r *Roll) start(ctx context.Context) ([]Load, error) {
	if r.options.Selection == "" {
		return nil, verdict.Because(verdict.CodeNotFound, verdict.Subject{}, fmt.Sprintf("There is no run %q to resume; name or select nodes to start it", r.options.RunID))
	}
	nodes, err := r.options.Select(ctx)
	if err != nil {
		return nil, err
	}
	loads, err := r.weigh(ctx, nodes)
	if err != nil {
		return nil, err
	}
	r.progress.selection = r.selection()
	r.progress.retire = r.options.Retire
	loads = Order(loads)
	for _, load := range loads {
		record := Record{ID: load.Node.ID, Name: load.Node.Name, Phase: Pending}
		if load.Node.Unreachable() {
			record.Phase = Skipped
			r.warnSkipped(record, "it is "+string(load.Node.Status))
		}
		r.progress.add(record)
	}
	return slices.DeleteFunc(loads, func(l Load) bool { return l.Node.Unreachable() }), nil
}

func (r *Roll) resume(ctx context.Context) ([]Load, error) {
	p := r.progress
	if p.retire != r.options.Retire || (r.selection() != "" && r.selection() != p.selection) {
		p.records = nil
		return nil, verdict.Because(verdict.CodeUsage, verdict.Subject{},
			fmt.Sprintf("Run %q was started for other nodes, or differs in -retire; use a new -run-id, or the same arguments", p.id))
	}
	open := p.where(func(record Record) bool { return !record.over() })
	if len(open) > 0 {
		if err := r.checkHooks(); err != nil {
			return nil, err
		}
	}
	r.session.Monitor.Tell(monitor.RunResuming(p.id, len(open), p.size()))
	for _, record := range p.where(func(record Record) bool { return record.Phase == Skipped }) {
		why := "it was down or gone when the roll reached it"
		if record.Excluded {
			why = skippedByFlag
		}
		r.warnSkipped(record, why)
	}
	return r.loadsOf(ctx, open)
}

// checkHooks refuses a resume that would do less to a node than the run has so far.
func (r *Roll) checkHooks() error {
	id := r.progress.id
	now := hooksOf(id, r.options)
	recorded := r.progress.hooks != nil
	before := inferHooks(r.progress.all())
	if recorded {
		before = *r.progress.hooks
	}
	if dropped := before.dropped(now); dropped != "" {
		return verdict.Because(verdict.CodeResumeWeakened, verdict.Subject{},
			fmt.Sprintf("Run %q was started with %s, and cannot resume with less", id, dropped), "Give it again; a different command is allowed")
	}
	changed := before.changed(now)
	switch {
	case !recorded && now.Exec == "":
		r.session.Monitor.Warn(verdict.Because(verdict.CodeHookChanged, verdict.Subject{},
			fmt.Sprintf("Run %q is from a release that did not record its -exec; this resume has none", id)))
	case recorded && len(changed) > 0:
		r.session.Monitor.Warn(verdict.Because(verdict.CodeHookChanged, verdict.Subject{},
			fmt.Sprintf("Run %q goes on with a different %s; finished nodes are not done again", id, strings.Join(changed, " and "))))
	}
	return nil
}
