package drain

import (
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// checkPinned refuses a -pinned that names no job, or would cost a disk.
func (o Options) checkPinned(ctx context.Context, client *cluster.Client, allocations []*model.Allocation) error {
	for _, a := range allocations {
		if a.Live() && o.Pinned.Covers(a.JobKey()) && judge.Migrates(a) {
			return verdict.Because(verdict.CodePinnedDisk, judge.GroupOf(a), fmt.Sprintf(
				"Group %q of job %q has a migrating disk, which would be lost while it waits; leave it out of -pinned", a.TaskGroup, a.JobKey()))
		}
	}
	return o.Pinned.Check(ctx, client, allocations)
}

// pinnedJobs lists the jobs that the node's return must wait for.
func (d *drainer) pinnedJobs() []model.JobKey {
	var keys []model.JobKey
	for _, a := range d.allocations {
		if a.JobType == model.Service && (a.Live() || d.observer.Owes(a)) && d.options.Pinned.Covers(a.JobKey()) {
			keys = append(keys, a.JobKey())
		}
	}
	return keys
}

// stopPinned stops the pinned allocations that Nomad's drainer would hold until the
// deadline, for want of replacements. Without alloc-lifecycle they are left to it.
func (d *drainer) stopPinned(ctx context.Context, v verdict.Verdict) (acted bool, err error) {
	for _, a := range d.allocations {
		i := slices.IndexFunc(v.Parts, func(p verdict.Part) bool { return p.Code == verdict.CodePinnedHeld && p.AllocID == a.ID })
		if i < 0 || d.triedToStop[a.ID] {
			continue
		}
		d.triedToStop[a.ID] = true
		err := d.session.Client.Write().StopAllocation(ctx, a)
		if cluster.Is(err, cluster.Denied) {
			d.session.Monitor.Tell(monitor.CannotMend(v.Parts[i].Reason))
			continue
		}
		if err != nil {
			return acted, err
		}
		acted = true
		d.session.Monitor.Tell(monitor.StoppingPinned(a))
	}
	return acted, nil
}
