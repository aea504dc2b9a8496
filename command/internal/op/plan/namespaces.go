package plan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// tryTogether plans every displaced group at once. Nomad holds a plan to the driver
// and network rules of the namespace that it is sent to, so if none admits all the
// groups, each namespace's are planned apart.
func (p *planner) tryTogether(ctx context.Context) error {
	if len(p.groups) == 0 {
		return nil
	}
	if err := p.readNeighbours(ctx); err != nil {
		return err
	}
	var err error
	p.exclusion, err = exclude(ctx, p.client, slices.Concat(p.request.Nodes, p.request.Avoid))
	if err != nil {
		return err
	}
	result, err := p.tryAnywhere(ctx, p.groups)
	if cluster.Is(err, cluster.Refused) && len(namespacesOf(p.groups)) > 1 {
		result, err = p.tryApart(ctx)
	}
	p.snapshot.Trials = result.trials
	p.snapshot.Privileged = result.privileged
	return err
}

// namespacesOf lists the groups' namespaces, starting with the one that has the
// most volumes of its own, since a plan sees those of only one.
func namespacesOf(groups []*group) []string {
	volumes := map[string]int{}
	for _, g := range groups {
		volumes[g.displaced.Subject.Namespace] += len(g.scoped)
	}
	return slices.SortedFunc(maps.Keys(volumes), func(a, b string) int {
		return cmp.Or(cmp.Compare(volumes[b], volumes[a]), cmp.Compare(a, b))
	})
}

// tryAnywhere plans groups in a namespace that admits them, and in which the token
// may plan. Any will do, even an empty one kept for the purpose.
func (p *planner) tryAnywhere(ctx context.Context, groups []*group) (outcome, error) {
	candidates := namespacesOf(groups)
	own := len(candidates)
	var refusal error
	for i := 0; i < len(candidates); i++ {
		result, err := p.tryIn(ctx, groups, candidates[i])
		if !cluster.Is(err, cluster.Denied, cluster.Refused) {
			return result, err
		}
		p.denied[candidates[i]] = cluster.Is(err, cluster.Denied)
		// A namespace's rules may still let part of the plan through.
		if refusal == nil || (cluster.Is(refusal, cluster.Denied) && cluster.Is(err, cluster.Refused)) {
			refusal = err
		}
		if i == own-1 {
			candidates = append(candidates, p.otherNamespaces(ctx, candidates)...)
		}
	}
	return outcome{}, refusal
}

// otherNamespaces lists those that are still worth a try. If they cannot be listed,
// there are none, and the refusal that led here says more than that error.
func (p *planner) otherNamespaces(ctx context.Context, tried []string) []string {
	namespaces, _ := p.client.Namespaces(ctx)
	return slices.DeleteFunc(namespaces, func(name string) bool { return p.denied[name] || slices.Contains(tried, name) })
}

// tryApart plans each namespace's groups by themselves. What does not fit that way
// surely does not; what does is unsure.
func (p *planner) tryApart(ctx context.Context) (outcome, error) {
	var results []outcome
	var refusal error
	for _, namespace := range namespacesOf(p.groups) {
		groups := slices.DeleteFunc(slices.Clone(p.groups), func(g *group) bool { return g.displaced.Subject.Namespace != namespace })
		caveat := "It fits by itself, but no namespace's rules allow a plan of all the jobs together"
		result, err := p.tryAnywhere(ctx, groups)
		switch {
		case err == nil:
			results = append(results, result)
		case cluster.Is(err, cluster.Denied, cluster.Refused):
			refusal = err
			caveat = fmt.Sprintf("The scheduler was not asked. %s", err)
		default:
			return outcome{}, err
		}
		for _, g := range groups {
			g.displaced.Caveat = caveat
		}
	}
	if len(results) == 0 {
		return outcome{}, refusal
	}
	return merge(results), nil
}

// merge joins the outcomes of separate plans, trial by trial.
func merge(results []outcome) outcome {
	join := func(pick func(outcome) fit.Trial) fit.Trial {
		joined := fit.Trial{Failed: map[verdict.Subject]*fit.Refusal{}}
		for _, result := range results {
			trial := pick(result)
			maps.Copy(joined.Failed, trial.Failed)
			joined.Preempted = append(joined.Preempted, trial.Preempted...)
			joined.Evicting = append(joined.Evicting, trial.Evicting...)
		}
		return joined
	}
	var merged outcome
	most := slices.MaxFunc(results, func(a, b outcome) int { return cmp.Compare(len(a.trials), len(b.trials)) })
	for i := range most.trials {
		merged.trials = append(merged.trials, join(func(o outcome) fit.Trial { return o.trials[i%len(o.trials)] }))
	}
	if slices.ContainsFunc(results, func(o outcome) bool { return o.privileged != nil }) {
		merged.privileged = new(join(func(o outcome) fit.Trial { return *cmp.Or(o.privileged, &o.trials[0]) }))
	}
	return merged
}
