package roll

import (
	"context"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// findPinned names the services that -pinned covers, on whichever nodes they run.
func (r *Roll) findPinned(ctx context.Context) error {
	patterns := r.options.Drain.Consent.Pinned
	if len(patterns) == 0 {
		return nil
	}
	prefixes := make([]string, len(patterns))
	for i, pattern := range patterns {
		pattern = strings.TrimSpace(pattern)
		prefixes[i] = pattern[:strings.IndexAny(pattern+"*", "*?@")]
	}
	keys, err := r.session.Client.ServicesByPrefix(ctx, prefixes)
	r.pinned = slices.DeleteFunc(keys, func(key model.JobKey) bool { return !r.options.Drain.Consent.Pins(key) })
	return err
}

// awaitPinned waits until some pinned jobs can spare an instance. Those on the
// excused node, if any, need not be healthy.
func (r *Roll) awaitPinned(ctx context.Context, keys []model.JobKey, excused string) verdict.Verdict {
	if len(keys) == 0 {
		return verdict.Passed()
	}
	ctx, cancel := r.duringIntake(ctx)
	defer cancel()
	ctx, cancel = r.withNodeTimeout(ctx, 0, verdict.Subject{}, "The pinned jobs were not healthy")
	defer cancel()
	return r.session.Until(ctx, observe.PinnedWhole(keys, excused, r.healthGoal()))
}

// awaitPinnedAgain is awaitPinned for a node that was begun, if a pinned job still runs
// there and is about to be stopped. A drain that is under way stops it anyway.
func (r *Roll) awaitPinnedAgain(ctx context.Context, load Load) verdict.Verdict {
	record := r.progress.record(load.Node.ID)
	if r.retries(load) || (record.drainsOnResume() && !load.Node.Draining()) {
		return r.awaitPinned(ctx, load.Pinned, record.ID)
	}
	return verdict.Passed()
}
