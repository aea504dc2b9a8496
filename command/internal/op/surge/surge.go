// Package surge starts extra instances of a service before its node is drained, and puts
// the counts back afterwards. A job's counts are changed only under its lease, so surges
// of one job take turns, and each change is noted there first.
package surge

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/lease"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Surge is the raised counts of one node.
type Surge struct {
	session wait.Session
	holder  model.Holder
	plan    fit.Goal
	node    *model.Node
	// jobs are those whose leases this process has.
	jobs []*leased
}

// leased is a job under our lease.
type leased struct {
	key   model.JobKey
	place *lease.Held[model.Raise]
}

func (l *leased) raise() model.Raise { return l.place.Place().Note }

// note stores a change to what has been done to the job. The place is the node's for as
// long as there is anything to undo.
func (l *leased) note(ctx context.Context, change func(*model.Raise)) error {
	return l.place.Change(ctx, func(place *model.Place[model.Raise]) {
		change(&place.Note)
		place.Kept = len(place.Note.Counts) > 0
	})
}

// New prepares the surge for one node. It changes nothing.
func New(session wait.Session, holder model.Holder, node *model.Node, plan fit.Goal) *Surge {
	session.Monitor = session.Monitor.Aside()
	return &Surge{session: session, holder: holder, plan: plan, node: node}
}

// Raised gives the groups whose counts are raised.
func (s *Surge) Raised() map[verdict.Subject]model.SurgeCount {
	var raises []model.Raise
	for _, l := range s.jobs {
		raises = append(raises, l.raise())
	}
	return budget.RaisedBy(raises...)
}

// Guard gives a context in which nothing is written once a raised count may have been put
// back by somebody else.
func (s *Surge) Guard(ctx context.Context) context.Context {
	for _, l := range s.jobs {
		if len(l.raise().Counts) > 0 {
			ctx = l.place.Guard(ctx)
		}
	}
	return ctx
}

// find gives a job that is under our lease, or nil.
func (s *Surge) find(key model.JobKey) *leased {
	if i := slices.IndexFunc(s.jobs, func(l *leased) bool { return l.key == key }); i >= 0 {
		return s.jobs[i]
	}
	return nil
}

// Raise starts the extra instances for a node's allocations, and waits until they are
// healthy. The node is out of service, and Lease has been called.
func (s *Surge) Raise(ctx context.Context, allocations []*model.Allocation) verdict.Verdict {
	for _, l := range s.jobs {
		// A killed run may have raised only some groups, and its deployment must end first.
		if len(l.raise().Counts) > 0 {
			if v := s.awaitScalable(ctx, l.key); v.Outcome() != verdict.Done {
				return v
			}
		}
	}
	allocations = judge.Filter(allocations, func(a *model.Allocation) bool { return s.find(a.JobKey()) != nil })
	chosen, v, err := s.candidates(ctx, allocations, allocations)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	if v.Outcome() != verdict.Done {
		return v
	}
	s.session.Monitor.Warn(v.Warnings...)

	made := map[model.JobKey]*model.Job{}
	for _, c := range chosen {
		key := c.job.Key()
		// A job cannot be scaled while its last scaling is being deployed.
		if made[key] != nil {
			v = s.healthy(ctx, made[key])
		} else {
			v = s.awaitScalable(ctx, key)
		}
		if v.Outcome() != verdict.Done {
			return v
		}
		made[key], err = s.scaleUp(ctx, s.find(key), c)
		if err != nil {
			return wait.Failed(ctx, err)
		}
	}
	return s.healthy(ctx, slices.SortedFunc(maps.Values(made), byKey)...)
}

func byKey(a, b *model.Job) int { return a.Key().Compare(b.Key()) }

// scaleUp raises one group's count, and gives the version that it made.
func (s *Surge) scaleUp(ctx context.Context, l *leased, c candidate) (*model.Job, error) {
	client := s.session.Client
	changed := verdict.Because(verdict.CodeSurgeChanged, c.subject(),
		fmt.Sprintf("Job %q was changed by somebody else, so nothing was drained", l.key))
	current, err := client.WholeJob(ctx, l.key)
	if err != nil {
		return nil, err
	}
	if current == nil || current.Digest() != c.digest || current.Outline.Wants(c.group.Name) != c.group.Count {
		return nil, changed
	}

	count := model.SurgeCount{Original: c.group.Count, Raised: c.group.Count + c.extra}
	err = l.note(ctx, func(raise *model.Raise) {
		if len(raise.Counts) == 0 {
			*raise = model.Raise{Job: l.key, JobCreated: c.job.CreateIndex, Digest: c.digest, Stable: c.job.Stable}
			raise.Counts = map[string]model.SurgeCount{}
		}
		raise.Counts[c.group.Name] = count
	})
	if err != nil {
		return nil, err
	}
	s.session.Monitor.Tell(monitor.RaisingCount(l.key, c.group.Name, count.Original, count.Raised))
	made, err := s.scale(l.place.Guard(ctx), current.Outline, c.group.Name, count.Raised, "raised for")
	if err == nil && !slices.Contains(l.raise().StillRaised(made), c.group.Name) {
		return nil, changed
	}
	return made, err
}

// scaledFor is the metadata by which a scaling event is known as ours.
const scaledFor = model.MetaPrefix + "surge"

// scale sets a group's count, and gives the job afterwards. Scaling copies the stored job,
// and so, unlike a revert or a new submission, restarts nothing.
func (s *Surge) scale(ctx context.Context, job *model.Job, group string, count int, verb string) (*model.Job, error) {
	client := s.session.Client
	message := fmt.Sprintf("nomad-ext: %s the drain of node %s", verb, s.node.Name)
	if err := client.Write().Scale(ctx, job, group, count, message, map[string]string{scaledFor: s.node.ID}); err != nil {
		return nil, err
	}
	made, err := client.Job(ctx, job.Key())
	if err != nil || made == nil {
		return nil, err
	}
	return made, s.untag(ctx, made)
}

// untag removes the copies that scaling makes of a version's tag (1.9 and later).
func (s *Surge) untag(ctx context.Context, current *model.Job) error {
	if current.VersionTag == nil {
		return nil
	}
	versions, err := s.session.Client.JobVersions(ctx, current.Key())
	if err != nil {
		return err
	}
	tagged := judge.Filter(versions, func(job *model.Job) bool {
		return job.VersionTag != nil && *job.VersionTag == *current.VersionTag
	})
	slices.SortFunc(tagged, func(a, b *model.Job) int { return cmp.Compare(b.Version, a.Version) })
	for _, job := range tagged[:max(len(tagged)-1, 0)] {
		if err := s.session.Client.Write().Untag(ctx, job); err != nil {
			return err
		}
	}
	return nil
}

// healthy waits until some versions of jobs are deployed and healthy.
func (s *Surge) healthy(ctx context.Context, versions ...*model.Job) verdict.Verdict {
	if len(versions) == 0 {
		return verdict.Passed()
	}
	targets := make([]rollout.JobTarget, len(versions))
	for i, version := range versions {
		targets[i] = rollout.JobTarget{Job: version, Until: judge.UntilHealthy}
	}
	// An extra instance that fails settles the matter; its deployment would only say so
	// at its progress deadline.
	session := s.session
	session.FailFast = true
	v := session.Until(ctx, observe.Jobs(targets, s.plan.Drain.Goal))
	if !v.Has(verdict.CodeVersionSuperseded) {
		return v
	}
	// Somebody has scaled or submitted the job. The budget goes by whatever it is now.
	for _, version := range versions {
		if v := s.awaitScalable(ctx, version.Key()); v.Outcome() != verdict.Done {
			return v
		}
	}
	return verdict.Passed()
}

// awaitScalable waits until a job can be scaled again.
func (s *Surge) awaitScalable(ctx context.Context, key model.JobKey) verdict.Verdict {
	return s.session.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		details, err := o.View.WatchJobDetails(ctx, []model.JobKey{key})
		return budget.Scalable(key, judge.JobDetail(details[key])), err
	})
}
