package observe

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Job applies a rule to the allocations of one job.
func Job(job *model.Job, goal judge.Goal, rule func(*judge.Judgement)) Step {
	return func(ctx context.Context, o *Observer) (verdict.Verdict, error) {
		o.learn(job)
		if _, err := o.Jobs(ctx, []model.JobKey{job.Key()}); err != nil {
			return verdict.Verdict{}, err
		}
		return o.Judge(ctx, func(evidence *judge.Evidence) verdict.Verdict {
			j := judge.NewJudgement(evidence, goal)
			rule(j)
			return j.Found
		})
	}
}
