package rebalance

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/balance"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/replace"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// mostClosed bounds the nodes that are closed for one move, in which other work may find no room.
const mostClosed = 64

// readJob gives a service that is meant to run, with its instances, or nil.
func readJob(ctx context.Context, client *cluster.Client, key model.JobKey) (*model.Job, []*model.Allocation, error) {
	job, err := client.Job(ctx, key)
	if err != nil || job == nil || job.Stop || job.Type != model.Service {
		return nil, nil, err
	}
	instances, err := replace.Instances(ctx, client, job)
	return job, instances, err
}

// membersOf keeps one group's instances. Canaries come on top of those.
func membersOf(instances []*model.Allocation, group string) []*model.Allocation {
	return judge.Filter(instances, func(a *model.Allocation) bool { return a.TaskGroup == group && !a.DeploymentStatus.Canary })
}

func suspectsOf(ctx context.Context, client *cluster.Client, key model.JobKey) (groups []*group, err error) {
	job, instances, err := readJob(ctx, client, key)
	if err != nil || job == nil {
		return nil, err
	}
	for _, spec := range job.TaskGroups {
		var nodeIDs []string
		for _, a := range membersOf(instances, spec.Name) {
			nodeIDs = append(nodeIDs, a.NodeID)
		}
		if balance.Matters(job, spec, nodeIDs) {
			groups = append(groups, newGroup(key, spec.Name))
		}
	}
	return groups, nil
}

// choice is a move that has room, and that nothing refuses.
type choice struct {
	balance.Move
	layout     balance.Layout
	allocation *model.Allocation
	// full holds the IDs of the nodes that were found to have no room.
	full map[string]bool
}

// locate reads where a group's instances are. One that is no longer wanted has none.
func (r *rebalancer) locate(ctx context.Context, g *group) (layout balance.Layout, members []*model.Allocation, err error) {
	job, instances, err := readJob(ctx, r.session.Client, g.subject.JobKey())
	if err == nil {
		err = r.nodes.read(ctx, r.session.Client)
	}
	if err != nil || job.Wants(g.TaskGroup) == 0 {
		return layout, nil, err
	}
	members = membersOf(instances, g.TaskGroup)
	layout = balance.Layout{Job: job, Group: job.Group(g.TaskGroup)}
	g.After = map[string]int{}
	for _, a := range members {
		layout.Hosts = append(layout.Hosts, cmp.Or(r.nodes.byID[a.NodeID], &model.Node{ID: a.NodeID, Name: a.NodeName}))
		g.After[a.NodeName]++
	}
	return layout, members, nil
}

// choose gives a group's best move as things are now. If there is none, the group says why.
func (r *rebalancer) choose(ctx context.Context, g *group) (*choice, error) {
	layout, members, err := r.locate(ctx, g)
	if err != nil {
		return nil, err
	}
	g.Status = Balanced
	g.Reason = ""
	g.left = verdict.Verdict{}
	if len(members) == 0 {
		return nil, nil
	}
	next, obstacles, err := r.findRoom(ctx, layout, members)
	if err == nil && next != nil {
		obstacles, err = r.obstacles(ctx, next, members)
	}
	switch {
	case err != nil:
		return nil, err
	case len(obstacles) > 0:
		r.leave(g, layout, obstacles...)
		return nil, nil
	case next != nil:
		g.Status = Due
	}
	return next, nil
}

// findRoom gives the best of a layout's moves for which the scheduler has room, or why
// there is none.
func (r *rebalancer) findRoom(
	ctx context.Context, layout balance.Layout, members []*model.Allocation,
) (*choice, []verdict.Reason, error) {
	var why []verdict.Reason
	if layout.Bunched() {
		why = []verdict.Reason{verdict.Because(verdict.CodeTooFewNodes, verdict.Subject{}, "No other node in service suits it")}
	}
	full := map[string]bool{}
	var tooMany []verdict.Reason
	for _, move := range layout.Moves(r.nodes.all) {
		if !slices.ContainsFunc(move.Open, func(node *model.Node) bool { return !full[node.ID] }) {
			continue
		}
		there := judge.Filter(members, func(a *model.Allocation) bool { return a.NodeID == move.From.ID })
		next := &choice{Move: move, layout: layout, allocation: there[len(there)-1], full: full}
		if len(move.Closed) > mostClosed {
			tooMany = []verdict.Reason{verdict.Because(verdict.CodeSteeringCost, verdict.Subject{},
				fmt.Sprintf("Steering an instance would close %d nodes, and the limit is %d", len(move.Closed), mostClosed))}
			continue
		}
		lines, err := r.options.Room(ctx, r.session.Client, there[len(there)-1:], append([]*model.Node{move.From}, move.Closed...))
		if err != nil || len(lines) == 0 {
			return nil, nil, err
		}
		if lines[0].Status == fit.Fits || (lines[0].Status == fit.Unsure && r.options.AllowUnsure) {
			return next, nil, nil
		}
		message := "No better node has room"
		if lines[0].Status == fit.Unsure {
			message = "No better node is sure to have room; to take that chance, pass -allow-unsure"
		}
		why = []verdict.Reason{verdict.Because(verdict.CodeDoesNotFit, verdict.Subject{}, message, lines[0].Reasons...)}
		if fleet.CountsProperty(layout.Job.Constraints, layout.Group.Constraints) {
			// Whether those nodes have room depends on which instance leaves.
			continue
		}
		for _, node := range move.Open {
			full[node.ID] = true
		}
	}
	if tooMany != nil {
		return nil, tooMany, nil
	}
	return nil, why, nil
}

// obstacles lists what refuses a move that has room.
func (r *rebalancer) obstacles(ctx context.Context, next *choice, members []*model.Allocation) ([]verdict.Reason, error) {
	a := next.allocation
	moving := []*model.Allocation{a}
	terms := r.options.Consent.Of(a)
	because := func(code verdict.Code, message string, details ...string) ([]verdict.Reason, error) {
		return []verdict.Reason{verdict.Because(code, judge.GroupOf(a), message, details...)}, nil
	}
	switch volumes := fit.VolumesLeftBehind(moving); {
	case len(members) == 1 && !terms.Anytime:
		return because(verdict.CodeDowntime, "Its only instance would be down", consent.Anytime.Advice("interrupt it", a.JobKey())...)
	case terms.MustSurge:
		return because(verdict.CodeGuardRefused, "It asks for an extra instance first, which takes a new version of its job",
			consent.Anytime.Advice("move it without", a.JobKey())[0])
	case len(volumes) > 0 && !terms.Disposable:
		return because(verdict.CodeVolumeLeftBehind, volumes[0].Message,
			consent.Disposable.Advice("leave its data behind", a.JobKey())...)
	}

	deployments, err := r.session.Client.Deployments(ctx, a.JobKey())
	if err != nil {
		return nil, err
	}
	if active := (&judge.JobDetail{Job: next.layout.Job, Deployments: deployments}).ActiveDeployment(); active != nil {
		return because(verdict.CodeDeploymentActive,
			fmt.Sprintf("Deployment %q is %s", r.options.Goal.Names.ID(active.ID), active.Status))
	}
	budgets, err := observe.Budgets(ctx, r.session.Client, moving, r.options.Rules(), r.options.Goal)
	if err != nil {
		return nil, err
	}
	// The budget would wait for as long as that lasts, and every other group with it.
	standing := budgets[judge.GroupOf(a)]
	service := r.options.Rules().ServiceOf(next.layout.Job, a.JobKey(), a.TaskGroup)
	sick := slices.ContainsFunc(standing.Instances, func(i budget.Instance) bool { return i.Sick || i.Presumed })
	if sick || len(standing.Instances) <= service.Floor {
		message, details := standing.Explain(service)
		return because(verdict.CodeGroupShort, message, details...)
	}
	v, err := r.options.MayReplace(ctx, r.session, moving)
	return v.Join(r.options.Unaccepted(r.losses, a.JobKey())).Reasons(), err
}

// estimate counts the moves that a group takes, if no more nodes turn out to be full.
func (c *choice) estimate(nodes []*model.Node) (count int) {
	nodes = judge.Filter(nodes, func(node *model.Node) bool { return !c.full[node.ID] })
	layout := c.layout
	for moves := layout.Moves(nodes); len(moves) > 0; moves = layout.Moves(nodes) {
		layout = layout.After(moves[0].From.ID, moves[0].Open[0])
		count++
	}
	return count
}
