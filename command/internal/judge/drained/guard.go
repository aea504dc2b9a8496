package drained

import (
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// UnderWay narrows a drain's verdict to the moves of the targets that have begun,
// for the time before Nomad's own drain is sent. Failures stay, whatever they are
// about: a drain that cannot end well should move nothing more.
func UnderWay(drain verdict.Verdict, targets []*model.Allocation) verdict.Verdict {
	groups := map[verdict.Subject]bool{}
	staying := map[string]bool{}
	for _, a := range targets {
		groups[judge.GroupOf(a)] = true
		staying[a.ID] = judge.Staying(a)
	}
	narrowed := drain
	narrowed.Parts = judge.Filter(drain.Parts, func(p verdict.Part) bool {
		return p.IsFailure() || (groups[verdict.AboutGroup(p.JobKey(), p.TaskGroup)] && !staying[p.AllocID])
	})
	narrowed.Add(judge.Done(verdict.Subject{}, ""))
	return narrowed
}

// BadReplacements gives the replacements of a drain that its verdict holds to be
// unhealthy or failed. Nomad may have rescheduled them since.
func BadReplacements(drain verdict.Verdict, nodeID string) []*model.Allocation {
	var bad []*model.Allocation
	for _, a := range drain.Traced {
		blamed := slices.ContainsFunc(drain.Parts, func(p verdict.Part) bool {
			return p.AllocID == a.ID && (p.IsFailure() || p.Code == verdict.CodeAllocUnhealthy)
		})
		listed := slices.ContainsFunc(bad, func(b *model.Allocation) bool { return b.ID == a.ID })
		if blamed && !listed && a.NodeID != nodeID && a.JobType == model.Service {
			bad = append(bad, a)
		}
	}
	return bad
}

// MarkFailedMoves gives the status "failed" to the moves whose replacements a verdict
// has given up on. The drain's own rules would wait for a reschedule.
func MarkFailedMoves(moves []Move, v verdict.Verdict) {
	for i, move := range moves {
		if slices.ContainsFunc(v.Parts, func(p verdict.Part) bool {
			return p.Code == verdict.CodeAllocFailed && p.AllocID == move.NewID
		}) {
			moves[i].Status = MoveFailed
		}
	}
}
