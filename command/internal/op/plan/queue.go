package plan

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// readQueue reads the work that is queued for room, if a pinned group would wait for its node.
func (p *planner) readQueue(ctx context.Context) error {
	nodeIDs := fit.Awaited(p.judged(), p.request.Goal)
	if len(nodeIDs) == 0 {
		return nil
	}
	queued, err := queuedGroups(ctx, p.client)
	if err != nil || len(queued) == 0 {
		return err
	}
	p.snapshot.Queue = fit.Queue{Groups: queued, Homes: map[string]fit.Home{}}
	for _, id := range nodeIDs {
		var home fit.Home
		home.Node, err = p.client.Node(ctx, id)
		if err != nil {
			return err
		}
		home.Allocations, err = p.client.NodeAllocations(ctx, id)
		if err != nil {
			return err
		}
		if home.Node != nil {
			p.snapshot.Queue.Homes[id] = home
		}
	}
	return nil
}

// queuedGroups reads one job for all the children of a parent, of which thousands
// may be queued.
func queuedGroups(ctx context.Context, client *cluster.Client) ([]fit.Queued, error) {
	blocked, err := client.BlockedEvaluations(ctx)
	if err != nil {
		return nil, err
	}
	families := map[model.JobKey][]*model.Evaluation{}
	for _, eval := range blocked {
		parent, _, _ := strings.Cut(eval.JobID, "/dispatch-")
		parent, _, _ = strings.Cut(parent, "/periodic-")
		key := model.JobKey{Namespace: eval.Namespace, ID: parent}
		families[key] = append(families[key], eval)
	}
	keys := slices.SortedFunc(maps.Keys(families), model.JobKey.Compare)
	found := make([][]fit.Queued, len(keys))
	err = cluster.Each(ctx, keys, func(ctx context.Context, i int, key model.JobKey) error {
		job, err := client.Job(ctx, families[key][0].JobKey())
		found[i] = queuedOf(job, families[key])
		return err
	})
	return slices.Concat(found...), err
}

// queuedOf counts what some blocked evaluations of a job, or of its likes, would place.
func queuedOf(job *model.Job, blocked []*model.Evaluation) (groups []fit.Queued) {
	if job == nil {
		return nil
	}
	for _, group := range job.TaskGroups {
		queued := fit.Queued{Job: job, Group: group}
		for _, eval := range blocked {
			if failure := eval.FailedTGAllocs[group.Name]; failure != nil {
				queued.Failure = failure
				queued.Count += min(failure.CoalescedFailures+1, job.Wants(group.Name))
			} else if len(eval.FailedTGAllocs) == 0 {
				queued.Count += job.Wants(group.Name)
			}
		}
		if queued.Count > 0 {
			groups = append(groups, queued)
		}
	}
	return groups
}
