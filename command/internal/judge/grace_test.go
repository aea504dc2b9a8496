package judge

import (
	"slices"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestAGracePeriodStartsWithItsCondition(t *testing.T) {
	for _, c := range []struct {
		recording string
		ask       question
		// before is how things stood for a long time, and now how they stand.
		before, now func(*recording)
		lapsesTo    verdict.Code
	}{
		{"stuck", drainUntil(UntilHealthy), func(r *recording) { r.job("scan").Allocations[0].ClientStatus = model.ClientRunning }, nil, verdict.CodeDrainStuck},
		{"system-ignored", drainUntil(UntilHealthy), func(r *recording) { r.node("n1").Drain = true }, nil, verdict.CodeDrainNeeded},
		{"starting", evaluationBy(byDrain, UntilPlaced, 0), func(r *recording) { r.evaluation(byDrain).Status = model.EvalPending }, func(r *recording) {
			eval := r.evaluation(byDrain)
			eval.Status = model.EvalFailed
			r.job("web").Detail.Evaluations = []*model.Evaluation{eval}
		}, verdict.CodeEvalFailed},
	} {
		judge := func(edit func(*recording)) verdict.Verdict {
			r := loadRecording(t, recordedVersions[0], c.recording)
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
		if now.Ripen(age).Has(c.lapsesTo) || !afterGrace(now).Has(c.lapsesTo) {
			t.Errorf("%s must come after its grace period, and not before", c.lapsesTo)
		}
	}
}
