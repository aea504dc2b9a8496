package drained

import (
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// MustFinish reports whether an allocation is batch work that runs, and may not be cut off.
func (g Goal) MustFinish(a *model.Allocation) bool {
	return a.JobType.Finite() && judge.Staying(a) && !g.MayKill && !g.Consent.Of(a).Anytime
}

// BatchFinished judges whether a node that is held, or nil, has no batch work left to wait
// for. The full allocations are what still runs of that.
func (g Goal) BatchFinished(node *model.Node, allocations []*model.Allocation) verdict.Verdict {
	v := verdict.Passed()
	if node == nil || node.Eligible() || node.Unreachable() {
		// The drain's own rule says what has become of the node.
		return v
	}
	for _, a := range slices.SortedFunc(slices.Values(allocations), judge.ByAge) {
		message := g.Goal.Names.Allocation(a) + " is batch work, and is left to finish"
		part := judge.Waiting(verdict.CodeAllocRunning, verdict.AboutAllocation(a), message)
		if g.MustFinish(a) {
			part.Details = mayCutOff(a)
		}
		v.Add(part)
	}
	return v
}

func mayCutOff(a *model.Allocation) []string {
	return consent.Anytime.Advice("let the deadline cut it off", consent.Addressee(a))
}

// killed judges batch work that a drain has cut off. Work that Nomad does not run again is lost.
func (d *drainJudge) killed(a *model.Allocation) []verdict.Part {
	subject := verdict.AboutAllocation(a)
	message := d.Names.Allocation(a) + " was killed by the drain before it finished"
	if a.JobType == model.Batch && !a.DesiredTransition.MigrateDisablePlacement {
		d.Warn(verdict.CodeBatchKilled, subject, message+"; it starts again from the beginning")
		return nil
	}
	message += "; Nomad does not run it again"
	if d.acceptsLoss(a) {
		d.Warn(verdict.CodeBatchKilled, subject, message)
		return nil
	}
	return []verdict.Part{judge.Failed(verdict.CodeBatchKilled, subject, message, mayCutOff(a)...)}
}
