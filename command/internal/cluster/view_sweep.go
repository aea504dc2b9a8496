package cluster

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const (
	// sweepEvery is how often what is not being watched is read again.
	sweepEvery = 10 * time.Second
	// In a busy cluster, costly reads that found nothing this many times in a
	// row are repeated only every calmSweep.
	calmAfter = 2
	calmSweep = 30 * time.Second
)

// sweeper is what a view remembers of its sweeps.
type sweeper struct {
	next time.Time
	// costlyAt is when a sweep last caused costly reads, and pending is set until
	// the next one has seen whether they found anything.
	costlyAt time.Time
	pending  bool
	// wasted counts those in a row that found nothing.
	wasted int
	// contents is the view's at the last sweep, and still is set if they had not
	// changed since the one before.
	contents uint64
	still    bool
}

// contents changes whenever an entry does.
func (v *View) contents() (sum uint64) {
	for _, e := range v.entries {
		sum += e.bookkeeping().version
	}
	return sum
}

// isStill reports whether nothing has changed since the sweep before last.
func (v *View) isStill() bool { return v.sweeps.still && v.sweeps.contents == v.contents() }

// sweep expires what no watch covers. With many jobs, a job's version and deployments
// follow its evaluations and allocations instead.
func (v *View) sweep(ctx context.Context) error {
	v.sweeps.next = time.Now().Add(sweepEvery)
	due := map[table][]*state{}
	for _, e := range v.entries {
		s := e.bookkeeping()
		rested := time.Since(s.readAt) > maxRest && (s.dormant() || time.Now().After(s.rest))
		if !s.watching && rested && (s.rank != rankDetail || len(v.jobs) <= bulkAbove) {
			due[s.table] = append(due[s.table], s)
		}
	}
	calm := v.sweeps.calm(v.contents())
	for name, entries := range due {
		costly := len(entries) > bulkAbove || slices.ContainsFunc(entries, (*state).dormant)
		if name == "" || !costly {
			for _, s := range entries {
				s.fresh = false
			}
			continue
		}
		if calm {
			continue
		}
		if err := v.sweepTable(ctx, name, entries); err != nil {
			return err
		}
	}
	return nil
}

// calm takes in the view's contents, and reports whether costly reads can wait.
func (s *sweeper) calm(contents uint64) bool {
	switch {
	case contents != s.contents:
		s.wasted = 0
	case s.pending:
		s.wasted++
	case time.Since(s.costlyAt) > calmSweep+sweepEvery/2:
		// The cluster has gone quiet, so asking costs next to nothing again.
		s.wasted = 0
	}
	s.still = contents == s.contents
	s.contents = contents
	s.pending = false
	return s.wasted >= calmAfter && time.Since(s.costlyAt) < calmSweep-sweepEvery/2
}

// sweepTable expires entries only if their table has changed since they were
// read, which the empty list of a job that does not exist can tell.
func (v *View) sweepTable(ctx context.Context, name table, entries []*state) error {
	key := model.JobKey{Namespace: model.DefaultNamespace, ID: unusedName}
	for _, s := range entries {
		key.Namespace = cmp.Or(s.topic.job.Namespace, key.Namespace)
	}
	probe := query[[]struct{}]{
		call: call{what: "list " + string(name), needs: "read-job"}, path: jobPath(key, "/"+string(name)), table: name,
	}
	a, err := probe.read(ctx, v.client)
	if err != nil && !Is(err, Denied) {
		return err
	}
	for _, s := range entries {
		if a.index != 0 && a.index == s.asOf {
			continue
		}
		s.fresh = false
		v.sweeps.costlyAt = time.Now()
		v.sweeps.pending = true
	}
	return nil
}
