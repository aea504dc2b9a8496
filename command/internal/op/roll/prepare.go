package roll

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// prepare loads the run or starts it, and gives the nodes that are still to do.
func (r *Roll) prepare(ctx context.Context) ([]Load, error) {
	p := r.progress
	selection := ""
	if r.options.Selection != "" {
		selection = fmt.Sprintf("%x", sha256.Sum256([]byte(r.options.Selection)))
	}
	if r.options.RunID != "" {
		if found, err := p.load(ctx); err != nil {
			return nil, err
		} else if found {
			return r.resume(ctx, selection)
		}
	}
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
	p.selection = selection
	p.retire = r.options.Retire
	loads = Order(loads)
	for _, load := range loads {
		record := Record{ID: load.Node.ID, Name: load.Node.Name, Phase: Pending}
		if load.Node.Unreachable() {
			record.Phase = Skipped
			r.warnSkipped(record, string(load.Node.Status))
		}
		p.records = append(p.records, record)
	}
	if !r.options.DryRun && p.id != "" {
		r.session.Monitor.Heading(fmt.Sprintf("Starting run %q; to resume it, run the same command with -run-id=%s", p.id, p.id))
	}
	return slices.DeleteFunc(loads, func(l Load) bool { return l.Node.Unreachable() }), nil
}

func (r *Roll) resume(ctx context.Context, selection string) ([]Load, error) {
	p := r.progress
	if p.retire != r.options.Retire || (selection != "" && selection != p.selection) {
		p.records = nil
		return nil, verdict.Because(verdict.CodeUsage, verdict.Subject{},
			fmt.Sprintf("Run %q was started for other nodes, or differs in -retire; use a new -run-id, or the same arguments", p.id))
	}
	open := p.where(func(record Record) bool { return !record.over() })
	r.session.Monitor.Heading(fmt.Sprintf("Resuming run %q, with %d of %s left", p.id, len(open), verdict.Plural(len(p.records), "node")))
	for _, record := range p.where(func(record Record) bool { return record.Phase == Skipped }) {
		r.warnSkipped(record, "down or gone at its turn")
	}
	return r.loadsOf(ctx, open)
}

func (r *Roll) warnSkipped(record Record, why string) {
	r.session.Monitor.Warn(verdict.Because(verdict.CodeNodeSkipped, verdict.Subject{NodeID: record.ID},
		fmt.Sprintf("Node %q (%s) is skipped: it is %s", record.Name, r.options.Drain.Goal.Names.ID(record.ID), why)))
}
