package fleet

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// SteeringHarm says how ineligible nodes have come to harm other people's work, or
// is empty. It compares two lists of the evaluations that are blocked or that
// register a system job. A pinned job is expected to block.
func SteeringHarm(before, now []*model.Evaluation, pinned func(model.JobKey) bool) string {
	for _, eval := range now {
		key := eval.JobKey()
		same := func(old *model.Evaluation) bool { return old.ID == eval.ID }
		blockedToo := func(old *model.Evaluation) bool { return old.JobKey() == key && old.Status == model.EvalBlocked }
		switch {
		case slices.ContainsFunc(before, same):
		case eval.Status != model.EvalBlocked:
			// Nomad stops an outdated system allocation on an ineligible node, and places no new one.
			return fmt.Sprintf("system job %q has changed", key)
		case !pinned(key) && !slices.ContainsFunc(before, blockedToo):
			return fmt.Sprintf("job %q finds no room", key)
		}
	}
	return ""
}
