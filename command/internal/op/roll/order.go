package roll

import (
	"cmp"
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
	"github.com/nomad-ext/nomad-ext/command/internal/run"
)

// order puts the nodes with the least to move first. What lands on a node that is yet to be
// done moves again, and the later a node's turn, the fewer of those are left. A node that
// stays ineligible takes nothing, so it goes last. Before that comes the leader's host, which
// can then hand over to one that is done.
func order(loads []load, servers voter.Outlook) []load {
	lateness := map[string]int{}
	for _, l := range loads {
		switch {
		case !l.node.Eligible():
			lateness[l.node.ID] = 2
		case servers.Leads(servers.On([]*model.Node{l.node})):
			lateness[l.node.ID] = 1
		}
	}
	return slices.SortedFunc(slices.Values(loads), func(a, b load) int {
		return cmp.Or(lateness[a.node.ID]-lateness[b.node.ID], len(a.services)-len(b.services),
			cmp.Compare(a.node.Name, b.node.Name), cmp.Compare(a.node.ID, b.node.ID))
	})
}

// chooser picks batches, for a real run and for its rehearsal alike.
type chooser struct {
	*Work
	run      *run.Run
	servers  voter.Outlook
	observer *observe.Observer
	// live is set in a real run. How each instance does now says little about a rehearsed batch.
	live bool
}

// sickFirst brings forward a node whose sick instance would hold the first one up. Its own
// drain costs that service nothing, and may well mend it.
func (c chooser) sickFirst(ctx context.Context, loads []load) ([]load, error) {
	if !c.live {
		return loads, nil
	}
	hostOf := map[string]int{}
	elsewhere := map[model.JobKey]bool{}
	for i, l := range loads[1:] {
		for _, a := range l.services {
			hostOf[a.ID] = i + 1
			elsewhere[a.JobKey()] = true
		}
	}
	shared := judge.Filter(loads[0].services, func(a *model.Allocation) bool { return elsewhere[a.JobKey()] })
	budgets, err := observe.Budgets(ctx, c.session.Client, shared, budget.Rules{Consent: c.options.Drain.Consent}, c.healthGoal())
	for _, a := range shared {
		own := budgets[judge.GroupOf(a)]
		if len(own.Spare([]string{a.ID})) > 0 {
			continue
		}
		for _, instance := range own.Instances {
			if i := hostOf[instance.ID]; i > 0 && instance.Sick {
				return slices.Concat(loads[i:i+1], loads[:i], loads[i+1:]), err
			}
		}
	}
	return loads, err
}

// pick gives the next batch of some candidates, or none after skipping one that is down.
func (c chooser) pick(ctx context.Context, loads []load, size int) ([]load, error) {
	if first := loads[0].node.ID; c.run.Target(first).Pending() {
		if loads[0].down() {
			return nil, c.run.SkipDown(ctx, first)
		}
		loads = slices.DeleteFunc(loads, load.down)
		if !c.options.Steer && !c.options.Drain.Retire {
			// Some have been given work since the order was made, and had better wait.
			var err error
			loads, err = c.sickFirst(ctx, order(loads, c.servers))
			if err != nil {
				return nil, err
			}
		}
	}
	if size == 1 || len(loads) == 1 {
		return loads[:1], nil
	}

	at := func(indexes []int) (batch []load) {
		for _, i := range indexes {
			batch = append(batch, loads[i])
		}
		return batch
	}
	hosts := make([][]*model.Allocation, len(loads))
	for i, l := range loads {
		hosts[i] = l.services
	}
	quorate := func(indexes []int) bool {
		newest := c.servers.On(nodesOf(at(indexes[len(indexes)-1:])))
		if len(newest) == 0 {
			return true
		}
		all := c.servers.On(nodesOf(at(indexes)))
		return len(all) == len(newest) || c.servers.Allows(all)
	}
	rules := budget.Rules{Consent: c.options.Drain.Consent}
	picked, err := c.observer.Together(ctx, hosts, size, quorate, rules, c.healthGoal())
	return at(picked), err
}
