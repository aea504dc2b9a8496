package cluster

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const (
	// bulkAbove is the number of jobs above which one filtered list, which makes
	// the server scan a whole table, is cheaper than a request for each.
	bulkAbove = 12
	// maxFilterBytes keeps a URL below the 8 kB that proxies commonly allow.
	maxFilterBytes = 7000
)

// matchFilters builds filters that match any of the values at the start of a
// field. One pattern serves for many: a chain of "or" takes quadratic time.
func matchFilters(field string, values []string, end string) []string {
	var filters, batch []string
	size := 0
	flush := func() {
		if len(batch) > 0 {
			filters = append(filters, fmt.Sprintf("%s matches `^(%s)%s`", field, strings.Join(batch, "|"), end))
		}
		batch, size = nil, 0
	}
	for _, value := range values {
		pattern := literal(value)
		cost := len(url.QueryEscape(pattern + "|"))
		if size+cost > maxFilterBytes {
			flush()
		}
		batch, size = append(batch, pattern), size+cost
	}
	flush()
	return filters
}

// literal escapes a value for both a regular expression and a filter.
func literal(value string) string {
	var pattern strings.Builder
	for _, r := range value {
		if r == '-' || r == '_' || r == '/' || ('0' <= r && r <= '9') || ('a' <= r && r <= 'z') || ('A' <= r && r <= 'Z') {
			pattern.WriteRune(r)
		} else {
			fmt.Fprintf(&pattern, `\x{%x}`, r)
		}
	}
	return pattern.String()
}

// refreshLists reads the stale ones of several jobs' lists, in bulk if they are
// many. A job that comes back with nothing is asked for by itself, because a
// filtered list silently leaves out what the token may not read.
func refreshLists[T any](ctx context.Context, v *View, entries []*entry[[]*T], bulk func(namespace, filter string) query[[]*T], owner func(*T) model.JobKey) error {
	stale := slices.DeleteFunc(slices.Clone(entries), func(e *entry[[]*T]) bool { return e.fresh })
	if len(stale) <= bulkAbove {
		return refresh(ctx, v, stale...)
	}
	namespace := stale[0].topic.job.Namespace
	var ids []string
	for _, e := range stale {
		ids = append(ids, e.topic.job.ID)
		if e.topic.job.Namespace != namespace {
			namespace = AllNamespaces
		}
	}
	slices.Sort(ids)
	lists, indexes := map[model.JobKey][]*T{}, map[model.JobKey]uint64{}
	for _, filter := range matchFilters("JobID", slices.Compact(ids), "$") {
		a, err := bulk(namespace, filter).read(ctx, v.Client)
		if err != nil {
			return err
		}
		for _, item := range a.value {
			key := owner(item)
			lists[key], indexes[key] = append(lists[key], item), a.index
		}
	}
	for _, e := range stale {
		if list := lists[e.topic.job]; len(list) > 0 {
			e.store(answer[[]*T]{value: list, index: indexes[e.topic.job]})
		}
	}
	return refresh(ctx, v, stale...)
}

func (v *View) allocationsEntry(key model.JobKey) *entry[[]*stub] {
	return entryFor(v, jobAllocationsQuery(key), topic{job: key}, rankAllocations, 0)
}

// Jobs gives the allocations of each job, without detail. The keys are distinct.
func (v *View) Jobs(ctx context.Context, keys []model.JobKey) (verdict.Jobs, error) {
	entries := make([]*entry[[]*stub], len(keys))
	for i, key := range keys {
		entries[i] = v.allocationsEntry(key)
	}
	err := refreshLists(ctx, v, entries, func(namespace, filter string) query[[]*stub] {
		return stubsQuery(call{what: "list allocations", needs: "read-job"}, withParams("/v1/allocations", "namespace", namespace, "filter", filter))
	}, (*stub).JobKey)
	if err != nil {
		return nil, err
	}
	jobs := make(verdict.Jobs, len(keys))
	for i, key := range keys {
		if err := v.link(ctx, entries[i].value); err != nil {
			return nil, err
		}
		job := v.job(key)
		job.Allocations, job.Detail = unwrap(entries[i].value), nil
		jobs[key] = job
	}
	return jobs, nil
}

func (v *View) job(key model.JobKey) *verdict.JobState {
	if v.jobs[key] == nil {
		v.jobs[key] = &verdict.JobState{Key: key, Specs: map[uint64]*model.Job{}, DeploymentOf: map[verdict.Revision]string{}}
	}
	return v.jobs[key]
}

// Learn keeps a job version that came with something else.
func (v *View) Learn(job *model.Job) { v.job(job.Key()).Specs[job.Version] = job }

type link struct {
	next string
	asOf uint64
}

// link fills in NextAllocation where the server's lists lack it.
func (v *View) link(ctx context.Context, stubs []*stub) error {
	for _, s := range stubs {
		if s.Next != nil || s.Live() {
			continue
		}
		known := v.links[s.ID]
		if known.next == "" && known.asOf < s.ModifyIndex {
			full, err := v.Allocation(ctx, s.ID)
			if err != nil {
				return err
			}
			if known.asOf = s.ModifyIndex; full != nil {
				known.next = full.NextAllocation
			}
			v.links[s.ID] = known
		}
		s.NextAllocation = known.next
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

// Evaluations gives the evaluations of each job. The keys are distinct.
func (v *View) Evaluations(ctx context.Context, keys []model.JobKey) (map[model.JobKey][]*model.Evaluation, error) {
	entries := make([]*entry[[]*model.Evaluation], len(keys))
	for i, key := range keys {
		entries[i] = v.evaluationsEntry(key)
	}
	err := refreshLists(ctx, v, entries, func(namespace, filter string) query[[]*model.Evaluation] {
		return evaluationsQuery(call{what: "list evaluations", needs: "read-job"}, withParams("/v1/evaluations", "namespace", namespace, "filter", filter))
	}, (*model.Evaluation).JobKey)
	evaluations := make(map[model.JobKey][]*model.Evaluation, len(keys))
	for i, key := range keys {
		evaluations[key] = entries[i].value
	}
	return evaluations, err
}

// AddDetails fills in the Detail of jobs that Jobs gave.
func (v *View) AddDetails(ctx context.Context, keys []model.JobKey) error {
	evaluations, err := v.Evaluations(ctx, keys)
	if err != nil {
		return err
	}
	current := make([]*entry[*model.Job], len(keys))
	deployments := make([]*entry[[]*model.Deployment], len(keys))
	for i, key := range keys {
		tag := v.evaluationsEntry(key).version
		current[i] = entryFor(v, jobQuery(key), topic{job: key}, rankDetail, tag)
		deployments[i] = entryFor(v, jobDeploymentsQuery(key), topic{job: key}, rankDetail, tag+v.allocationsVersion(key))
	}
	if err := refresh(ctx, v, deployments...); err != nil {
		return err
	}
	if err := refresh(ctx, v, current...); err != nil {
		return err
	}
	for i, key := range keys {
		v.job(key).Detail = &verdict.JobDetail{Job: current[i].value, Evaluations: evaluations[key], Deployments: deployments[i].value}
		if current[i].value != nil {
			v.Learn(current[i].value)
		}
	}
	return nil
}

// Judge calls judge, and again each time that it asked for evidence which could
// be had. more supplies what the view cannot, and may be nil.
func (v *View) Judge(ctx context.Context, judge func() verdict.Verdict, more func(verdict.Wants) (bool, error)) (verdict.Verdict, error) {
	for {
		result := judge()
		supplied, err := v.supply(ctx, result.Wants)
		if err == nil && !supplied && more != nil {
			supplied, err = more(result.Wants)
		}
		if err != nil || !supplied {
			return result, err
		}
	}
}

func (v *View) supply(ctx context.Context, wants verdict.Wants) (supplied bool, err error) {
	if len(wants.Details) > 0 {
		keys := slices.SortedFunc(slices.Values(wants.Details), model.JobKey.Compare)
		return true, v.AddDetails(ctx, slices.Compact(keys))
	}
	learn := func(a *model.Allocation, known func(*verdict.JobState) bool) error {
		job := v.job(a.JobKey())
		if known(job) {
			return nil
		}
		full, err := v.Allocation(ctx, a.ID)
		if full != nil {
			v.Learn(full.Job)
			job.DeploymentOf[verdict.RevisionOf(full)] = full.DeploymentID
		}
		supplied = supplied || known(job)
		return err
	}
	for _, a := range wants.Specs {
		if err := learn(a, func(job *verdict.JobState) bool { return job.Specs[a.JobVersion].Group(a.TaskGroup) != nil }); err != nil {
			return false, err
		}
	}
	for _, a := range wants.Deployments {
		err := learn(a, func(job *verdict.JobState) bool {
			_, known := job.DeploymentOf[verdict.RevisionOf(a)]
			return known
		})
		if err != nil {
			return false, err
		}
	}
	return supplied, nil
}
