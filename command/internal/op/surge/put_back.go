package surge

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// changes compares a job's current version with the one before its surge.
func (s *Surge) changes(ctx context.Context, current *model.Job, surge model.Surge) (budget.SurgeChanges, error) {
	versions, err := s.session.Client.RawJobVersions(ctx, current.Key())
	if err != nil {
		return budget.SurgeChanges{}, err
	}
	byNumber := map[string]cluster.RawObject{}
	for _, version := range versions {
		byNumber[string(version["Version"])] = budget.WithoutScalingIndexes(version)
	}
	base := byNumber[fmt.Sprint(surge.BaseVersion)]
	changes := budget.CompareSurged(base, byNumber[fmt.Sprint(current.Version)], surge, json.RawMessage(reschedulePolicy))
	if changes.Foreign || len(budget.StillRaised(current, surge)) == 0 || current.Version <= surge.BaseVersion+1 {
		return changes, nil
	}
	history, err := s.session.Client.JobVersions(ctx, current.Key())
	if err != nil {
		return changes, err
	}
	deployments, err := s.session.Client.Deployments(ctx, current.Key())
	changes.Foreign = budget.RaisedAnew(current, history, deployments, surge)
	return changes, err
}

// putBackAttempts bounds the races that are lost to other writers, of which Nomad's
// auto_revert is one.
const putBackAttempts = 3

// putBack makes a job what it was before its surge, unless somebody else has
// changed it. It gives the version that it made, if any. It can be repeated.
func (s *Surge) putBack(ctx context.Context, l *leased) (version *model.Job, err error) {
	for range putBackAttempts {
		version, err = s.tryPutBack(ctx, l)
		if !cluster.Is(err, cluster.Conflict) {
			break
		}
	}
	return version, err
}

// tryPutBack fails with Conflict if the job changes under it.
func (s *Surge) tryPutBack(ctx context.Context, l *leased) (*model.Job, error) {
	key := l.job.Key()
	surge := l.lease.Surge()
	if len(surge.Counts) == 0 {
		return nil, nil
	}
	current, err := s.session.Client.Job(ctx, key)
	if err != nil || current == nil || current.CreateIndex != surge.JobCreateIndex {
		return nil, err
	}
	changes, err := s.changes(ctx, current, surge)
	if err != nil {
		return nil, err
	}
	undone := len(budget.StillRaised(current, surge)) == 0 && !changes.Policy
	if current.Stop || changes.Foreign || undone {
		if current.Stop || !undone || (changes.Foreign && !surge.Undoing) {
			s.leave(current, surge)
		}
		if changes.Policy {
			s.session.Monitor.Warn(verdict.Because(verdict.CodeSurgeChanged, verdict.AboutGroup(key, ""),
				fmt.Sprintf("Job %q keeps the reschedule policy of its failed surge; submit it again to restore its own", key)))
		}
		return nil, s.untag(ctx, key, surge.BaseVersion)
	}

	err = l.lease.Record(ctx, func(surge *model.Surge) { surge.Undoing = true })
	if errors.Is(err, hold.ErrLeaseLost) {
		return nil, nil
	}
	if err == nil {
		s.session.Monitor.Tell(monitor.PuttingBack(key))
		err = s.restoreVersion(ctx, current, surge, changes.Policy)
	}
	if err != nil {
		return nil, err
	}
	current, err = s.session.Client.Job(ctx, key)
	if err != nil || current == nil || current.Stop {
		return nil, err
	}
	if len(budget.StillRaised(current, surge)) > 0 {
		s.leave(current, surge)
	}
	return current, s.untag(ctx, key, surge.BaseVersion)
}

// leave warns of a job that somebody else has changed.
func (s *Surge) leave(current *model.Job, surge model.Surge) {
	key := current.Key()
	raised := budget.StillRaised(current, surge)
	for _, name := range raised {
		s.session.Monitor.Warn(verdict.Because(verdict.CodeSurgeChanged, verdict.AboutGroup(key, name), fmt.Sprintf(
			"Job %q was changed by somebody else after its surge, so group %q keeps its count of %d; it was %d",
			key, name, surge.Counts[name].Raised, surge.Counts[name].Original)))
	}
	if len(raised) == 0 {
		s.session.Monitor.Warn(verdict.Because(verdict.CodeSurgeChanged, verdict.AboutGroup(key, ""),
			fmt.Sprintf("Job %q was changed by somebody else during its surge, and is left as it is", key)))
	}
}

// restoreVersion goes back to the version before the surge. That is one write for
// all groups, works during a deployment, and is checked against the current version
// on every release of Nomad, none of which holds for scaling. But unlike scaling, it
// needs the right to mount the job's volumes.
func (s *Surge) restoreVersion(ctx context.Context, current *model.Job, surge model.Surge, hasPolicy bool) error {
	current, err := s.replaceFailed(ctx, current, budget.StillRaised(current, surge), hasPolicy)
	if cluster.Is(err, cluster.Denied) {
		return verdict.Because(verdict.CodeSurgeLeft, verdict.AboutGroup(current.Key(), ""), fmt.Sprintf(
			"Job %q keeps its raised count for now: an extra instance has failed, and lowering the count would stop a healthy one", current.Key()),
			"Replacing the failed one needs a token that may submit this job, with its volumes")
	}
	if err != nil {
		return err
	}
	err = s.revert(ctx, current, surge)
	if cluster.Is(err, cluster.Denied, cluster.Refused) && !hasPolicy {
		return s.scaleBack(ctx, current.Key(), surge)
	}
	return err
}

// revert registers the old version anew where a revert will not do: scaling on
// Nomad 1.3 also changes the count in the version that it starts from, and old
// servers want a Vault or Consul token to revert.
func (s *Surge) revert(ctx context.Context, current *model.Job, surge model.Surge) error {
	versions, err := s.session.Client.JobVersions(ctx, current.Key())
	if err != nil {
		return err
	}
	counts := map[string]json.RawMessage{}
	intact := true
	for name, count := range surge.Counts {
		counts[name] = strconv.AppendInt(nil, int64(count.Original), 10)
		intact = intact && slices.ContainsFunc(versions, func(job *model.Job) bool {
			return job.Version == surge.BaseVersion && job.Wants(name) == count.Original
		})
	}
	if intact {
		if err := s.session.Client.Write().Revert(ctx, current, surge.BaseVersion); !cluster.Is(err, cluster.Refused) {
			return err
		}
	}
	return s.session.Client.Write().Amend(ctx, current, surge.BaseVersion, "Count", counts)
}

// scaleBack lowers the groups one by one. Nomad refuses that during a deployment,
// so one of the raised version is failed, and one of a lowered version waited for.
func (s *Surge) scaleBack(ctx context.Context, key model.JobKey, surge model.Surge) error {
	for {
		job, err := s.session.Client.Job(ctx, key)
		raised := budget.StillRaised(job, surge)
		if err != nil || len(raised) == 0 {
			return err
		}
		deployments, err := s.session.Client.Deployments(ctx, key)
		if err != nil {
			return err
		}
		detail := judge.JobDetail{Job: job, Deployments: deployments}
		switch {
		case detail.ActiveDeployment() == nil:
			message := "nomad-ext: put back after the drain of node " + surge.NodeName
			err = s.session.Client.Write().Scale(ctx, job, raised[0], surge.Counts[raised[0]].Original, message, nil)
		case len(raised) == len(surge.Counts):
			err = s.session.Client.Write().FailDeployment(ctx, detail.ActiveDeployment())
		default:
			err = s.awaitDeployment(ctx, key)
		}
		if err != nil && !cluster.Says(err, "active deployment") {
			return err
		}
	}
}

// keepPutBack keeps auto_revert from raising a job's counts again. The raised
// versions count as stable, so Nomad would go back to one of them if the deployment of
// the version that was put back failed, as it does over an unhealthy replacement.
func (s *Surge) keepPutBack(ctx context.Context, l *leased) error {
	key := l.job.Key()
	surge := l.lease.Surge()
	if !surge.Undoing {
		return nil
	}
	deployments, err := s.session.Client.Deployments(ctx, key)
	if err != nil || !slices.ContainsFunc(deployments, (*model.Deployment).Reverts) {
		return err
	}
	versions, err := s.session.Client.JobVersions(ctx, key)
	wasStable := slices.ContainsFunc(versions, func(job *model.Job) bool { return job.Version == surge.BaseVersion && job.Stable })
	if err != nil || !wasStable {
		return err
	}
	current, err := s.session.Client.Job(ctx, key)
	if err != nil || current == nil || current.Stable || current.CreateIndex != surge.JobCreateIndex || len(budget.StillRaised(current, surge)) > 0 {
		return err
	}
	changes, err := s.changes(ctx, current, surge)
	if err != nil || changes.Foreign {
		return err
	}
	return s.session.Client.Write().MarkStable(ctx, current)
}

// untag removes the copies that scaling makes of a version's tag (1.9 and later).
func (s *Surge) untag(ctx context.Context, key model.JobKey, base uint64) error {
	versions, err := s.session.Client.JobVersions(ctx, key)
	i := slices.IndexFunc(versions, func(job *model.Job) bool { return job.Version == base && job.VersionTag != nil })
	if err != nil || i < 0 {
		return err
	}
	tag := versions[i].VersionTag.Name
	slices.SortFunc(versions, func(a, b *model.Job) int { return cmp.Compare(b.Version, a.Version) })
	for _, job := range versions {
		if job.Version > base && job.VersionTag != nil && job.VersionTag.Name == tag {
			if err := s.session.Client.Write().Untag(ctx, job); err != nil {
				return err
			}
		}
	}
	return nil
}
