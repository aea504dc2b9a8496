package roll

import (
	"context"
	"fmt"
	"slices"
	"sort"
	"strconv"
	"sync/atomic"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// maxPreviewed bounds the plans that are made before a run.
const maxPreviewed = 100

// previewer works out what a run would do, against the cluster as it is now.
type previewer struct {
	roll *Roll
	// found is the verdict of a dry run.
	found verdict.Verdict
	rows  [][]string
	// batches and taken count what has been listed, and failures the nodes among it
	// that failed earlier and would again.
	batches, taken, failures int
	// returning is set if a node that is out of service now would be back by the time
	// that the untouched ones are drained.
	returning bool
}

// preview prints the order, and each batch's plan. Its verdict is that of a dry run.
func (r *Roll) preview(ctx context.Context, loads []Load) (verdict.Verdict, error) {
	p := &previewer{roll: r, found: verdict.Passed(), rows: [][]string{{"Batch", "Node", "ID", "Allocations", "Afterwards", "Plan"}}}
	if err := p.begun(ctx, r.begunFirst(loads)); err != nil {
		return p.found, err
	}
	waiting := p.waiting(loads)
	batches, beyond := p.split(waiting)
	var summaries []string
	var err error
	switch {
	case p.failures >= r.options.MaxFailures:
		summaries = slices.Repeat([]string{"not reached"}, len(batches))
	case r.options.Retire:
		summaries, err = p.planTogether(ctx, batches, nodesOf(waiting))
	default:
		summaries, err = p.planEach(ctx, batches)
	}
	if err != nil {
		return p.found, err
	}
	for i, batch := range batches {
		summary := "not planned yet"
		if i < len(summaries) {
			summary = summaries[i]
		}
		p.list(batch, slices.Repeat([]string{summary}, len(batch)))
	}

	r.session.Monitor.Table(p.rows)
	if beyond > 0 {
		r.session.Monitor.Tell(monitor.LeftForLater(beyond))
	}
	if unplanned := slices.Concat(batches[len(summaries):]...); len(unplanned) > 0 {
		first := unplanned[0].Node
		r.session.Monitor.Warn(verdict.Because(verdict.CodePreflightSkipped, verdict.Subject{NodeID: first.ID}, fmt.Sprintf(
			"This plan leaves out the last %s, from %q on; each is planned when the roll reaches it", verdict.Plural(len(unplanned), "node"), first.Name)))
	}
	r.steering.warnOfCost(len(waiting))
	if !r.options.DryRun {
		return p.found, nil
	}
	return p.found, p.obstacles(ctx, len(batches) > 0)
}

// waiting gives the untouched nodes that would get a turn.
func (p *previewer) waiting(loads []Load) (waiting []Load) {
	for _, load := range loads {
		switch record := p.roll.progress.record(load.Node.ID); {
		case !record.pending():
		case load.down():
			p.roll.warnSkipped(record, "it is down or gone")
		default:
			p.returning = p.returning || (record.Cordoned && !load.Node.Eligible())
			waiting = append(waiting, load)
		}
	}
	return waiting
}

// split makes the batches, and counts the nodes that the limit leaves out.
func (p *previewer) split(waiting []Load) (batches [][]Load, beyond int) {
	rest := slices.Clone(waiting)
	for len(rest) > 0 && p.roll.room(p.taken) > 0 {
		var batch []Load
		batch, rest = NextBatch(rest, p.roll.room(p.taken))
		batches = append(batches, batch)
		p.taken += len(batch)
	}
	return batches, len(rest)
}

// list adds a batch's rows, with a summary for each of its nodes.
func (p *previewer) list(batch []Load, summaries []string) {
	p.batches++
	for i, load := range batch {
		id := p.roll.options.Drain.Goal.Names.ID(load.Node.ID)
		p.rows = append(p.rows, []string{strconv.Itoa(p.batches), load.Node.Name, id, strconv.Itoa(load.moves()), p.afterwards(load), summaries[i]})
	}
}

func (p *previewer) afterwards(load Load) string {
	r := p.roll
	switch {
	case load.Gone || r.options.Retire:
		return "purged"
	case load.Node.Eligible() || (r.progress.record(load.Node.ID).Cordoned && !r.needsMending(load)):
		return "in service"
	default:
		return "ineligible"
	}
}

// planEach gives the summaries of as many of the first batches as can be planned now.
func (p *previewer) planEach(ctx context.Context, batches [][]Load) (summaries []string, err error) {
	batches = batches[:min(len(batches), maxPreviewed)]
	var number atomic.Int64
	defer p.roll.session.Monitor.Doing(func() string { return fmt.Sprintf("Planning batch %d of %d", number.Load(), len(batches)) })()
	for _, batch := range batches {
		number.Add(1)
		f := p.roll.plan(ctx, batch, nil)
		if p.returning && f.err == nil && !f.passes() {
			// The plan lacks the nodes that will be back by then.
			break
		}
		if err := p.accept(ctx, f); err != nil {
			return nil, err
		}
		summaries = append(summaries, f.summary())
		if cluster.Is(f.err, cluster.Unreachable) {
			// The leader may still be working on that plan.
			break
		}
	}
	return summaries, nil
}

// planTogether is planEach for -retire. A retired node's work stays where it lands, so
// it adds up: if all of it fits, every batch does. Otherwise the first that does not is
// found by halving.
func (p *previewer) planTogether(ctx context.Context, batches [][]Load, avoid []*model.Node) ([]string, error) {
	if len(batches) == 0 {
		return nil, nil
	}
	defer p.roll.session.Monitor.Doing(func() string { return "Planning where the work of the retired nodes goes" })()
	planFirst := func(count int) forecast { return p.roll.plan(ctx, slices.Concat(batches[:count]...), avoid) }
	count := len(batches)
	whole := planFirst(count)
	for whole.tooLarge() && count > 1 {
		count /= 2
		whole = planFirst(count)
	}
	if err := p.accept(ctx, whole); err != nil {
		return nil, err
	}
	fits := string(fit.Fits)
	fitting := 0
	if whole.err == nil && whole.summary() != fits {
		fitting = sort.Search(count-1, func(i int) bool { return planFirst(i+1).summary() != fits })
	}
	return append(slices.Repeat([]string{fits}, fitting), slices.Repeat([]string{whole.summary()}, count-fitting)...), ctx.Err()
}

// accept takes in a plan. A real run only warns, since it plans again at each turn.
func (p *previewer) accept(ctx context.Context, f forecast) error {
	r := p.roll
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case f.err != nil && r.options.Drain.Preflight == fit.PreflightStrict:
		return f.err
	case r.options.DryRun:
		p.found = p.found.Join(r.judgePlan(ctx, f))
	default:
		r.session.Monitor.Warn(fit.Risks(f.verdict)...)
	}
	return nil
}
