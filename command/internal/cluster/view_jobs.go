package cluster

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// bulkAbove is the number of jobs above which one filtered list, which makes
// the server scan a whole table, is cheaper than a request for each.
const bulkAbove = 12

func (c *Client) readsInBulk(keys []model.JobKey) bool {
	return len(keys) > bulkAbove && !c.Remembers()
}

// namespaceOf gives the narrowest namespace to list some jobs in, of which there is at least one.
func namespaceOf(keys []model.JobKey) string {
	if slices.ContainsFunc(keys, func(key model.JobKey) bool { return key.Namespace != keys[0].Namespace }) {
		return AllNamespaces
	}
	return keys[0].Namespace
}

// jobFilters builds the filters for a field that holds the ID of one of some jobs.
func jobFilters(field string, keys []model.JobKey) []string {
	ids := make([]string, len(keys))
	for i, key := range keys {
		ids[i] = key.ID
	}
	slices.Sort(ids)
	return matchFilters(field, slices.Compact(ids), "$")
}

// staleOf gives those of some jobs' entries that are not fresh, and their jobs.
func staleOf[T any](entries []*entry[T]) (stale []*entry[T], keys []model.JobKey) {
	for _, e := range entries {
		if !e.state.fresh {
			stale = append(stale, e)
			keys = append(keys, e.state.topic.job)
		}
	}
	return stale, keys
}

// refreshLists reads the stale ones of several jobs' lists, in bulk if they are
// many. A job that comes back with nothing is asked for by itself, because a
// filtered list silently leaves out what the token may not read.
func refreshLists[T any](ctx context.Context, v *View, entries []*entry[[]*T],
	bulk func(namespace, filter string) query[[]*T], owner func(*T) model.JobKey) error {
	stale, keys := staleOf(entries)
	if !v.client.readsInBulk(keys) {
		return refresh(ctx, v, stale...)
	}
	lists := map[model.JobKey][]*T{}
	indexes := map[model.JobKey]uint64{}
	for _, filter := range jobFilters("JobID", keys) {
		a, err := bulk(namespaceOf(keys), filter).read(ctx, v.client)
		if err != nil {
			return err
		}
		for _, item := range a.value {
			key := owner(item)
			lists[key] = append(lists[key], item)
			indexes[key] = a.index
		}
	}
	for _, e := range stale {
		if list := lists[e.state.topic.job]; len(list) > 0 {
			e.store(answer[[]*T]{value: list, index: indexes[e.state.topic.job], asOf: indexes[e.state.topic.job]})
		}
	}
	return refresh(ctx, v, stale...)
}

// refreshDeployments is like refreshLists, but most jobs may have none. So it asks one
// namespace at a time, where a token that may not read is refused.
func refreshDeployments(ctx context.Context, v *View, entries []*entry[[]*model.Deployment]) error {
	byNamespace := map[string][]*entry[[]*model.Deployment]{}
	for _, e := range entries {
		byNamespace[e.state.topic.job.Namespace] = append(byNamespace[e.state.topic.job.Namespace], e)
	}
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		stale, keys := staleOf(byNamespace[namespace])
		if !v.client.readsInBulk(keys) {
			continue
		}
		lists := map[string][]*model.Deployment{}
		index := uint64(math.MaxUint64)
		for _, filter := range jobFilters("JobID", keys) {
			a, err := listDeployments(namespace, filter).read(ctx, v.client)
			if err != nil {
				return err
			}
			index = min(index, a.index)
			for _, deployment := range a.value {
				lists[deployment.JobID] = append(lists[deployment.JobID], deployment)
			}
		}
		for _, e := range stale {
			e.store(answer[[]*model.Deployment]{value: lists[e.state.topic.job.ID], index: index})
		}
	}
	return refresh(ctx, v, entries...)
}

// refreshJobs reads the stale ones of several jobs. Of many, it reads only those that have changed.
func refreshJobs(ctx context.Context, v *View, entries []*entry[*model.Job]) error {
	stale, keys := staleOf(entries)
	if !v.client.readsInBulk(keys) {
		return refresh(ctx, v, stale...)
	}
	specs, err := v.client.Specifications(ctx, keys)
	if err != nil {
		return err
	}
	for i, spec := range specs {
		var a answer[*model.Job]
		if spec != nil {
			a = answer[*model.Job]{value: spec.Outline, index: spec.modifyIndex()}
		}
		stale[i].store(a)
	}
	return nil
}

func (v *View) allocationsEntry(key model.JobKey) *entry[[]*stub] {
	return entryFor(v, jobAllocationsQuery(key), topic{job: key}, rankAllocations, 0)
}

// WatchJobAllocations gives the allocations of each job. The keys are distinct.
func (v *View) WatchJobAllocations(ctx context.Context, keys []model.JobKey) (map[model.JobKey][]*model.Allocation, error) {
	entries := make([]*entry[[]*stub], len(keys))
	for i, key := range keys {
		entries[i] = v.allocationsEntry(key)
	}
	start := time.Now()
	scanned := false
	err := refreshLists(ctx, v, entries, func(namespace, filter string) query[[]*stub] {
		scanned = true
		return stubsQuery(call{what: "list allocations", needs: "read-job"},
			withParams("/v1/allocations", "namespace", namespace, "filter", filter))
	}, (*stub).JobKey)
	if err != nil {
		return nil, err
	}
	if scanned {
		v.scanTook = time.Since(start)
	}
	jobs := make(map[model.JobKey][]*model.Allocation, len(keys))
	for i, key := range keys {
		if err := v.link(ctx, entries[i].value); err != nil {
			return nil, err
		}
		v.jobs[key] = true
		jobs[key] = unwrap(entries[i].value)
	}
	return jobs, nil
}

type link struct {
	next string
	asOf uint64
}

// link fills in NextAllocation where the server's lists lack it.
func (v *View) link(ctx context.Context, stubs []*stub) error {
	for i, s := range stubs {
		// A disconnected allocation is live, and may have a stand-in all the same.
		if s.Next != nil || (s.Live() && s.ClientStatus != model.ClientUnknown) {
			continue
		}
		known := v.links[s.ID]
		if known.next == "" && known.asOf < s.ModifyIndex {
			full, err := v.client.Allocation(ctx, s.ID)
			if err != nil {
				return err
			}
			known.asOf = s.ModifyIndex
			if full != nil {
				known.next = full.NextAllocation
			}
			v.links[s.ID] = known
		}
		// Other views may share the stub.
		stubs[i] = new(*s)
		stubs[i].NextAllocation = known.next
	}
	return nil
}

// allocationsVersion changes with a job's allocations, if they are in the view.
func (v *View) allocationsVersion(key model.JobKey) uint64 {
	if e, ok := v.entries[jobAllocationsQuery(key).path]; ok {
		return e.bookkeeping().version
	}
	return 0
}

func (v *View) evaluationsEntry(key model.JobKey) *entry[[]*model.Evaluation] {
	return entryFor(v, jobEvaluationsQuery(key), topic{job: key}, rankEvaluations, v.allocationsVersion(key))
}

// WatchEvaluations gives the evaluations of each job. The keys are distinct.
func (v *View) WatchEvaluations(ctx context.Context, keys []model.JobKey) (map[model.JobKey][]*model.Evaluation, error) {
	entries := make([]*entry[[]*model.Evaluation], len(keys))
	for i, key := range keys {
		entries[i] = v.evaluationsEntry(key)
	}
	err := refreshLists(ctx, v, entries, func(namespace, filter string) query[[]*model.Evaluation] {
		return evaluationsQuery(call{what: "list evaluations", needs: "read-job"},
			withParams("/v1/evaluations", "namespace", namespace, "filter", filter))
	}, (*model.Evaluation).JobKey)
	evaluations := make(map[model.JobKey][]*model.Evaluation, len(keys))
	for i, key := range keys {
		evaluations[key] = entries[i].value
	}
	return evaluations, err
}

// JobDetail is a job's current version, which is nil if it was purged, with its
// evaluations and deployments.
type JobDetail struct {
	Job         *model.Job
	Evaluations []*model.Evaluation
	Deployments []*model.Deployment
}

// WatchJobDetails gives the scheduler's side of each job. The keys are distinct.
func (v *View) WatchJobDetails(ctx context.Context, keys []model.JobKey) (map[model.JobKey]JobDetail, error) {
	evaluations, err := v.WatchEvaluations(ctx, keys)
	if err != nil {
		return nil, err
	}
	current := make([]*entry[*model.Job], len(keys))
	deployments := make([]*entry[[]*model.Deployment], len(keys))
	for i, key := range keys {
		tag := v.evaluationsEntry(key).state.version
		current[i] = entryFor(v, jobQuery(key), topic{job: key}, rankDetail, tag)
		deployments[i] = entryFor(v, jobDeploymentsQuery(key), topic{job: key}, rankDetail, tag+v.allocationsVersion(key))
	}
	if err := refreshDeployments(ctx, v, deployments); err != nil {
		return nil, err
	}
	if err := refreshJobs(ctx, v, current); err != nil {
		return nil, err
	}
	details := make(map[model.JobKey]JobDetail, len(keys))
	for i, key := range keys {
		details[key] = JobDetail{Job: current[i].value, Evaluations: evaluations[key], Deployments: deployments[i].value}
	}
	return details, nil
}
