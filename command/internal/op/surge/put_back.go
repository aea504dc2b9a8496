package surge

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// pace says whether a put-back may wait for a job's deployment to end.
type pace uint8

const (
	patiently pace = iota
	atOnce
)

// mostRaces bounds the races that are lost to other writers, of which Nomad's auto_revert is one.
const mostRaces = 3

// review reads a job, and drops from its raise the groups that are no longer ours to put
// back: those whose counts have changed, and all of a job that somebody has submitted anew.
// Somebody's scaling of another group is no change to ours.
func (s *Surge) review(ctx context.Context, l *leased) (*cluster.WholeJob, error) {
	raise := l.raise()
	job, err := s.session.Client.WholeJob(ctx, l.key)
	if err != nil {
		return nil, err
	}
	var ours []string
	if job != nil && job.Outline.CreateIndex == raise.JobCreated {
		events, err := s.session.Client.ScalingEvents(ctx, l.key)
		if err != nil {
			return nil, err
		}
		resubmitted := raise.Digest != "" && raise.Digest != job.Digest()
		ours = judge.Filter(raise.StillRaised(job.Outline), func(group string) bool {
			return !resubmitted && scaledByUs(events, group)
		})
		s.warnChanged(job.Outline, raise, ours)
		if err := s.untag(l.place.Guard(ctx), job.Outline); err != nil {
			return nil, err
		}
	}
	if len(ours) == len(raise.Counts) {
		return job, nil
	}
	return job, l.note(ctx, func(raise *model.Raise) {
		maps.DeleteFunc(raise.Counts, func(group string, _ model.SurgeCount) bool { return !slices.Contains(ours, group) })
		maps.DeleteFunc(raise.Policies, func(group string, _ json.RawMessage) bool { return !slices.Contains(ours, group) })
	})
}

// scaledByUs reports whether nobody else has set a group's count since we did. A group
// keeps twenty events, so ours may have gone.
func scaledByUs(events []model.ScalingEvent, group string) bool {
	for _, event := range slices.Backward(events) {
		if event.Group == group && event.Count != nil {
			return event.Meta[scaledFor] != "" || event.Meta[model.KeyVersion] != ""
		}
	}
	return true
}

// warnChanged tells of the raised groups that are left as somebody else has made them.
func (s *Surge) warnChanged(job *model.Job, raise model.Raise, ours []string) {
	for _, group := range slices.Sorted(maps.Keys(raise.Counts)) {
		count := raise.Counts[group]
		if slices.Contains(ours, group) || job.Wants(group) == count.Original {
			continue
		}
		s.session.Monitor.Warn(verdict.Because(verdict.CodeSurgeChanged, verdict.AboutGroup(job.Key(), group), fmt.Sprintf(
			"Job %q was changed by somebody else during its surge, so group %q keeps its count of %d; it was %d",
			job.Key(), group, job.Wants(group), count.Original)))
	}
}

// putBack lowers a job's raised counts, unless the budget forbids it or somebody else has
// changed them. It can be repeated. A count that must stay has the code CodeSurgeLeft.
func (s *Surge) putBack(ctx context.Context, l *leased, pace pace) verdict.Verdict {
	if len(l.raise().Counts) == 0 {
		return verdict.Passed()
	}
	ctx = l.place.Guard(ctx)
	stable := l.raise().Stable
	for races, told := 0, false; ; told = true {
		job, err := s.review(ctx, l)
		if err == nil && len(l.raise().Counts) == 0 {
			if told && stable && pace == atOnce {
				err = s.keepPutBack(ctx, job)
			}
			return wait.FailedIf(ctx, err)
		}
		if err == nil {
			err = s.askBudget(ctx, l, pace).Err()
		}
		if err == nil && !told {
			s.session.Monitor.Tell(monitor.PuttingBack(l.key))
		}
		if err == nil {
			err = s.lowerOnce(ctx, l, job, pace)
		}
		if races < mostRaces && (cluster.Is(err, cluster.Conflict) || cluster.Says(err, "active deployment")) {
			races++
		} else if err != nil {
			return verdict.Of(verdict.Failed, wait.Cause(ctx, err))
		}
	}
}

// lowerOnce makes one step towards a job's own counts. Scaling is safest, but takes one
// group at a time, and Nomad refuses it during a deployment.
func (s *Surge) lowerOnce(ctx context.Context, l *leased, job *cluster.WholeJob, pace pace) error {
	client := s.session.Client
	raise := l.raise()
	failed, err := s.hasFailed(ctx, raise)
	if err != nil {
		return err
	}
	if failed || len(raise.Policies) > 0 {
		return s.lowerOverFailed(ctx, l, job)
	}
	deployments, err := client.Deployments(ctx, l.key)
	if err != nil {
		return err
	}
	deployment := (&judge.JobDetail{Job: job.Outline, Deployments: deployments}).ActiveDeployment()
	if deployment == nil {
		group := raise.StillRaised(job.Outline)[0]
		_, err := s.scale(ctx, job.Outline, group, raise.Counts[group].Original, "put back after")
		return err
	}
	if pace == patiently {
		return s.awaitScalable(ctx, l.key).Err()
	}
	err = s.amend(ctx, l, job, original(raise))
	if !errors.Is(err, errCannotAmend) {
		return err
	}
	if deployment.Reverts() && !raise.Stable {
		// Its failure would bring back a version from before the surge.
		return s.awaitScalable(ctx, l.key).Err()
	}
	return client.Write().FailDeployment(ctx, deployment)
}

// original gives the changes that make a job's groups what they were.
func original(raise model.Raise) cluster.GroupChanges {
	changes := cluster.GroupChanges{}
	for group, count := range raise.Counts {
		changes[group] = cluster.GroupChange{Count: &count.Original, ReschedulePolicy: raise.Policies[group]}
	}
	return changes
}

var errCannotAmend = errors.New("the job cannot be submitted again as it is")

// amend submits a job again with some changes. That passes it through admission, which
// can replace every instance if the servers' defaults have changed, so it is planned first.
// Unlike scaling, it also needs the right to mount the job's volumes.
func (s *Surge) amend(ctx context.Context, l *leased, job *cluster.WholeJob, changes cluster.GroupChanges) error {
	client := s.session.Client
	restarts, err := client.WouldRestart(ctx, job, changes)
	if err == nil && !restarts {
		err = client.Write().Amend(ctx, job, changes)
	}
	if restarts || cluster.Is(err, cluster.Denied, cluster.Refused) {
		return errCannotAmend
	}
	if err != nil {
		return err
	}
	made, err := client.WholeJob(ctx, l.key)
	if err != nil || made == nil || made.Outline.Version != job.Outline.Version+1 {
		return err
	}
	return l.note(ctx, func(raise *model.Raise) { raise.Digest = made.Digest() })
}

// keepPutBack keeps auto_revert from raising a job's counts again. The raised versions
// count as stable, so Nomad would go back to one if the deployment that nobody now waits
// for failed.
func (s *Surge) keepPutBack(ctx context.Context, job *cluster.WholeJob) error {
	if job == nil || job.Outline.Stable {
		return nil
	}
	deployments, err := s.session.Client.Deployments(ctx, job.Outline.Key())
	if err != nil || !slices.ContainsFunc(deployments, (*model.Deployment).Reverts) {
		return err
	}
	return s.session.Client.Write().MarkStable(ctx, job.Outline)
}
