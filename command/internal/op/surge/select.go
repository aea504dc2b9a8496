package surge

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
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
// changes nothing, and its verdict is a refusal unless it is done.
func (s *Surge) candidates(ctx context.Context, allocations []*model.Allocation) ([]candidate, verdict.Verdict, error) {
	displaced := map[model.JobKey]map[string]int{}
	for _, a := range allocations {
		if key := a.JobKey(); a.Live() && s.patterns.Covers(key) && !s.has(key) && (a.JobType == model.Service || s.patterns.insists(key)) {
			if displaced[key] == nil {
				displaced[key] = map[string]int{}
			}
			displaced[key][a.TaskGroup]++
		}
	}
	v := verdict.Passed()
	if len(displaced) == 0 {
		return nil, v, nil
	}
	deployments, err := s.session.Client.ActiveDeployments(ctx)
	if err != nil {
		return nil, v, err
	}
	var chosen []candidate
	for _, key := range slices.SortedFunc(maps.Keys(displaced), model.JobKey.Compare) {
		job, err := s.session.Client.Job(ctx, key)
		if err != nil {
			return nil, v, err
		}
		for i, name := range slices.Sorted(maps.Keys(displaced[key])) {
			if job.Wants(name) == 0 {
				continue
			}
			c := candidate{job, job.Group(name), displaced[key][name]}
			why := judge.SurgeObstacle(job.Type, c.group, c.extra, deployments[key] != nil)
			if i >= maxSurgedGroups {
				why = fmt.Sprintf("at most %d groups of one job can surge at once", maxSurgedGroups)
			}
			if why == "" {
				chosen = append(chosen, c)
			} else {
				v = v.Join(s.decline(c, verdict.Failed, why))
			}
		}
	}
	if v.Outcome() != verdict.Done {
		return nil, v, nil
	}
	return s.withRoom(ctx, chosen, allocations)
}

// withRoom keeps the candidates whose extra instances fit.
func (s *Surge) withRoom(ctx context.Context, chosen []candidate, allocations []*model.Allocation) ([]candidate, verdict.Verdict, error) {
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
		i := slices.IndexFunc(fits, func(f judge.Fit) bool { return f.Status == judge.DoesNotFit && request.Extra[f.Subject()] > 0 })
		if i < 0 {
			break
		}
		j := slices.IndexFunc(chosen, func(c candidate) bool { return c.subject() == fits[i].Subject() })
		if refusal := s.decline(chosen[j], verdict.Unplaced, "there is no room for its extra instances", fits[i].Reasons...); refusal.Outcome() != verdict.Done {
			return nil, refusal, nil
		}
		chosen = slices.Delete(chosen, j, j+1)
	}
	return chosen, verdict.Passed(), nil
}

// decline refuses a group that was named outright, and skips one that a glob matched.
func (s *Surge) decline(c candidate, state verdict.State, why string, details ...string) verdict.Verdict {
	name := fmt.Sprintf("Group %q of job %q", c.group.Name, c.job.Key())
	if s.patterns.insists(c.job.Key()) {
		return verdict.Of(state, verdict.Because(verdict.CodeSurgeRefused, c.subject(),
			fmt.Sprintf("%s cannot surge, so nothing was changed: %s; leave it out of -surge", name, why), details...))
	}
	s.session.Monitor.Warn(verdict.Because(verdict.CodeSurgeSkipped, c.subject(), fmt.Sprintf("%s moves without a surge: %s", name, why), details...))
	return verdict.Passed()
}

// Preview gives the refusals that -surge would meet on each node.
func Preview(ctx context.Context, session wait.Session, nodes []*model.Node, allocations []*model.Allocation, patterns Patterns, goal judge.PlanGoal) (verdict.Verdict, error) {
	v := verdict.Passed()
	for _, node := range nodes {
		own := slices.DeleteFunc(slices.Clone(allocations), func(a *model.Allocation) bool { return a.NodeID != node.ID })
		_, refusals, err := New(session, node, patterns, goal).candidates(ctx, own)
		if err != nil {
			return v, err
		}
		v = v.Join(refusals)
	}
	return v, nil
}
