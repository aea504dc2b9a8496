package status

import (
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// RaisedCount is a group whose count a surge has raised and not put back.
type RaisedCount struct {
	Namespace, JobID, TaskGroup string
	Original, Raised            int
	NodeID, NodeName            string
	// Live is whether the surge's process was heard from lately.
	Live bool
}

func (r *Report) readCounts(ctx context.Context, s wait.Session, keys []model.JobKey) error {
	found := make([][]RaisedCount, len(keys))
	err := cluster.Each(ctx, keys, func(ctx context.Context, i int, key model.JobKey) error {
		lease, err := hold.ReadLease(ctx, s.Client, key)
		if cluster.Is(err, cluster.Denied) {
			s.Monitor.Warn(verdict.Because(verdict.CodePartialView, verdict.AboutGroup(key, ""), err.Error()))
			return nil
		}
		if warnUnreadable(s, err) {
			return nil
		}
		if err != nil || !lease.Open() {
			return err
		}
		job, err := s.Client.Job(ctx, key)
		surge := lease.Stored.Surge
		for _, group := range budget.StillRaised(job, surge) {
			found[i] = append(found[i], RaisedCount{
				Namespace: key.Namespace, JobID: key.ID, TaskGroup: group, Original: surge.Counts[group].Original, Raised: surge.Counts[group].Raised,
				NodeID: surge.NodeID, NodeName: surge.NodeName, Live: lease.Live(s.Client.Now()),
			})
		}
		return err
	})
	r.RaisedCounts = append(r.RaisedCounts, slices.Concat(found...)...)
	return err
}
