package drain

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	volumes "github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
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
	// There may be room for some of those, which the mover tries one at a time.
	d.keep(judge.Filter(forecast.Plan.Fits, func(line fit.Group) bool { return !line.LacksOnlyRoom }))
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

// keepAll keeps the disks of some allocations whatever room there is, and gives the lines
// that hold the mover back.
func (d *drainer) keepAll(allocations []*model.Allocation, why string) (lines []fit.Group) {
	for _, a := range allocations {
		if judge.HasLocalData(a) && !d.options.Consent.Of(a).Disposable {
			line := fit.Group{Namespace: a.Namespace, JobID: a.JobID, TaskGroup: a.TaskGroup, Reasons: []string{why}}
			d.kept[line.Subject()] = line
			line.Status = fit.DoesNotFit
			lines = append(lines, line)
		}
	}
	return lines
}

// keepAfterLoss is keepAll for a drain regardless that has lost a disk: whatever cost one
// may cost the next.
func (d *drainer) keepAfterLoss(allocations []*model.Allocation) []fit.Group {
	lost := func(m drained.Move) bool { return m.Disk == volumes.DiskLost || m.Disk == volumes.DiskUnverified }
	if d.options.Mode != Regardless || !slices.ContainsFunc(d.observer.Moves, lost) {
		return nil
	}
	return d.keepAll(allocations, "Another disk of this node did not arrive")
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
		unmoved = slices.DeleteFunc(unmoved, d.isKept)
	}
	d.keepAfterLoss(unmoved)
	if moves.Has(verdict.CodeDeadlinePassed) {
		d.keepAll(unmoved, "No time is left to copy its disk")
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

// startAfresh removes a damaged record, so that a host which goes down regardless can still
// guard its data and be restored.
func (d *drainer) startAfresh(ctx context.Context) error {
	if d.options.Mode != Regardless || d.options.AttachOnly || !d.state.Damaged() {
		return nil
	}
	cause := wait.Cause(ctx, d.state.Fault)
	if err := d.state.Clear(ctx, d.session.Client); err != nil {
		// The admission tells of the record.
		return ctx.Err()
	}
	d.session.Monitor.Warn(verdict.Because(cause.Code, cause.Subject, cause.Message+", and is replaced"))
	return d.read(ctx)
}

// fromInside deals with a drain that runs in one of its node's allocations. A host that goes
// down regardless spares a system job, and otherwise needs a drain that outlives this process.
func (d *drainer) fromInside(ctx context.Context) error {
	refusal := RefuseFromInside(ctx, d.state.Node, d.allocations, d.options.DrainGoal())
	if refusal == nil || d.options.Mode != Regardless {
		return refusal
	}
	sparing := d.options.DrainGoal()
	sparing.IgnoreSystem = true
	if RefuseFromInside(ctx, d.state.Node, d.allocations, sparing) == nil {
		d.options.IgnoreSystem = true
		d.observer.Goal.IgnoreSystem = true
		d.session.Monitor.Tell(monitor.SystemJobsStay)
	} else {
		d.fallBack(wait.Cause(ctx, refusal))
	}
	return nil
}

// ledgerPatience is how long a host that goes down regardless waits for its record, from
// servers that answer for its node.
const ledgerPatience = 5 * time.Second

// withoutBrokenLedger gives the context for a drain regardless. Servers that have lost their
// keyring fail every read of a variable, in a way that looks as if it would pass.
func withoutBrokenLedger(ctx context.Context, client *cluster.Client, nodeID string) context.Context {
	for range 2 {
		reading, cancel := context.WithTimeout(ctx, ledgerPatience)
		err := hold.CheckReadable(reading, client, nodeID)
		cancel()
		if err == nil || ledger.Unavailable(err) || ledger.Unreadable(err) {
			return ctx
		}
		// This outlasts an election, after which the record gets its second chance.
		if _, err := client.Node(ctx, nodeID); err != nil {
			return ctx
		}
	}
	return cluster.WithoutVariables(ctx, "The servers do not answer for our records")
}
