package surge

import (
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Leave stops renewing the leases, and leaves the counts raised. The next run takes
// them over as it would from a process that was killed.
func (s *Surge) Leave() {
	for _, l := range s.jobs {
		l.lease.Drop()
	}
	s.jobs = nil
}

// leaveNeeded leaves raised the jobs whose extra instances serve for an unhealthy one.
func (s *Surge) leaveNeeded(ctx context.Context) error {
	for _, l := range slices.Clone(s.jobs) {
		key := l.job.Key()
		allocations, err := s.session.Client.JobAllocations(ctx, key)
		if err != nil {
			return err
		}
		propped := budget.Propped(l.lease.Surge(), allocations)
		if len(propped) == 0 {
			continue
		}
		goal := rollout.AllocationGoal{Goal: judge.Goal{Until: judge.UntilHealthy, Names: s.session.Monitor.Names()}}
		v, err := s.session.Once(ctx, observe.Allocations(propped, goal))
		if err != nil {
			return err
		}
		sick, found := budget.StillUnhealthy(v)
		if !found {
			continue
		}
		s.session.Monitor.Warn(verdict.Because(verdict.CodeSurgeLeft, verdict.AboutGroup(key, sick.TaskGroup),
			fmt.Sprintf("Job %q keeps its raised count, since a lower one would stop a healthy instance and keep an unhealthy one", key),
			sick.Message, fmt.Sprintf(`Once that is fixed or replaced, run "nomad-ext node-restore %s"; -force lowers the count regardless.`, s.node.Name)))
		l.lease.Drop()
		s.jobs = slices.DeleteFunc(s.jobs, func(other *leased) bool { return other == l })
	}
	return nil
}
