package observe

import (
	"context"
	"maps"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// maxShortages bounds the jobs whose lack of room is looked into at a time.
const maxShortages = 8

// addShortages plans the jobs that have no room. A plan needs more rights than a wait
// and only explains one, so any refusal is taken as the answer.
func (o *Observer) addShortages(ctx context.Context, wants []judge.WantShortage) error {
	for _, want := range wants {
		if len(o.evidence.Shortages) >= maxShortages {
			break
		}
		failures, _ := o.client.PlanAsItIs(ctx, want.Job)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		o.evidence.Shortages[want.Job] = failures
		o.shortagesAt[want.Job] = time.Now()
	}
	return nil
}

func (o *Observer) forgetShortages(context.Context) error {
	if o.shortagesAt == nil {
		o.shortagesAt = map[model.JobKey]time.Time{}
		o.evidence.Shortages = map[model.JobKey]judge.Shortage{}
	}
	maps.DeleteFunc(o.evidence.Shortages, func(job model.JobKey, _ judge.Shortage) bool {
		return time.Since(o.shortagesAt[job]) > answersLast
	})
	return nil
}
