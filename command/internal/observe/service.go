package observe

import (
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// fewNodes is the number of nodes up to which their own lists of allocations are
// read, and not those of the system jobs, which grow with the cluster.
const fewNodes = 4

// NodeInService watches whether a node takes work and runs its system jobs.
func NodeInService(nodeID string, past fleet.NodePast, goal judge.Goal) Step {
	return func(ctx context.Context, o *Observer) (verdict.Verdict, error) {
		node, err := o.View.WatchNode(ctx, nodeID)
		if err != nil {
			return verdict.Verdict{}, err
		}
		snapshot := fleet.ServiceSnapshot{NodeID: nodeID, Node: node, Past: past}
		if node != nil {
			snapshot.Jobs, err = o.systemJobs(ctx, []*model.Node{node}, past.Ran)
			if err != nil {
				return verdict.Verdict{}, err
			}
		}
		return o.Judge(ctx, func(evidence *judge.Evidence) verdict.Verdict { return fleet.InService(evidence, snapshot, goal) })
	}
}

// systemJobs makes the system jobs this round's evidence, with their allocations on
// at least the given nodes, and names them in order. It reads evaluations before
// allocations, so that a finished evaluation is not seen without what it placed.
func (o *Observer) systemJobs(ctx context.Context, nodes []*model.Node, known []model.JobKey) ([]model.JobKey, error) {
	listed, err := o.View.WatchSystemJobs(ctx)
	if err != nil {
		return nil, err
	}
	keys := slices.Concat(listed, known)
	few := len(nodes) <= fewNodes
	if few {
		// A token may list the jobs of fewer namespaces than it can read.
		keys, err = o.withEvaluated(ctx, nodes, keys)
		if err != nil {
			return nil, err
		}
	}
	slices.SortFunc(keys, model.JobKey.Compare)
	keys = slices.Compact(keys)
	if _, err := o.View.WatchEvaluations(ctx, keys); err != nil {
		return nil, err
	}
	if few {
		return o.jobsOn(ctx, nodes, keys)
	}
	_, err = o.Jobs(ctx, keys)
	return keys, err
}

// withEvaluated adds the system jobs that changes to the nodes had evaluated.
func (o *Observer) withEvaluated(ctx context.Context, nodes []*model.Node, keys []model.JobKey) ([]model.JobKey, error) {
	for _, node := range nodes {
		evals, err := o.View.WatchNodeEvaluations(ctx, node)
		if err != nil {
			return nil, err
		}
		for _, eval := range evals {
			if eval.Type == model.System {
				keys = append(keys, eval.JobKey())
			}
		}
	}
	return keys, nil
}

// jobsOn is like Jobs with only the allocations on some nodes. It adds the system
// jobs that it finds there.
func (o *Observer) jobsOn(ctx context.Context, nodes []*model.Node, keys []model.JobKey) ([]model.JobKey, error) {
	lists := map[model.JobKey][]*model.Allocation{}
	for _, node := range nodes {
		allocations, err := o.View.WatchNodeAllocations(ctx, node)
		if err != nil {
			return nil, err
		}
		for _, a := range allocations {
			if a.JobType == model.System {
				lists[a.JobKey()] = append(lists[a.JobKey()], a)
				keys = append(keys, a.JobKey())
				o.learn(a.Job)
			}
		}
	}
	slices.SortFunc(keys, model.JobKey.Compare)
	keys = slices.Compact(keys)
	o.evidence.Jobs = make(judge.Jobs, len(keys))
	for _, key := range keys {
		job := o.job(key)
		job.Allocations = lists[key]
		job.Detail = nil
		o.evidence.Jobs[key] = job
	}
	return keys, nil
}
