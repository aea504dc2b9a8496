package drain

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/job"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// interruptTidyLimit is how long a signal is kept waiting while counts go back.
const interruptTidyLimit = 5 * time.Second

// surge is the raised counts of one node's drain.
type surge struct {
	wait.Session
	goal verdict.Goal
	node *model.Node
	jobs []*raised
	// cordoned is set while the node is ineligible for the surge's sake alone.
	cordoned bool
}

// raised is a job whose counts are above their own.
type raised struct {
	// job is the version that we made last.
	job     *model.Job
	records map[string]model.SurgeRecord
}

func (s *surge) keys() []model.JobKey {
	var keys []model.JobKey
	for _, r := range s.jobs {
		keys = append(keys, r.job.Key())
	}
	return keys
}

func (s *surge) has(key model.JobKey) bool { return slices.Contains(s.keys(), key) }

// raise starts the extra instances, and waits until they are healthy. It also
// takes over the counts that a killed run left raised.
func (d *drainer) raise(ctx context.Context, allocations []*model.Allocation, start bool) verdict.Verdict {
	s := d.surge
	if d.AttachOnly {
		return verdict.Passed()
	}
	// A surge begins by making its node ineligible.
	if err := s.adopt(ctx, allocations, func(key model.JobKey) bool { return !d.node.Eligible() || d.Surges(key) }); err != nil {
		return wait.Failed(ctx, err)
	}
	d.wasEligible = d.wasEligible || s.cordoned
	if !start {
		if len(d.Surge) > 0 && len(s.jobs) == 0 && d.node.Draining() {
			d.Monitor.Warn(verdict.Because(verdict.CodeSurgeSkipped, verdict.Subject{NodeID: d.node.ID}, "It is too late for -surge: the drain is under way"))
		}
		return verdict.Passed()
	}
	chosen, v, err := d.candidates(ctx, allocations)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	if v.Outcome() != verdict.Done {
		return v
	}
	if len(chosen) > 0 && d.node.Eligible() {
		s.cordoned = true
		if err := d.Client.SetEligible(ctx, d.node, false); err != nil {
			return wait.Failed(ctx, err)
		}
	}
	for _, c := range chosen {
		// A job cannot be scaled while its last scaling is being deployed.
		if s.has(c.job.Key()) {
			if v := s.await(ctx); v.Outcome() != verdict.Done {
				return v
			}
		}
		if err := s.scaleUp(ctx, c, d.wasEligible); err != nil {
			return wait.Failed(ctx, err)
		}
	}
	return s.await(ctx)
}

func (s *surge) scaleUp(ctx context.Context, c candidate, wasEligible bool) error {
	key := c.job.Key()
	if !s.has(key) {
		s.jobs = append(s.jobs, &raised{job: c.job, records: map[string]model.SurgeRecord{}})
	}
	r := s.jobs[slices.Index(s.keys(), key)]
	changed := verdict.Because(verdict.CodeSurgeChanged, c.subject(), fmt.Sprintf("Job %q was changed by somebody else, so nothing was drained", key))
	current, err := s.Client.Job(ctx, key)
	if err != nil {
		return err
	}
	if !r.is(current) {
		return changed
	}
	record := model.SurgeRecord{
		NodeID: s.node.ID, WasEligible: wasEligible, Original: uint64(c.group.Count), Raised: uint64(c.group.Count + c.extra),
		BaseVersion: c.job.Version, OwnVersion: current.Version + 1, JobCreateIndex: current.CreateIndex,
	}
	s.Monitor.Heading(fmt.Sprintf("Raising group %q of job %q from %d to %d", c.group.Name, key, record.Original, record.Raised))
	// The record is kept first, because an interrupted request may still be applied.
	r.records[c.group.Name] = record
	if err := s.Client.Scale(ctx, current, c.group.Name, record.Raised, "nomad-ext: raised for the drain of node "+s.node.Name, record.Meta()); err != nil {
		return err
	}
	if current, err = s.Client.Job(ctx, key); err != nil {
		return err
	}
	if !r.made(current) {
		return changed
	}
	r.job = current
	return nil
}

// is reports whether a job is still the version that we last saw.
func (r *raised) is(current *model.Job) bool {
	return current != nil && current.CreateIndex == r.job.CreateIndex && current.Version == r.job.Version
}

// made reports whether a job's current version is one that raising it made.
func (r *raised) made(current *model.Job) bool {
	for name, record := range r.records {
		if current != nil && current.CreateIndex == record.JobCreateIndex && current.Version == record.OwnVersion && uint64(current.Wants(name)) == record.Raised {
			return true
		}
	}
	return false
}

// stillRaised lists the groups whose counts are as we set them.
func (r *raised) stillRaised(current *model.Job) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(r.records)), func(name string) bool {
		return uint64(current.Wants(name)) != r.records[name].Raised || current.CreateIndex != r.records[name].JobCreateIndex
	})
}

// await waits until the versions that we made are healthy.
func (s *surge) await(ctx context.Context) verdict.Verdict {
	var versions []*model.Job
	for _, r := range s.jobs {
		versions = append(versions, r.job)
	}
	return s.healthy(ctx, versions)
}

func (s *surge) healthy(ctx context.Context, versions []*model.Job) verdict.Verdict {
	if len(versions) == 0 {
		return verdict.Passed()
	}
	targets := make([]verdict.JobTarget, len(versions))
	for i, version := range versions {
		targets[i] = verdict.JobTarget{Job: version, Until: verdict.UntilHealthy}
	}
	// An extra instance that fails settles the matter; its deployment would
	// only say so at its progress deadline.
	session := s.Session
	session.FailFast = true
	return session.Until(ctx, job.Step(targets, s.goal))
}

// excuse lets a raised group do without replacements that find no room, once all
// of its allocations have left: the extra instances stand in for them.
func (s *surge) excuse(v verdict.Verdict) verdict.Verdict {
	for i, part := range v.Parts {
		j := slices.Index(s.keys(), part.JobKey())
		if j < 0 || (part.Code != verdict.CodePlacementBlocked && part.Code != verdict.CodePlacementDropped) {
			continue
		}
		_, isRaised := s.jobs[j].records[part.TaskGroup]
		staying := slices.ContainsFunc(v.Parts, func(p verdict.Part) bool {
			return p.Code == verdict.CodeAllocRunning && p.JobKey() == part.JobKey() && p.TaskGroup == part.TaskGroup
		})
		if isRaised && !staying {
			v.Parts[i] = verdict.Part{State: verdict.Done}
		}
	}
	return v
}

// lower puts the counts back, and waits for the surplus to stop.
func (s *surge) lower(ctx context.Context) verdict.Verdict {
	versions, err := s.putBack(ctx)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	v := s.healthy(ctx, versions)
	if v.Outcome() != verdict.Done || len(versions) == 0 {
		return v
	}
	var surplus []*model.Allocation
	keys := make([]model.JobKey, len(versions))
	for i, version := range versions {
		keys[i] = version.Key()
		allocations, err := s.Client.JobAllocations(ctx, keys[i])
		if err != nil {
			return wait.Failed(ctx, err)
		}
		surplus = append(surplus, slices.DeleteFunc(allocations, func(a *model.Allocation) bool {
			return a.Live() || a.Stopped() || a.ClientStatus == model.ClientLost
		})...)
	}
	if len(surplus) == 0 {
		return v
	}
	goal := verdict.AllocationGoal{Goal: s.goal}
	goal.Until = verdict.UntilStopped
	return s.Until(ctx, func(ctx context.Context, view *cluster.View) (verdict.Verdict, error) {
		jobs, err := view.Jobs(ctx, keys)
		return verdict.Allocations(surplus, jobs, goal), err
	})
}

// abandon undoes the surge after a failure, without waiting for the result.
func (s *surge) abandon(ctx context.Context) verdict.Verdict {
	limit := tidyLimit
	if ctx.Err() != nil && wait.Cause(ctx, nil).Code == verdict.CodeInterrupted {
		limit = interruptTidyLimit
	}
	ctx, cancel := wait.Tidy(ctx, limit)
	defer cancel()
	if err := s.undo(ctx); err != nil {
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeSurgeLeft, verdict.Subject{NodeID: s.node.ID},
			`The surge could not be undone; run this again, or "nomad-ext node-restore"`, wait.Cause(ctx, err).Message))
	}
	return verdict.Verdict{}
}

// undo puts the counts back, and the node's eligibility if no drain followed.
func (s *surge) undo(ctx context.Context) error {
	if _, err := s.putBack(ctx); err != nil || !s.cordoned {
		return err
	}
	node, err := s.Client.Node(ctx, s.node.ID)
	if err != nil || node == nil || node.Eligible() || node.Draining() || !verdict.DrainedSince(node).IsZero() {
		return err
	}
	s.Monitor.Detail(fmt.Sprintf("Making node %s eligible again", s.goal.NodeName(node)))
	return s.Client.SetEligible(ctx, node, true)
}
