package surge

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Leftovers is what Adopt found.
type Leftovers struct {
	// Waited is set if a live surge was waited for, so that the node may have changed.
	Waited bool
	// Cordoned is set if a dead run's record says that it took the node out of service.
	Cordoned bool
}

// Adopt takes over what a dead run left raised for this node. A live surge belongs
// to its process, and is waited for. The jobs in question are those in the node's
// last hold, which may be nil, and the services among its allocations.
func (s *Surge) Adopt(ctx context.Context, last *model.Hold, allocations []*model.Allocation) (Leftovers, error) {
	return s.adopt(ctx, s.suspects(last, allocations, !s.node.Eligible()), hold.WaitForLive)
}

func (s *Surge) suspects(last *model.Hold, allocations []*model.Allocation, allServices bool) []model.JobKey {
	var keys []model.JobKey
	if last != nil {
		keys = slices.Clone(last.Surged)
	}
	for _, a := range allocations {
		if a.JobType == model.Service && (allServices || s.patterns.Covers(a.JobKey())) {
			keys = append(keys, a.JobKey())
		}
	}
	return judge.DistinctJobs(keys)
}

func (s *Surge) adopt(ctx context.Context, keys []model.JobKey, patience hold.Patience) (Leftovers, error) {
	var found Leftovers
	leases, err := s.readLeases(ctx, keys)
	if err != nil {
		return found, err
	}
	here := func(nodeID string) bool { return nodeID == s.node.ID }
	for _, key := range keys {
		for lease := leases[key]; lease.Open() && here(lease.Stored.Surge.NodeID); {
			var waited bool
			lease, waited, err = hold.AwaitLease(ctx, s.session, key, here, patience)
			if err != nil {
				return found, err
			}
			found.Waited = found.Waited || waited
			if !lease.Open() || !here(lease.Stored.Surge.NodeID) {
				break
			}
			won, err := s.claim(ctx, key, lease, lease.Stored.Surge.WasEligible)
			if err != nil {
				return found, err
			}
			if won {
				found.Cordoned = found.Cordoned || lease.Stored.Surge.WasEligible
				break
			}
		}
	}
	found.Cordoned = found.Cordoned && !s.node.Eligible() && owner.DrainedSince(s.node).IsZero()
	return found, nil
}

func (s *Surge) readLeases(ctx context.Context, keys []model.JobKey) (map[model.JobKey]hold.Lease, error) {
	list := make([]hold.Lease, len(keys))
	err := cluster.Each(ctx, keys, func(ctx context.Context, i int, key model.JobKey) (err error) {
		list[i], err = hold.ReadLease(ctx, s.session.Client, key)
		return err
	})
	leases := make(map[model.JobKey]hold.Lease, len(keys))
	for i, key := range keys {
		leases[key] = list[i]
	}
	return leases, err
}

// claim tries to take a job's lease after one that is released or dead, and reports
// whether there is no need to try again. What a dead holder left is put back, unless
// it is this node's surge and can simply go on.
func (s *Surge) claim(ctx context.Context, key model.JobKey, last hold.Lease, wasEligible bool) (settled bool, err error) {
	job, err := s.session.Client.Job(ctx, key)
	if err != nil || job == nil {
		return true, err
	}
	fresh := model.Surge{NodeID: s.node.ID, NodeName: s.node.Name, WasEligible: wasEligible, JobCreateIndex: job.CreateIndex}
	lease, err := hold.ClaimLease(ctx, s.session.Client, job, last, s.holder, fresh)
	if err != nil || lease == nil {
		return false, err
	}
	l := &leased{job: job, lease: lease}
	s.jobs = append(s.jobs, l)
	if !last.Open() {
		return true, nil
	}

	left := lease.Surge()
	raised := budget.StillRaised(job, left)
	if len(raised) > 0 {
		s.session.Monitor.Tell(monitor.StillRaised(key))
		changes, err := s.changes(ctx, job, left)
		if err != nil {
			return true, err
		}
		if left.NodeID == s.node.ID && !left.Undoing && !changes.Foreign {
			err = lease.Record(ctx, func(surge *model.Surge) {
				// The run may have died before it raised its last group.
				maps.DeleteFunc(surge.Counts, func(name string, _ model.SurgeCount) bool { return !slices.Contains(raised, name) })
			})
			return true, errors.Join(err, s.untag(ctx, key, left.BaseVersion))
		}
	}
	if _, err := s.putBack(ctx, l); err != nil {
		return true, err
	}
	return true, lease.Record(ctx, func(surge *model.Surge) { *surge = fresh })
}

// choose picks the groups to raise, and takes their jobs' leases. Whether another
// node's surge leaves a job fit for ours can be told only once that is over.
func (s *Surge) choose(ctx context.Context, allocations []*model.Allocation, wasEligible bool) ([]candidate, verdict.Verdict) {
	for {
		chosen, v, err := s.candidates(ctx, allocations)
		if err != nil {
			return nil, wait.Failed(ctx, err)
		}
		// A surge that began meanwhile would explain a refusal, so leases are read second.
		busy, err := s.busyJobs(ctx, allocations)
		if err != nil {
			return nil, wait.Failed(ctx, err)
		}
		v.Parts = slices.DeleteFunc(v.Parts, func(p verdict.Part) bool { return slices.Contains(busy, p.JobKey()) })
		if v.Outcome() != verdict.Done {
			return nil, v
		}

		wanted := busy
		for _, c := range chosen {
			wanted = append(wanted, c.job.Key())
		}
		disturbed, err := s.leaseAll(ctx, judge.DistinctJobs(wanted), wasEligible)
		if err == nil && len(busy) == 0 && !disturbed {
			s.session.Monitor.Warn(v.Warnings...)
			err = s.releaseUnused(ctx, chosen)
			if err == nil {
				return chosen, verdict.Passed()
			}
		}
		if err == nil && s.Recheck != nil {
			if v := s.Recheck(ctx); v.Outcome() != verdict.Done {
				return nil, v
			}
		}
		if err == nil {
			allocations, err = s.session.Client.NodeAllocations(ctx, s.node.ID)
		}
		if err != nil {
			return nil, wait.Failed(ctx, err)
		}
	}
}

// busyJobs lists the covered jobs on the node whose leases are somebody else's.
func (s *Surge) busyJobs(ctx context.Context, allocations []*model.Allocation) ([]model.JobKey, error) {
	live := slices.DeleteFunc(slices.Clone(allocations), func(a *model.Allocation) bool { return !a.Live() || s.find(a.JobKey()) != nil })
	keys := s.suspects(nil, live, false)
	leases, err := s.readLeases(ctx, keys)
	return slices.DeleteFunc(keys, func(key model.JobKey) bool { return !leases[key].Open() }), err
}

// leaseAll takes the leases that it lacks, in an order that every process shares.
// It reports whether somebody else had one, so that the job may have changed.
func (s *Surge) leaseAll(ctx context.Context, keys []model.JobKey, wasEligible bool) (disturbed bool, err error) {
	for _, key := range keys {
		for settled := s.find(key) != nil; !settled; {
			last, err := hold.ReadLease(ctx, s.session.Client, key)
			taken := last.Open()
			if err == nil && taken {
				last, err = s.awaitLease(ctx, key)
			}
			if err != nil {
				return disturbed, err
			}
			settled, err = s.claim(ctx, key, last, wasEligible)
			if err == nil && settled && taken {
				err = s.awaitDeployment(ctx, key)
			}
			if err != nil {
				return disturbed, err
			}
			disturbed = disturbed || taken || s.find(key) == nil
		}
	}
	if disturbed {
		return true, s.reread(ctx)
	}
	return false, nil
}

// awaitLease waits until a job's lease may be claimed. It first gives up the leases
// that come after it, since its owner may be waiting for those, and puts back what a
// dead run raised under them.
func (s *Surge) awaitLease(ctx context.Context, key model.JobKey) (hold.Lease, error) {
	if err := s.lower(ctx, func(l *leased) bool { return l.job.Key().Compare(key) > 0 }).Err(); err != nil {
		return hold.Lease{}, err
	}
	anyNode := func(string) bool { return true }
	for {
		last, _, err := hold.AwaitLease(ctx, s.session, key, anyNode, hold.WaitForLive)
		if err != nil || !last.Open() || last.Stored.Surge.NodeID == s.node.ID {
			return last, err
		}
		if err := s.awaitMoves(ctx, key, last); err != nil {
			return last, err
		}
		// Its node's next run may have taken it up meanwhile.
		now, err := hold.ReadLease(ctx, s.session.Client, key)
		if err != nil || (now.Stored.Term == last.Stored.Term && now.Heard.Equal(last.Heard)) {
			return now, err
		}
	}
}

// drainFollowsWithin is how soon after its surge a live process sends its drain.
const drainFollowsWithin = 5 * time.Second

// awaitMoves waits until another node's drain can do without the counts that its surge
// left raised. Nomad goes on with a drain whose process has died.
func (s *Surge) awaitMoves(ctx context.Context, key model.JobKey, last hold.Lease) error {
	left := last.Stored.Surge
	if last.Heard.IsZero() {
		// The first release shows no sign of life. It drains as soon as its extra
		// instances are healthy.
		if err := s.awaitDeployment(ctx, key); err != nil {
			return err
		}
		if err := cluster.Sleep(ctx, drainFollowsWithin); err != nil {
			return err
		}
	}
	return s.session.Until(ctx, func(ctx context.Context, o *observe.Observer) (v verdict.Verdict, err error) {
		node, err := o.View.WatchNode(ctx, left.NodeID)
		if err != nil {
			return v, err
		}
		details, err := o.View.WatchJobDetails(ctx, []model.JobKey{key})
		if err != nil {
			return v, err
		}
		allocations, err := o.View.WatchJobAllocations(ctx, []model.JobKey{key})
		return budget.SurgeUnneeded(left, node, details[key].Job, allocations[key]), err
	}).Err()
}

// reread brings up to date the jobs that we have yet to change.
func (s *Surge) reread(ctx context.Context) error {
	for _, l := range s.jobs {
		if len(l.lease.Surge().Counts) > 0 {
			continue
		}
		job, err := s.session.Client.Job(ctx, l.job.Key())
		if err != nil {
			return err
		}
		l.job = cmp.Or(job, l.job)
	}
	return nil
}

func (s *Surge) releaseUnused(ctx context.Context, chosen []candidate) error {
	err := s.release(ctx, func(l *leased) bool {
		return len(l.lease.Surge().Counts) == 0 && !slices.ContainsFunc(chosen, func(c candidate) bool { return c.job.Key() == l.job.Key() })
	})
	for _, c := range chosen {
		if l := s.find(c.job.Key()); len(l.lease.Surge().Counts) == 0 {
			// scaleUp must find the very version that was judged fit.
			l.job = c.job
		}
	}
	return err
}

// release gives up the leases that pass the test.
func (s *Surge) release(ctx context.Context, done func(*leased) bool) error {
	for _, l := range slices.Clone(s.jobs) {
		if !done(l) {
			continue
		}
		if err := l.lease.Release(ctx); err != nil {
			return err
		}
		s.jobs = slices.DeleteFunc(s.jobs, func(other *leased) bool { return other == l })
	}
	return nil
}

// awaitDeployment waits until a job can be scaled again.
func (s *Surge) awaitDeployment(ctx context.Context, key model.JobKey) error {
	return s.session.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		details, err := o.View.WatchJobDetails(ctx, []model.JobKey{key})
		return budget.Scalable(key, judge.JobDetail(details[key])), err
	}).Err()
}
