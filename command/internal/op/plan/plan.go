// Package plan previews a drain on Nomad's own scheduler. Nomad has no dry run
// for one, so the displaced allocations are planned together as one job that is
// never registered.
package plan

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/disk"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Request is a drain to preview.
type Request struct {
	Goal  fit.Goal
	Nodes []*model.Node
	// Allocations are all that are on the nodes, in full.
	Allocations []*model.Allocation
	// Avoid are more nodes that take no replacement.
	Avoid []*model.Node
	// Extra gives the groups that need room for that many instances while their
	// own still run, in place of one for each that is displaced.
	Extra map[verdict.Subject]int
	// RoomOnly asks only whether there is room, with fewer trials and no look at
	// the disks. Allocations may then be just those that are about to move.
	RoomOnly bool
}

// group is a displaced group with what it takes to plan it.
type group struct {
	displaced fit.Displaced
	job       *cluster.Specification
	// scoped holds the keys of its volumes that belong to its namespace.
	scoped map[string]bool
	// count is how many allocations to place.
	count int
	// neighbours are the job's allocations that stay where they are.
	neighbours []*model.Allocation
}

type planner struct {
	request  Request
	client   *cluster.Client
	snapshot fit.Snapshot
	// displaced has every group on the nodes, and groups those that need a place.
	displaced, groups []*group
	exclusion         exclusion
	storage           csiState
	// denied holds the namespaces in which the token may not plan.
	denied map[string]bool
	// hosts holds nodes that were read in full.
	hosts    map[string]*model.Node
	observer *observe.Observer
	// victims are those of the request's allocations that the others would preempt.
	victims []*model.Allocation
}

func newPlanner(client *cluster.Client, request Request) *planner {
	return &planner{
		request: request, client: client, observer: observe.New(client), hosts: map[string]*model.Node{}, denied: map[string]bool{},
	}
}

// Run previews a drain. It writes nothing. With an error it still gives what is
// known without the scheduler, under which no group fits.
func Run(ctx context.Context, client *cluster.Client, request Request) (verdict.Verdict, []fit.Group, error) {
	p := newPlanner(client, request)
	p.request.Goal.RoomOnly = request.RoomOnly || len(request.Extra) > 0
	p.snapshot.Allocations = request.Allocations
	err := p.gather(ctx)
	if err != nil {
		p.snapshot.Trials = nil
	}
	v, fits := fit.Plan(p.judged(), p.request.Goal)
	return v, fits, err
}

// judged is the snapshot as far as it has been gathered.
func (p *planner) judged() fit.Snapshot {
	snapshot := p.snapshot
	for _, g := range p.displaced {
		snapshot.Groups = append(snapshot.Groups, g.displaced)
	}
	return snapshot
}

func (p *planner) gather(ctx context.Context) error {
	steps := []func(context.Context) error{
		p.readJobs, p.findSurvivors, p.inspectDisks, p.findVariables,
		p.tryTogether, p.followVictims, p.tryAlone, p.countAttachments, p.readQueue, p.readHolds,
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func isPlugin(a *model.Allocation) bool {
	return slices.ContainsFunc(a.Group().Tasks, func(t *model.Task) bool { return t.CSIPluginConfig != nil })
}

// readJobs works out the displaced groups.
func (p *planner) readJobs(ctx context.Context) (err error) {
	byJob := map[model.JobKey][]*model.Allocation{}
	for _, a := range p.request.Allocations {
		if a.Live() && (!a.JobType.PerNode() || isPlugin(a)) {
			byJob[a.JobKey()] = append(byJob[a.JobKey()], a)
		}
	}
	keys := slices.SortedFunc(maps.Keys(byJob), model.JobKey.Compare)
	if len(keys) == 0 {
		return nil
	}
	p.snapshot.Deployments, err = p.client.ActiveDeployments(ctx)
	if err != nil {
		return err
	}
	if err := p.readElsewhere(ctx, keys); err != nil {
		return err
	}
	replacesBatch, err := p.replacesBatch(ctx)
	if err != nil {
		return err
	}

	jobs, err := p.client.Specifications(ctx, keys)
	if err != nil {
		return err
	}
	found := make([][]*group, len(keys))
	err = cluster.Each(ctx, jobs, func(ctx context.Context, i int, current *cluster.Specification) (err error) {
		if current != nil && !current.Outline.Type.PerNode() {
			found[i], err = p.sortIntoGroups(ctx, current, byJob[keys[i]], replacesBatch)
		}
		return err
	})
	for _, g := range slices.Concat(found...) {
		p.displaced = append(p.displaced, g)
		if g.displaced.Replaced {
			p.groups = append(p.groups, g)
		}
	}
	return err
}

// replacesBatch reports whether Nomad would place batch work again that the deadline
// stops, as it does before 1.11. A token that is local to another region than the
// agent's cannot list the servers. Then the work is given room, which is the safe side.
func (p *planner) replacesBatch(ctx context.Context) (bool, error) {
	if !slices.ContainsFunc(p.request.Allocations, p.mayCutOff) {
		return false, nil
	}
	recent, err := p.client.ServersAtLeast(ctx, 1, 11)
	if cluster.Is(err, cluster.Denied) {
		// Servers are never older than their clients.
		return !slices.ContainsFunc(p.request.Nodes, func(node *model.Node) bool { return node.RunsAtLeast(1, 11) }), nil
	}
	return !recent, err
}

func (p *planner) mayCutOff(a *model.Allocation) bool {
	return a.Live() && a.JobType == model.Batch && p.request.Goal.Deadline != 0 && !p.request.Goal.Drain.MustFinish(a)
}

func (p *planner) readElsewhere(ctx context.Context, keys []model.JobKey) error {
	drained := map[string]bool{}
	for _, node := range p.request.Nodes {
		drained[node.ID] = true
	}
	leaving := map[string]bool{}
	for _, a := range p.request.Allocations {
		leaving[a.ID] = true
	}
	jobs, err := p.observer.Jobs(ctx, keys)
	p.snapshot.Elsewhere = map[model.JobKey][]*model.Allocation{}
	for key, job := range jobs {
		p.snapshot.Elsewhere[key] = judge.Filter(job.Allocations, func(a *model.Allocation) bool {
			// A wave leaves siblings on the closed nodes, and a distinct_property counts those too.
			left := p.request.RoomOnly && judge.Staying(a) && !leaving[a.ID]
			return a.Live() && (!drained[a.NodeID] || left) && !p.isVictim(a)
		})
	}
	return err
}

// sortIntoGroups sorts one job's allocations on the nodes into groups.
func (p *planner) sortIntoGroups(
	ctx context.Context, current *cluster.Specification, allocations []*model.Allocation, replacesBatch bool,
) ([]*group, error) {
	key := current.Outline.Key()
	var groups []*group
	for _, spec := range current.Outline.TaskGroups {
		members := slices.DeleteFunc(slices.Clone(allocations), func(a *model.Allocation) bool { return a.TaskGroup != spec.Name })
		if len(members) == 0 || current.Outline.Wants(spec.Name) == 0 {
			continue
		}
		slices.SortFunc(members, func(a, b *model.Allocation) int {
			return cmp.Or(cmp.Compare(a.JobVersion, b.JobVersion), cmp.Compare(a.Name, b.Name))
		})
		g := &group{count: len(members), neighbours: p.snapshot.Elsewhere[key]}
		g.displaced = fit.Displaced{
			Subject: verdict.AboutGroup(key, spec.Name), Allocations: members,
			Replaced: current.Outline.Type == model.Service || (replacesBatch && slices.ContainsFunc(members, p.mayCutOff)),
		}
		if err := p.chooseVersion(ctx, g, current); err != nil {
			return nil, err
		}
		g.displaced.Spec = g.job.Outline.Group(spec.Name)
		p.sortVolumes(g)
		if extra, surged := p.request.Extra[g.displaced.Subject]; surged {
			g.count = extra
			g.neighbours = slices.Concat(g.neighbours, allocations)
		}
		groups = append(groups, g)
	}
	return groups, nil
}

// chooseVersion sets the version of its job that a group's replacements would run.
func (p *planner) chooseVersion(ctx context.Context, g *group, current *cluster.Specification) error {
	g.job = current
	oldest := g.displaced.Allocations[0]
	if current.Outline.Type != model.Service || oldest.JobVersion == current.Outline.Version {
		return nil
	}
	deployments, err := p.client.Deployments(ctx, oldest.JobKey())
	if err != nil {
		return err
	}
	update := current.Whole.LookupTaskGroup(oldest.TaskGroup).Update
	hasCanaries := update != nil && update.Canary != nil && *update.Canary > 0
	version := fit.ReplacementVersion(current.Outline, oldest, hasCanaries, deployments)
	g.displaced.Swap = fit.SwapOf(current.Outline, oldest, version, deployments)
	if version != oldest.JobVersion {
		return nil
	}
	old, err := p.client.SpecificationOf(ctx, oldest)
	g.job = cmp.Or(old, current)
	return err
}

// readHolds finds out whether nodes that we keep out of service explain a lack of room.
func (p *planner) readHolds(ctx context.Context) (err error) {
	fitted := func(trial fit.Trial) bool { return len(trial.Failed) == 0 }
	if p.request.Goal.RoomOnly || len(p.snapshot.Trials) == 0 || slices.ContainsFunc(p.snapshot.Trials, fitted) {
		return nil
	}
	p.snapshot.Holds, err = observe.Holds(ctx, p.client)
	p.snapshot.Holds.Nodes = slices.DeleteFunc(p.snapshot.Holds.Nodes, func(held judge.HeldNode) bool { return p.closes(held.ID) })
	return err
}

// closes reports whether the request itself keeps replacements off a node.
func (p *planner) closes(nodeID string) bool {
	is := func(node *model.Node) bool { return node.ID == nodeID }
	return slices.ContainsFunc(p.request.Nodes, is) || slices.ContainsFunc(p.request.Avoid, is)
}

// inspectDisks lists the migrating disks, and looks at their nodes' collectors.
func (p *planner) inspectDisks(ctx context.Context) error {
	if p.request.Goal.RoomOnly {
		return nil
	}
	p.snapshot.Disks = map[string]*model.Listing{}
	p.snapshot.Barriers = map[string]string{}
	p.snapshot.Collectors = map[string]storage.Collector{}
	byNode := map[string][]*model.Allocation{}
	for _, a := range p.request.Allocations {
		byNode[a.NodeID] = append(byNode[a.NodeID], a)
	}
	for _, node := range p.request.Nodes {
		survey, err := disk.Inspect(ctx, p.client, node, byNode[node.ID])
		if err != nil {
			return err
		}
		maps.Copy(p.snapshot.Disks, survey.Listings)
		maps.Copy(p.snapshot.Barriers, survey.Barriers)
		p.snapshot.Collectors[node.ID] = survey.Collector
	}
	return nil
}
