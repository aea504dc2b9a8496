package observe

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// PinnedWhole watches whether some services are healthy in full.
func PinnedWhole(keys []model.JobKey, goal judge.Goal) Step {
	return func(ctx context.Context, o *Observer) (verdict.Verdict, error) {
		if _, err := o.Jobs(ctx, keys); err != nil {
			return verdict.Verdict{}, err
		}
		if err := o.readDetails(ctx, keys); err != nil {
			return verdict.Verdict{}, err
		}
		return o.Judge(ctx, func(evidence *judge.Evidence) verdict.Verdict {
			return budget.PinnedWhole(evidence, keys, goal)
		})
	}
}
