package drain

import (
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/plan"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// admitRegardless refuses nothing. It finds the data that must stay, or else, without what
// it takes to move services ourselves, leaves all to Nomad's drain.
func (d *drainer) admitRegardless(ctx context.Context, lacks []verdict.Reason) verdict.Verdict {
	if d.state.Fault == nil && d.state.Damage != nil {
		// What an earlier release left is no part of the ledger.
		d.session.Monitor.Warn(lacks[0])
		lacks = lacks[1:]
	}
	if len(lacks) > 0 {
		d.fallBack(lacks...)
	}
	if !d.needsDrain() || d.unguarded {
		return verdict.Passed()
	}

	d.options.Preflight = fit.PreflightAuto
	forecast, err := d.foresee(ctx)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	if fault := forecast.Plan.Fault; fault != nil && fault.Code == verdict.CodeDenied {
		d.fallBack(*fault)
		return verdict.Passed()
	}
	d.session.Monitor.Warn(fit.Risks(forecast.Plan.Verdict)...)
	d.kept = map[verdict.Subject]fit.Group{}
	d.keep(forecast.Plan.Fits)
	return verdict.Passed()
}

// fallBack leaves the node to Nomad's drain, and says what that cannot protect.
func (d *drainer) fallBack(lacks ...verdict.Reason) {
	d.unguarded = true
	var details []string
	for _, lack := range lacks {
		details = append(details, lack.Message)
		details = append(details, lack.Details...)
	}
	details = append(details, "It goes on after an unhealthy replacement, and stops what has nowhere to go.")
	for _, a := range d.allocations {
		if judge.Staying(a) && judge.HasLocalData(a) && !d.options.Consent.Of(a).Disposable {
			details = append(details, d.options.Goal.Names.Allocation(a)+" loses its disk unless that is copied now.")
		}
	}
	d.session.Monitor.Warn(verdict.Because(verdict.CodeGuardOff, d.subject(), "Leaving the node to Nomad's own drain", details...))
}

// keep notes the groups of a plan whose data would not survive a move.
func (d *drainer) keep(lines []fit.Group) {
	for _, line := range lines {
		if line.KeepsData {
			d.kept[line.Subject()] = line
		}
	}
}

func (d *drainer) isKept(a *model.Allocation) bool {
	_, kept := d.kept[judge.GroupOf(a)]
	return kept && judge.Staying(a)
}

// leaveData decides, once the guard has done what it could, whether Nomad's drain may have
// the rest. It may not while that would cost data which survives a quick reboot.
func (d *drainer) leaveData(ctx context.Context, moves verdict.Verdict) verdict.Verdict {
	allocations, err := d.session.Client.NodeAllocations(ctx, d.state.Node.ID)
	if err != nil {
		return moves.Join(wait.Failed(ctx, err))
	}
	unmoved := judge.Filter(allocations, func(a *model.Allocation) bool {
		return judge.Staying(a) && judge.HasLocalData(a) && !d.isKept(a) && !d.options.Consent.Of(a).Disposable
	})
	if len(unmoved) > 0 {
		// The moves before them may have taken their room. With no answer, nothing fits.
		request := d.options.Preview([]*model.Node{d.state.Node}, unmoved)
		request.RoomOnly = true
		_, lines, _ := plan.Run(ctx, d.session.Client, request)
		d.keep(lines)
	}
	if !slices.ContainsFunc(allocations, d.isKept) {
		return verdict.Passed()
	}

	v := moves
	for _, a := range judge.Filter(allocations, judge.Staying) {
		name := d.options.Goal.Names.Allocation(a)
		line := d.kept[judge.GroupOf(a)]
		part := judge.Failed(verdict.CodeDiskKept, verdict.AboutAllocation(a),
			name+" is left running, since its data survives a quick reboot and would not survive a move", line.Reasons...)
		switch {
		case !d.isKept(a) && a.JobType == model.System:
			continue
		case !d.isKept(a):
			part = judge.Failed(verdict.CodeAllocRunning, part.Subject, name+" has not moved, and is left running")
		case line.Status == fit.DoesNotFit:
			part.State = verdict.Unplaced
		}
		v.Add(part)
	}
	return v
}
