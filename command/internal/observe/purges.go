package observe

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Purges looks for the tasks of purged jobs on a node.
type Purges struct {
	// began is when the node and its jobs were first read, and reported the index of its
	// last report on any allocation by then.
	began    time.Time
	reported uint64
	// running are its allocations then, whose purge the drain sees by itself.
	running []*model.Allocation

	// foreign holds the IDs of the leftovers that the servers do have.
	foreign map[string]bool
	// recent is what was found from afar, at lookedAt.
	recent   []drained.Purge
	lookedAt time.Time
}

// NewPurges takes a full node and its allocations, as they were before the drain.
func NewPurges(node *model.Node, allocations []*model.Allocation) *Purges {
	running := slices.DeleteFunc(slices.Clone(allocations), (*model.Allocation).Stopped)
	return &Purges{began: time.Now(), reported: node.LastAllocUpdateIndex, running: running, foreign: map[string]bool{}}
}

// Read gives the present evidence. listed holds the IDs of the node's allocations.
func (p *Purges) Read(
	ctx context.Context, o *Observer, node *model.Node, allocations []*model.Allocation, listed map[string]bool,
) (drained.Purges, error) {
	if host.IsNamed(node.Attributes["unique.hostname"]) {
		if agent := o.client.AgentSettings(ctx, node); agent != nil {
			if leftovers, known := host.Leftovers(node.ID, *agent, listed); known {
				leftovers, err := p.purged(ctx, o.client, leftovers)
				return drained.Purges{Sighted: true, Leftovers: leftovers}, err
			}
		}
	}
	if p.lookedAt.IsZero() {
		if err := p.lookFromAfar(ctx, o.client, node, allocations); err != nil {
			return drained.Purges{}, err
		}
	}
	recent := slices.Clone(p.recent)
	for i := range recent {
		recent[i].Age += time.Since(p.lookedAt)
	}
	return drained.Purges{Recent: recent}, nil
}

// purged leaves out the running allocations that are only hidden from the token.
func (p *Purges) purged(ctx context.Context, client *cluster.Client, leftovers []model.Leftover) ([]model.Leftover, error) {
	for _, leftover := range leftovers {
		if _, asked := p.foreign[leftover.AllocID]; asked || len(leftover.Processes) == 0 {
			continue
		}
		a, err := client.Allocation(ctx, leftover.AllocID)
		if err != nil && !cluster.Is(err, cluster.Denied) {
			return nil, err
		}
		p.foreign[leftover.AllocID] = a != nil || err != nil
	}
	return slices.DeleteFunc(leftovers, func(leftover model.Leftover) bool { return p.foreign[leftover.AllocID] }), nil
}

// lookFromAfar finds the purges whose tasks may still be stopping on the node. A client
// reports on an allocation as it stops it, purged or not, so a node that has been
// silent since a purge for longer than the job's delays had nothing of that job.
func (p *Purges) lookFromAfar(
	ctx context.Context, client *cluster.Client, node *model.Node, allocations []*model.Allocation,
) error {
	stops, err := client.RecentStops(ctx)
	if err != nil && !cluster.Is(err, cluster.Denied) {
		return err
	}
	now := node.LeaderTime(allocations).UnixNano()
	for _, stop := range stops {
		now = max(now, stop.ModifyTime)
	}
	lookedAt := time.Now()
	var recent []drained.Purge
	// The stops come newest first, so the servers have forgotten all after the first.
	forgotten := false
	for _, stop := range stops {
		age := time.Duration(now - stop.CreateTime)
		neverRan := func(job *model.Job) bool {
			return p.reported < stop.CreateIndex && age >= lookedAt.Sub(p.began)+drained.SilenceOf(job)
		}
		followed := slices.ContainsFunc(p.running, func(a *model.Allocation) bool {
			return a.JobKey() == stop.JobKey() && a.CreateIndex < stop.CreateIndex
		})
		if followed || age > drained.PurgeHorizon || (forgotten && neverRan(nil)) {
			continue
		}
		purged, err := client.TookAllocations(ctx, stop)
		if err != nil {
			return err
		}
		if !purged {
			continue
		}
		job := client.PurgedJob(ctx, stop)
		forgotten = forgotten || job == nil
		if neverRan(job) {
			continue
		}
		var agent *model.AgentSettings
		if job == nil {
			agent = client.AgentSettings(ctx, node)
		}
		if allowance := drained.AllowanceOf(job, agent); age < allowance {
			recent = append(recent, drained.Purge{Job: stop.JobKey(), Allowance: allowance, Age: age})
		}
	}
	p.recent = recent
	p.lookedAt = lookedAt
	return nil
}
