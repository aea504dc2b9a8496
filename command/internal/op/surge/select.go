package surge

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/plan"
	"github.com/nomad-ext/nomad-ext/command/internal/op/replace"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// candidate is a group that is to get extra instances.
type candidate struct {
	job *model.Job
	// digest stands for the job as it was judged fit.
	digest string
	group  *model.TaskGroup
	extra  int
	// insisted is set if the group may not move without.
	insisted bool
}

func (c candidate) subject() verdict.Subject { return verdict.AboutGroup(c.job.Key(), c.group.Name) }

// Preview gives the refusals that a surge would meet for a node's allocations.
func (s *Surge) Preview(ctx context.Context, allocations []*model.Allocation) (verdict.Verdict, error) {
	wanted := s.wanted(allocations)
	if len(wanted) == 0 {
		return verdict.Passed(), nil
	}
	_, v, err := s.candidates(ctx, allocations, allocations)
	if err != nil || (v.Outcome() == verdict.Done && len(v.Warnings) == 0) {
		return v, err
	}
	// A surge that began meanwhile would explain a refusal, so leases are read second.
	busy, err := s.busyJobs(ctx, wanted)
	if err != nil || len(busy) == 0 {
		return v, err
	}
	free := judge.Filter(allocations, func(a *model.Allocation) bool { return !slices.Contains(busy, a.JobKey()) })
	_, v, err = s.candidates(ctx, free, allocations)
	return v, err
}

// candidates picks the groups to raise among some of a node's allocations, less those
// that are raised already. It changes and prints nothing, and its verdict is a refusal
// unless it is done.
func (s *Surge) candidates(ctx context.Context, some, all []*model.Allocation) ([]candidate, verdict.Verdict, error) {
	raised := s.Raised()
	v := verdict.Passed()
	var chosen []candidate
	for _, key := range s.wanted(some) {
		displaced := judge.Filter(some, func(a *model.Allocation) bool {
			_, isRaised := raised[judge.GroupOf(a)]
			return a.JobKey() == key && judge.Staying(a) && s.plan.Drain.Consent.Of(a).Surge && !isRaised
		})
		fitting, refusals, err := s.candidatesOf(ctx, key, displaced)
		if err != nil {
			return nil, v, err
		}
		chosen = append(chosen, fitting...)
		v = v.Join(refusals)
	}
	return s.withRoom(ctx, chosen, all, v)
}

// candidatesOf sorts the groups of one job's allocations on the node.
func (s *Surge) candidatesOf(
	ctx context.Context, key model.JobKey, displaced []*model.Allocation,
) ([]candidate, verdict.Verdict, error) {
	v := verdict.Passed()
	whole, err := s.session.Client.WholeJob(ctx, key)
	if err != nil || whole == nil {
		return nil, v, err
	}
	job := whole.Outline
	deployments, err := s.session.Client.Deployments(ctx, key)
	if err != nil {
		return nil, v, err
	}
	allocations, err := s.session.Client.JobAllocations(ctx, key)
	if err != nil {
		return nil, v, err
	}
	active := (&judge.JobDetail{Job: job, Deployments: deployments}).ActiveDeployment()
	deploying := active != nil && !budget.Confirming(active, allocations)

	hosts, err := replace.Hosts(ctx, s.session.Client, judge.Filter(allocations, judge.Staying))
	if err != nil {
		return nil, v, err
	}
	unfit := cmp.Or(budget.UnfitToScale(job, allocations, deployments), unfitOnHosts(job, allocations, hosts))

	var chosen []candidate
	for _, group := range job.TaskGroups {
		members := judge.Filter(displaced, func(a *model.Allocation) bool { return a.TaskGroup == group.Name })
		if len(members) == 0 || job.Wants(group.Name) == 0 {
			continue
		}
		c := candidate{job, whole.Digest(), group, len(members), s.plan.Drain.Consent.Of(members[0]).MustSurge}
		why := cmp.Or(budget.SurgeObstacle(job.Type, group, c.extra, deploying), unfit)
		if why == "" {
			chosen = append(chosen, c)
		} else {
			v = v.Join(decline(c, verdict.Failed, why))
		}
	}
	return chosen, v, nil
}

// unfitOnHosts says why scaling would harm an instance, or is empty. Any new version of a job
// holds every instance against its node again, and updates it in place.
func unfitOnHosts(job *model.Job, allocations []*model.Allocation, hosts map[string]*model.Node) string {
	for _, a := range judge.Filter(allocations, judge.Staying) {
		node := hosts[a.NodeID]
		group := job.Group(a.TaskGroup)
		if node == nil || node.Unreachable() || group == nil {
			continue
		}
		if suits, _ := fleet.Suits(job, group, node); !suits {
			return fmt.Sprintf("scaling would replace %s, since node %q no longer suits it", a.Name, node.Name)
		}
		// Such a client then runs the check with its variables as they are written, and may panic.
		if check := group.VariableCheck(); check != "" && node.RunsAtLeast(0) && !node.RunsAtLeast(1, 10) {
			return fmt.Sprintf("scaling would break check %q, which holds a variable, since node %q is older than Nomad 1.10",
				check, node.Name)
		}
	}
	return ""
}

// withRoom keeps the candidates whose extra instances fit, and adds to v.
func (s *Surge) withRoom(
	ctx context.Context, chosen []candidate, allocations []*model.Allocation, v verdict.Verdict,
) ([]candidate, verdict.Verdict, error) {
	for len(chosen) > 0 {
		request := plan.Request{Nodes: []*model.Node{s.node}, Allocations: allocations, Goal: s.plan}
		request.Extra = map[verdict.Subject]int{}
		for _, c := range chosen {
			request.Extra[c.subject()] = c.extra
			if pace := max(c.group.Migrate.MaxParallel, 1); !s.plan.Guarded && c.extra > pace {
				// Nomad's drainer moves the later ones only once the first have replacements.
				request.Extra[c.subject()] = 2*c.extra - pace
			}
		}
		_, lines, err := plan.Run(ctx, s.session.Client, request)
		if err != nil {
			return nil, verdict.Verdict{}, err
		}
		i := slices.IndexFunc(lines, func(line fit.Group) bool {
			return (line.Status == fit.DoesNotFit || line.Status == fit.Pinned) && request.Extra[line.Subject()] > 0
		})
		if i < 0 {
			break
		}
		j := slices.IndexFunc(chosen, func(c candidate) bool { return c.subject() == lines[i].Subject() })
		v = v.Join(decline(chosen[j], verdict.Unplaced, "there is no room for its extra instances", lines[i].Reasons...))
		chosen = slices.Delete(chosen, j, j+1)
	}
	return chosen, v, nil
}

// decline refuses a group that must surge, and skips one that a glob matched.
func decline(c candidate, state verdict.State, why string, details ...string) verdict.Verdict {
	key := c.job.Key()
	name := judge.GroupName(key, c.group.Name)
	if !c.insisted {
		v := verdict.Passed()
		v.Warnings = append(v.Warnings,
			verdict.Because(verdict.CodeSurgeSkipped, c.subject(), name+" moves without a surge: "+why, details...))
		return v
	}
	advice := []string{"To move it without one, leave it out of -surge"}
	if c.job.WishesOf(c.group.Name).Move == model.MoveSurge {
		advice = consent.Anytime.Advice("move it without one", key)
	}
	return verdict.Of(state,
		verdict.Because(verdict.CodeSurgeRefused, c.subject(), name+" cannot surge: "+why, slices.Concat(details, advice)...))
}
