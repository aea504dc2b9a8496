// Package surge starts extra instances of a service before its node is drained,
// and puts the counts back afterwards. A job's counts are changed only under its
// lease, so surges of one job take turns, and each change is recorded first.
package surge

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Surge is the raised counts of one node's drain.
type Surge struct {
	// Recheck, if set, is called after a wait for another surge, whose drain may have
	// moved work to this node and taken room away. Raise goes on only if it passes.
	Recheck func(context.Context) verdict.Verdict

	session  wait.Session
	holder   model.Holder
	patterns Patterns
	plan     fit.Goal
	node     *model.Node
	// jobs are those whose leases this process has.
	jobs []*leased
}

// leased is a job under our lease.
type leased struct {
	// job is the version that we saw or made last.
	job   *model.Job
	lease *hold.OwnLease
}

// New prepares the surge for one node's drain. It changes nothing.
func New(session wait.Session, holder model.Holder, node *model.Node, patterns Patterns, plan fit.Goal) *Surge {
	session.Monitor = session.Monitor.Aside()
	return &Surge{session: session, holder: holder, patterns: patterns, plan: plan, node: node}
}

// Originals gives the count that each raised group had before.
func (s *Surge) Originals() map[verdict.Subject]int {
	counts := map[verdict.Subject]int{}
	for _, l := range s.jobs {
		for name, count := range l.lease.Surge().Counts {
			counts[verdict.AboutGroup(l.job.Key(), name)] = count.Original
		}
	}
	return counts
}

// Groups gives the groups whose counts are raised.
func (s *Surge) Groups() map[verdict.Subject]bool {
	groups := map[verdict.Subject]bool{}
	for group := range s.Originals() {
		groups[group] = true
	}
	return groups
}

// Jobs lists the jobs whose counts are raised, or are about to be.
func (s *Surge) Jobs() []model.JobKey {
	keys := make([]model.JobKey, len(s.jobs))
	for i, l := range s.jobs {
		keys[i] = l.job.Key()
	}
	return keys
}

// find gives a job that is under our lease, or nil.
func (s *Surge) find(key model.JobKey) *leased {
	if i := slices.Index(s.Jobs(), key); i >= 0 {
		return s.jobs[i]
	}
	return nil
}

// Raise starts the extra instances, and waits until they are healthy. The
// allocations are the node's, and cordon takes its hold.
func (s *Surge) Raise(ctx context.Context, allocations []*model.Allocation, wasEligible bool, cordon func(context.Context) error) verdict.Verdict {
	// A killed run may have raised only some groups, and its deployment must end first.
	if v := s.await(ctx); v.Outcome() != verdict.Done {
		return v
	}
	chosen, v := s.choose(ctx, allocations, wasEligible)
	if v.Outcome() != verdict.Done || len(s.jobs) == 0 {
		return v
	}
	if err := cordon(ctx); err != nil {
		return wait.Failed(ctx, err)
	}
	for _, c := range chosen {
		l := s.find(c.job.Key())
		// A job cannot be scaled while its last scaling is being deployed.
		if l.job.Version != c.job.Version {
			if v := s.healthy(ctx, []*model.Job{l.job}); v.Outcome() != verdict.Done {
				return v
			}
		}
		if err := s.scaleUp(ctx, l, c); err != nil {
			return wait.Failed(ctx, err)
		}
	}
	return s.await(ctx)
}

func (s *Surge) scaleUp(ctx context.Context, l *leased, c candidate) error {
	key := l.job.Key()
	changed := verdict.Because(verdict.CodeSurgeChanged, c.subject(), fmt.Sprintf("Job %q was changed by somebody else, so nothing was drained", key))
	current, err := s.session.Client.Job(ctx, key)
	if err != nil {
		return err
	}
	if current == nil || current.CreateIndex != l.job.CreateIndex || current.Version != l.job.Version {
		return changed
	}
	count := model.SurgeCount{Original: c.group.Count, Raised: c.group.Count + c.extra}
	err = l.lease.Record(ctx, func(surge *model.Surge) {
		if len(surge.Counts) == 0 {
			surge.BaseVersion = current.Version
			surge.Counts = map[string]model.SurgeCount{}
		}
		surge.Counts[c.group.Name] = count
	})
	if errors.Is(err, hold.ErrLeaseLost) {
		return changed
	}
	if err != nil {
		return err
	}

	// The first release reads this record, and not the lease.
	surge := l.lease.Surge()
	record := model.SurgeRecord{
		NodeID: s.node.ID, WasEligible: surge.WasEligible, Original: uint64(count.Original), Raised: uint64(count.Raised),
		BaseVersion: surge.BaseVersion, OwnVersion: current.Version + 1, JobCreateIndex: current.CreateIndex,
	}
	s.session.Monitor.Tell(monitor.RaisingCount(key, c.group.Name, count.Original, count.Raised))
	message := "nomad-ext: raised for the drain of node " + s.node.Name
	if err := s.session.Client.Write().Scale(ctx, current, c.group.Name, count.Raised, message, record.Meta()); err != nil {
		return err
	}
	made, err := s.session.Client.Job(ctx, key)
	if err != nil {
		return err
	}
	if made == nil || made.Version != record.OwnVersion || !slices.Contains(budget.StillRaised(made, surge), c.group.Name) {
		return changed
	}
	l.job = made
	if made.VersionTag == nil {
		return nil
	}
	return s.untag(ctx, key, surge.BaseVersion)
}

// await waits until the versions with raised counts are healthy.
func (s *Surge) await(ctx context.Context) verdict.Verdict {
	var versions []*model.Job
	for _, l := range s.jobs {
		if len(l.lease.Surge().Counts) > 0 {
			versions = append(versions, l.job)
		}
	}
	return s.healthy(ctx, versions)
}

func (s *Surge) healthy(ctx context.Context, versions []*model.Job) verdict.Verdict {
	if len(versions) == 0 {
		return verdict.Passed()
	}
	targets := make([]rollout.JobTarget, len(versions))
	for i, version := range versions {
		targets[i] = rollout.JobTarget{Job: version, Until: judge.UntilHealthy}
	}
	// An extra instance that fails settles the matter; its deployment would
	// only say so at its progress deadline.
	session := s.session
	session.FailFast = true
	return session.Until(ctx, observe.Jobs(targets, s.plan.Drain.Goal))
}
