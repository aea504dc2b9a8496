// Package job watches versions of jobs, for job-wait and for surges.
package job

import (
	"context"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// watcher builds the snapshots of one wait.
type watcher struct {
	targets []verdict.JobTarget
	keys    []model.JobKey
	goal    verdict.Goal
	// unstopped remembers allocations, because a purge deletes them while their
	// tasks still run.
	unstopped map[string]*model.Allocation
}

// Step watches the targets, of which no two are the same job.
func Step(targets []verdict.JobTarget, goal verdict.Goal) wait.Step {
	w := &watcher{targets: targets, goal: goal, unstopped: map[string]*model.Allocation{}}
	for _, target := range targets {
		w.keys = append(w.keys, target.Job.Key())
	}
	return w.step
}

func (w *watcher) step(ctx context.Context, view *cluster.View) (v verdict.Verdict, err error) {
	for _, target := range w.targets {
		view.Learn(target.Job)
	}
	snapshot := verdict.JobSnapshot{Targets: w.targets}
	if snapshot.Jobs, err = view.Jobs(ctx, w.keys); err != nil {
		return v, err
	}
	if err = view.AddDetails(ctx, w.keys); err != nil {
		return v, err
	}
	snapshot.Vanished = w.vanished(snapshot.Jobs)
	if snapshot.Hosts, err = readHosts(ctx, view); err != nil {
		return v, err
	}
	return view.Judge(ctx, func() verdict.Verdict { return verdict.JobOutcomes(snapshot, w.goal) }, func(wants verdict.Wants) (supplied bool, err error) {
		if supplied = view.WantHosts(wants.Hosts); supplied {
			snapshot.Hosts, err = readHosts(ctx, view)
		}
		return supplied, err
	})
}

// readHosts reads the nodes that judgements asked for. A token that is good for
// one namespace does without them.
func readHosts(ctx context.Context, view *cluster.View) (map[string]*model.Node, error) {
	hosts, err := view.Hosts(ctx)
	if cluster.Is(err, cluster.Denied) {
		return nil, nil
	}
	return hosts, err
}

func (w *watcher) vanished(jobs verdict.Jobs) []*model.Allocation {
	gone := maps.Clone(w.unstopped)
	for _, job := range jobs {
		for _, a := range job.Allocations {
			delete(gone, a.ID)
			if w.unstopped[a.ID] = a; a.Stopped() {
				delete(w.unstopped, a.ID)
			}
		}
	}
	return slices.Collect(maps.Values(gone))
}
