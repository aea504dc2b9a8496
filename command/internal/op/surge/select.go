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
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/plan"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// maxSurgedGroups is how many of a job's groups can be raised. Each makes a job
// version, undoing them may make one more, and of the six that Nomad keeps one
// must be the original.
const maxSurgedGroups = 4

// candidate is a group that is to get extra instances.
type candidate struct {
	job   *model.Job
	group *model.TaskGroup
	extra int
}

func (c candidate) subject() verdict.Subject { return verdict.AboutGroup(c.job.Key(), c.group.Name) }

// oneWave reports whether Nomad moves all of a group's allocations on the node
// at once. If not, the later ones wait for the first ones' replacements.
func oneWave(group *model.TaskGroup, displaced int) bool {
	return displaced <= group.Migrate.MaxParallel
}

// candidates picks the groups to raise, less those that are raised already. It
// changes and prints nothing, and its verdict is a refusal unless it is done.
func (s *Surge) candidates(ctx context.Context, allocations []*model.Allocation) ([]candidate, verdict.Verdict, error) {
	raised := s.Groups()
	displaced := map[model.JobKey]map[string]int{}
	for _, a := range allocations {
		key := a.JobKey()
		covered := s.patterns.Covers(key) && (a.JobType == model.Service || s.patterns.insists(key))
		if !covered || !a.Live() || raised[verdict.AboutGroup(key, a.TaskGroup)] {
			continue
		}
		if displaced[key] == nil {
			displaced[key] = map[string]int{}
		}
		displaced[key][a.TaskGroup]++
	}
	v := verdict.Passed()
	var chosen []candidate
	for _, key := range slices.SortedFunc(maps.Keys(displaced), model.JobKey.Compare) {
		candidates, refusals, err := s.candidatesOf(ctx, key, displaced[key])
		if err != nil {
			return nil, v, err
		}
		chosen = append(chosen, candidates...)
		v = v.Join(refusals)
	}
	if v.Outcome() != verdict.Done {
		return chosen, v, nil
	}
	return s.withRoom(ctx, chosen, allocations, v)
}

// candidatesOf sorts one job's groups, given how many of each are on the node.
func (s *Surge) candidatesOf(ctx context.Context, key model.JobKey, displaced map[string]int) ([]candidate, verdict.Verdict, error) {
	v := verdict.Passed()
	job, err := s.session.Client.Job(ctx, key)
	if err != nil || job == nil {
		return nil, v, err
	}
	deployments, err := s.session.Client.Deployments(ctx, key)
	if err != nil {
		return nil, v, err
	}
	allocations, err := s.session.Client.JobAllocations(ctx, key)
	if err != nil {
		return nil, v, err
	}
	deploying := (&judge.JobDetail{Job: job, Deployments: deployments}).ActiveDeployment() != nil
	room := maxSurgedGroups
	if l := s.find(key); l != nil {
		room -= len(l.lease.Surge().Counts)
	}
	var chosen []candidate
	for _, name := range slices.Sorted(maps.Keys(displaced)) {
		if job.Wants(name) == 0 {
			continue
		}
		c := candidate{job, job.Group(name), displaced[name]}
		why := cmp.Or(budget.SurgeObstacle(job.Type, c.group, c.extra, deploying), budget.UnfitToScale(job, allocations, deployments))
		if why == "" && len(chosen) == room {
			why = fmt.Sprintf("at most %d groups of one job can surge at once", maxSurgedGroups)
		}
		if why == "" {
			chosen = append(chosen, c)
		} else {
			v = v.Join(s.decline(c, verdict.Failed, why))
		}
	}
	return chosen, v, nil
}

// withRoom keeps the candidates whose extra instances fit, and adds to v.
func (s *Surge) withRoom(ctx context.Context, chosen []candidate, allocations []*model.Allocation, v verdict.Verdict) ([]candidate, verdict.Verdict, error) {
	for len(chosen) > 0 {
		request := plan.Request{Nodes: []*model.Node{s.node}, Allocations: allocations, Goal: s.plan}
		request.Extra = map[verdict.Subject]int{}
		for _, c := range chosen {
			request.Extra[c.subject()] = c.extra
			if !oneWave(c.group, c.extra) {
				request.Extra[c.subject()] = 2*c.extra - min(c.extra, max(c.group.Migrate.MaxParallel, 1))
			}
		}
		_, fits, err := plan.Run(ctx, s.session.Client, request)
		if err != nil {
			return nil, verdict.Verdict{}, err
		}
		i := slices.IndexFunc(fits, func(f fit.Group) bool { return f.Status == fit.DoesNotFit && request.Extra[f.Subject()] > 0 })
		if i < 0 {
			break
		}
		j := slices.IndexFunc(chosen, func(c candidate) bool { return c.subject() == fits[i].Subject() })
		v = v.Join(s.decline(chosen[j], verdict.Unplaced, "there is no room for its extra instances", fits[i].Reasons...))
		chosen = slices.Delete(chosen, j, j+1)
	}
	return chosen, v, nil
}

// decline refuses a group that was named outright, and skips one that a glob matched.
func (s *Surge) decline(c candidate, state verdict.State, why string, details ...string) verdict.Verdict {
	name := fmt.Sprintf("Group %q of job %q", c.group.Name, c.job.Key())
	if s.patterns.insists(c.job.Key()) {
		return verdict.Of(state, verdict.Because(verdict.CodeSurgeRefused, c.subject(),
			fmt.Sprintf("%s cannot surge, so nothing was changed: %s; leave it out of -surge", name, why), details...))
	}
	v := verdict.Passed()
	v.Warnings = []verdict.Reason{verdict.Because(verdict.CodeSurgeSkipped, c.subject(), fmt.Sprintf("%s moves without a surge: %s", name, why), details...)}
	return v
}

// Preview gives the refusals that -surge would meet on each node.
func Preview(ctx context.Context, session wait.Session, nodes []*model.Node, allocations []*model.Allocation, patterns Patterns, goal fit.Goal) (verdict.Verdict, error) {
	v := verdict.Passed()
	for _, node := range nodes {
		own := slices.DeleteFunc(slices.Clone(allocations), func(a *model.Allocation) bool { return a.NodeID != node.ID })
		_, refusals, err := New(session, model.Holder{}, node, patterns, goal).candidates(ctx, own)
		if err != nil {
			return v, err
		}
		v = v.Join(refusals)
	}
	return v, nil
}
