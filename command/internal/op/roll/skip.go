package roll

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const skippedByFlag = "-skip leaves it as it is"

// findSkipped looks the names of -skip up among the run's nodes, which need not exist any more.
func (r *Roll) findSkipped() error {
	r.skipping = map[string]bool{}
	var known []*model.Node
	for _, record := range r.progress.all() {
		known = append(known, &model.Node{ID: record.ID, Name: record.Name})
	}
	for _, name := range r.options.Skip {
		node, err := cluster.PickNode(known, strings.TrimSpace(name))
		if cluster.Is(err, cluster.NotFound) {
			return verdict.Because(verdict.CodeNotFound, verdict.Subject{}, fmt.Sprintf("-skip names %q, which is no node of this run", name))
		}
		if err != nil {
			return err
		}
		switch record := r.progress.record(node.ID); record.Phase {
		case Skipped:
		case Finished:
			r.session.Monitor.Tell(monitor.SkipTooLate(record.Name))
		default:
			r.skipping[record.ID] = true
			r.warnSkipped(record, skippedByFlag)
		}
	}
	return nil
}

// skipNamed records what -skip asks for. A node that was begun stays as it is, and
// one that was only steered around gets its eligibility back.
func (r *Roll) skipNamed(ctx context.Context) error {
	if len(r.skipping) == 0 {
		return nil
	}
	untouched := r.progress.where(func(record Record) bool { return record.pending() && r.skipping[record.ID] })
	if err := r.release(ctx, untouched); err != nil {
		return err
	}
	return r.progress.update(ctx, func(record *Record) {
		record.enter(Skipped)
		record.Cordoned = false
		record.Excluded = true
	}, slices.Collect(maps.Keys(r.skipping))...)
}

// skipDown passes over a node that is down or gone at its turn.
func (r *Roll) skipDown(ctx context.Context, record Record) error {
	r.warnSkipped(record, "it is down or gone")
	if err := r.release(ctx, []Record{record}); err != nil {
		return err
	}
	return r.progress.update(ctx, func(record *Record) { record.enter(Skipped) }, record.ID)
}

func (r *Roll) warnSkipped(record Record, why string) {
	r.session.Monitor.Warn(verdict.Because(verdict.CodeNodeSkipped, verdict.Subject{NodeID: record.ID},
		fmt.Sprintf("Node %q (%s) is skipped: %s", record.Name, r.options.Drain.Goal.Names.ID(record.ID), why)))
}
