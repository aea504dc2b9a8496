// Package surge starts extra instances of a service before its node is drained,
// and puts the counts back afterwards.
package surge

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// interruptTidyLimit is how long a signal is kept waiting while counts go back.
const interruptTidyLimit = 5 * time.Second

// Surge is the raised counts of one node's drain.
type Surge struct {
	session  wait.Session
	goal     judge.Goal
	patterns Patterns
	plan     judge.PlanGoal
	node     *model.Node
	jobs     []*raised
	// cordoned is set while the node is ineligible for the surge's sake alone.
	cordoned bool
}

// raised is a job whose counts are above their own.
type raised struct {
	// job is the version that we made last.
	job     *model.Job
	records map[string]model.SurgeRecord
}

// New prepares the surge for one node's drain. It changes nothing.
func New(session wait.Session, node *model.Node, patterns Patterns, plan judge.PlanGoal) *Surge {
	session.Monitor = session.Monitor.Aside()
	return &Surge{session: session, goal: plan.Drain.Goal, patterns: patterns, plan: plan, node: node}
}

// Cordoned reports whether the node is ineligible for the surge's sake alone.
func (s *Surge) Cordoned() bool { return s.cordoned }

// HandOver notes that a drain now keeps the node ineligible.
func (s *Surge) HandOver() { s.cordoned = false }

// Groups gives the groups whose counts are raised.
func (s *Surge) Groups() map[verdict.Subject]bool {
	groups := map[verdict.Subject]bool{}
	for _, r := range s.jobs {
		for name := range r.records {
			groups[verdict.AboutGroup(r.job.Key(), name)] = true
		}
	}
	return groups
}

// Jobs lists the jobs whose counts are raised.
func (s *Surge) Jobs() []model.JobKey {
	var keys []model.JobKey
	for _, r := range s.jobs {
		keys = append(keys, r.job.Key())
	}
	return keys
}

func (s *Surge) has(key model.JobKey) bool { return slices.Contains(s.Jobs(), key) }

// Raise starts the extra instances, and waits until they are healthy. It also
// takes over the counts that a killed run left raised.
func (s *Surge) Raise(ctx context.Context, allocations []*model.Allocation, start, wasEligible bool) verdict.Verdict {
	// A surge begins by making its node ineligible.
	if err := s.adopt(ctx, allocations, func(key model.JobKey) bool { return !s.node.Eligible() || s.patterns.Covers(key) }); err != nil {
		return wait.Failed(ctx, err)
	}
	wasEligible = wasEligible || s.cordoned
	if !start {
		if len(s.patterns) > 0 && len(s.jobs) == 0 && s.node.Draining() {
			s.session.Monitor.Warn(verdict.Because(verdict.CodeSurgeSkipped, verdict.Subject{NodeID: s.node.ID}, "It is too late for -surge: the drain is under way"))
		}
		return verdict.Passed()
	}
	chosen, v, err := s.candidates(ctx, allocations)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	if v.Outcome() != verdict.Done {
		return v
	}
	if len(chosen) > 0 && s.node.Eligible() {
		s.cordoned = true
		if err := s.session.Client.Write().SetEligible(ctx, s.node, false); err != nil {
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
		if err := s.scaleUp(ctx, c, wasEligible); err != nil {
			return wait.Failed(ctx, err)
		}
	}
	return s.await(ctx)
}

func (s *Surge) scaleUp(ctx context.Context, c candidate, wasEligible bool) error {
	key := c.job.Key()
	if !s.has(key) {
		s.jobs = append(s.jobs, &raised{job: c.job, records: map[string]model.SurgeRecord{}})
	}
	r := s.jobs[slices.Index(s.Jobs(), key)]
	changed := verdict.Because(verdict.CodeSurgeChanged, c.subject(), fmt.Sprintf("Job %q was changed by somebody else, so nothing was drained", key))
	current, err := s.session.Client.Job(ctx, key)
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
	s.session.Monitor.Heading(fmt.Sprintf("Raising group %q of job %q from %d to %d", c.group.Name, key, record.Original, record.Raised))
	// The record is kept first, because an interrupted request may still be applied.
	r.records[c.group.Name] = record
	if err := s.session.Client.Write().Scale(ctx, current, c.group.Name, record.Raised, "nomad-ext: raised for the drain of node "+s.node.Name, record.Meta()); err != nil {
		return err
	}
	current, err = s.session.Client.Job(ctx, key)
	if err != nil {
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
func (s *Surge) await(ctx context.Context) verdict.Verdict {
	var versions []*model.Job
	for _, r := range s.jobs {
		versions = append(versions, r.job)
	}
	return s.healthy(ctx, versions)
}

func (s *Surge) healthy(ctx context.Context, versions []*model.Job) verdict.Verdict {
	if len(versions) == 0 {
		return verdict.Passed()
	}
	targets := make([]judge.JobTarget, len(versions))
	for i, version := range versions {
		targets[i] = judge.JobTarget{Job: version, Until: judge.UntilHealthy}
	}
	// An extra instance that fails settles the matter; its deployment would
	// only say so at its progress deadline.
	session := s.session
	session.FailFast = true
	return session.Until(ctx, observe.Jobs(targets, s.goal))
}

// Lower puts the counts back, and waits for the surplus to stop.
func (s *Surge) Lower(ctx context.Context) verdict.Verdict {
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
		allocations, err := s.session.Client.JobAllocations(ctx, keys[i])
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
	goal := judge.AllocationGoal{Goal: s.goal}
	goal.Goal.Until = judge.UntilStopped
	return s.session.Until(ctx, observe.Allocations(surplus, goal))
}

// Abandon undoes the surge after a failure, without waiting for the result.
func (s *Surge) Abandon(ctx context.Context) verdict.Verdict {
	limit := wait.TidyLimit
	if ctx.Err() != nil && wait.Cause(ctx, nil).Code == verdict.CodeInterrupted {
		limit = interruptTidyLimit
	}
	ctx, cancel := wait.Tidy(ctx, limit)
	defer cancel()
	if err := s.undo(ctx); err != nil {
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeSurgeLeft, verdict.Subject{NodeID: s.node.ID},
			`The surge could not be undone; run this again, or "nomad-ext node-restore"`, wait.Cause(ctx, err).Message))
	}
	return verdict.Passed()
}

// undo puts the counts back, and the node's eligibility if no drain followed.
func (s *Surge) undo(ctx context.Context) error {
	if _, err := s.putBack(ctx); err != nil || !s.cordoned {
		return err
	}
	node, err := s.session.Client.Node(ctx, s.node.ID)
	if err != nil || node == nil || node.Eligible() || node.Draining() || !judge.DrainedSince(node).IsZero() {
		return err
	}
	s.session.Monitor.Detail(fmt.Sprintf("Making node %s eligible again", s.goal.Names.Node(node)))
	return s.session.Client.Write().SetEligible(ctx, node, true)
}
