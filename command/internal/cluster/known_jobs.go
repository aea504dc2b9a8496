package cluster

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// maxKnownJobs is how many jobs are kept before more are read, so that a roll does not
// come to hold every job of its cluster.
const maxKnownJobs = 1000

// knownJobs holds jobs that were read among many. One is used again only after a list has
// shown it to be unchanged.
type knownJobs struct {
	// unlisted is set once that list has been refused.
	unlisted atomic.Bool
	// listsOnlySome is nil until the token's right to list jobs has been tried.
	listsOnlySome atomic.Pointer[bool]

	mu    sync.Mutex
	specs map[model.JobKey]*Specification
}

func (k *knownJobs) find(keys []model.JobKey) (specs []*Specification, found []model.JobKey) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, key := range keys {
		specs = append(specs, k.specs[key])
		if k.specs[key] != nil {
			found = append(found, key)
		}
	}
	return specs, found
}

func (k *knownJobs) keep(keys []model.JobKey, specs []*Specification, areNew bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.specs == nil || (areNew && len(k.specs) > maxKnownJobs) {
		k.specs = map[model.JobKey]*Specification{}
	}
	for i, key := range keys {
		k.specs[key] = specs[i]
	}
}

// modifyIndex changes with every write to the job, and is 0 if Nomad did not tell.
func (s *Specification) modifyIndex() uint64 { return *cmp.Or(s.Whole.ModifyIndex, new(uint64)) }

// Specifications gives the current version of each job, or nil where there is none.
// Callers share them, and must not change them.
func (c *Client) Specifications(ctx context.Context, keys []model.JobKey) ([]*Specification, error) {
	specs, known := c.jobs.find(keys)
	indexes, err := c.jobIndexes(ctx, known)
	if err != nil {
		return nil, err
	}
	err = Each(ctx, keys, func(ctx context.Context, i int, key model.JobKey) (err error) {
		// A list silently leaves out what the token may not see, so only a read says that a job has gone.
		if specs[i] == nil || indexes[key] == 0 || indexes[key] != specs[i].modifyIndex() {
			specs[i], err = c.Specification(ctx, key)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if c.readsInBulk(keys) {
		c.jobs.keep(keys, specs, len(known) < len(keys))
	}
	return specs, nil
}

// jobIndexes gives the index of the last write to each of many jobs. It gives none for a
// few, or to a token that may not list them.
func (c *Client) jobIndexes(ctx context.Context, keys []model.JobKey) (map[model.JobKey]uint64, error) {
	if !c.readsInBulk(keys) || c.jobs.unlisted.Load() {
		return nil, nil
	}
	type listed struct {
		Namespace, ID string
		ModifyIndex   uint64
	}
	indexes := map[model.JobKey]uint64{}
	for _, filter := range jobFilters("ID", keys) {
		list, err := query[[]listed]{
			call: call{what: "list jobs", needs: "list-jobs"},
			path: withParams("/v1/jobs", "namespace", namespaceOf(keys), "filter", filter),
		}.get(ctx, c)
		if Is(err, Denied, Refused) {
			c.jobs.unlisted.Store(true)
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		for _, job := range list {
			indexes[model.JobKey{Namespace: job.Namespace, ID: job.ID}] = job.ModifyIndex
		}
	}
	return indexes, nil
}
