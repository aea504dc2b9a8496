package roll

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/rebalance"
	"github.com/nomad-ext/nomad-ext/command/internal/op/replace"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Rebalance follows a roll that has finished. It names the groups whose instances have ended
// up together, or with the option parts them.
func (w *Work) Rebalance(ctx context.Context, holder model.Holder) (verdict.Verdict, []rebalance.Result) {
	v := verdict.Passed()
	if len(w.services) == 0 {
		return v, nil
	}
	if !w.options.Rebalance {
		v.Warnings = rebalance.Survey(ctx, w.session, w.services)
		return v, nil
	}
	drain := w.options.Drain
	v, results := rebalance.Run(ctx, w.session, w.services, rebalance.Options{
		Options:          replace.Options{Goal: w.healthGoal(), Consent: drain.Consent, Holder: holder, AllowUnsure: drain.AllowUnsure},
		AllowPartialView: drain.AllowPartialView,
	})
	if v.Outcome() != verdict.Done {
		v = v.Abort(verdict.Because(verdict.CodeRebalanceFailed, verdict.Subject{},
			`Every node is done, so do not repeat the roll; "nomad-ext rebalance" goes on from here`))
	}
	return v, results
}
