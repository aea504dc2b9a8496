package judge_test

import (
	"slices"
	"testing"
	"time"

	. "github.com/nomad-ext/nomad-ext/command/internal/dev/judgetest"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestAGracePeriodStartsWithItsCondition(t *testing.T) {
	for _, c := range []struct {
		recording string
		ask       Question
		// before is how things stood for a long time, and now how they stand.
		before, now func(*Recording)
		lapsesTo    verdict.Code
	}{
		{"stuck", DrainUntil(judge.UntilHealthy), func(r *Recording) {
			r.Job("scan").Allocations[0].ClientStatus = model.ClientRunning
		}, nil, verdict.CodeDrainStuck},
		{"system-ignored",
			DrainUntil(judge.UntilHealthy), func(r *Recording) { r.Node("n1").Drain = true }, nil, verdict.CodeDrainNeeded},
		{"starting", EvaluationBy(byDrain, judge.UntilPlaced, 0), func(r *Recording) {
			r.Evaluation(byDrain).Status = model.EvalPending
		}, func(r *Recording) {
			eval := r.Evaluation(byDrain)
			eval.Status = model.EvalFailed
			r.Job("web").Detail.Evaluations = []*model.Evaluation{eval}
		}, verdict.CodeEvalFailed},
	} {
		judge := func(edit func(*Recording)) verdict.Verdict {
			r := LoadRecording(t, RecordedVersions[0], c.recording)
			if edit != nil {
				edit(r)
			}
			return c.ask(r)()
		}
		before := judge(c.before)
		now := judge(c.now)
		age := func(key verdict.Key) time.Duration {
			if slices.ContainsFunc(before.Parts, func(p verdict.Part) bool { return p.Key() == key }) {
				return time.Hour
			}
			return 0
		}
		if now.Ripen(age).Has(c.lapsesTo) || !AfterGrace(now).Has(c.lapsesTo) {
			t.Errorf("%s must come after its grace period, and not before", c.lapsesTo)
		}
	}
}
