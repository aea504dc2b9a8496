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
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/disk"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Request is a drain to preview.
type Request struct {
	Goal  judge.PlanGoal
	Nodes []*model.Node
	// Allocations are all that are on the nodes, in full.
	Allocations []*model.Allocation
	// Avoid are more nodes that take no replacement.
	Avoid []*model.Node
	// Extra gives the groups that need room for that many instances while their
	// own still run, in place of one for each that is displaced.
	Extra map[verdict.Subject]int
	// InspectDisks adds the disks' sizes and the garbage collectors' risk.
	InspectDisks bool
}

// group is a displaced group with what it takes to plan it.
type group struct {
	displaced judge.Displaced
	job       *cluster.Specification
	// count is how many allocations to place.
	count int
	// neighbours are the job's allocations that stay where they are.
	neighbours []*model.Allocation
}

type planner struct {
	request  Request
	client   *cluster.Client
	snapshot judge.PlanSnapshot
	groups   []*group
	// hosts holds nodes that were read in full.
	hosts map[string]*model.Node
}

// Run previews a drain. It writes nothing.
func Run(ctx context.Context, client *cluster.Client, request Request) (verdict.Verdict, []judge.Fit, error) {
	p := &planner{request: request, client: client, hosts: map[string]*model.Node{}}
	p.snapshot.Allocations = request.Allocations
	for _, step := range []func(context.Context) error{p.readJobs, p.tryTogether, p.tryAlone, p.inspectDisks} {
		if err := step(ctx); err != nil {
			return verdict.Verdict{}, []judge.Fit{}, err
		}
	}
	v, fits := judge.Plan(p.snapshot, request.Goal)
	return v, fits, nil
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
	replacesBatch := false
	if p.request.Goal.Deadline != 0 && slices.ContainsFunc(p.request.Allocations, func(a *model.Allocation) bool { return a.Live() && a.JobType == model.Batch }) {
		recent, err := p.client.ServersAtLeast(ctx, 1, 11)
		replacesBatch = !recent
		if err != nil {
			return err
		}
	}

	found := make([][]*group, len(keys))
	err = cluster.Each(ctx, keys, func(ctx context.Context, i int, key model.JobKey) (err error) {
		found[i], err = p.displaced(ctx, key, byJob[key], replacesBatch)
		return err
	})
	for _, g := range slices.Concat(found...) {
		p.snapshot.Groups = append(p.snapshot.Groups, g.displaced)
		if g.displaced.Replaced {
			p.groups = append(p.groups, g)
		}
	}
	return err
}

func (p *planner) readElsewhere(ctx context.Context, keys []model.JobKey) error {
	drained := map[string]bool{}
	for _, node := range p.request.Nodes {
		drained[node.ID] = true
	}
	jobs, err := observe.New(p.client).Jobs(ctx, keys)
	p.snapshot.Elsewhere = map[model.JobKey][]*model.Allocation{}
	for key, job := range jobs {
		p.snapshot.Elsewhere[key] = slices.DeleteFunc(job.Allocations, func(a *model.Allocation) bool { return !a.Live() || drained[a.NodeID] })
	}
	return err
}

// displaced sorts one job's allocations on the nodes into groups.
func (p *planner) displaced(ctx context.Context, key model.JobKey, allocations []*model.Allocation, replacesBatch bool) ([]*group, error) {
	current, err := p.client.Specification(ctx, key)
	if err != nil || current == nil || current.Outline.Type.PerNode() {
		return nil, err
	}
	var groups []*group
	for _, spec := range current.Outline.TaskGroups {
		members := slices.DeleteFunc(slices.Clone(allocations), func(a *model.Allocation) bool { return a.TaskGroup != spec.Name })
		if len(members) == 0 || current.Outline.Wants(spec.Name) == 0 {
			continue
		}
		slices.SortFunc(members, func(a, b *model.Allocation) int {
			return cmp.Or(cmp.Compare(a.JobVersion, b.JobVersion), cmp.Compare(a.Name, b.Name))
		})
		g := &group{job: current, count: len(members), neighbours: p.snapshot.Elsewhere[key]}
		// Until canaries are promoted, an old allocation is replaced at its own version.
		if deployment := p.snapshot.Deployments[key]; deployment != nil && deployment.AwaitsPromotion() && members[0].JobVersion != current.Outline.Version {
			old, err := p.client.SpecificationOf(ctx, members[0])
			if err != nil {
				return nil, err
			}
			g.job = cmp.Or(old, current)
		}
		g.displaced = judge.Displaced{
			Subject: verdict.AboutGroup(key, spec.Name), Spec: g.job.Outline.Group(spec.Name), Allocations: members,
			Replaced: current.Outline.Type == model.Service || replacesBatch,
		}
		for _, volume := range g.displaced.Spec.Volumes {
			g.displaced.Unmodelled = g.displaced.Unmodelled || !p.modelled(volume.Type, volume.Source)
		}
		if extra, surged := p.request.Extra[g.displaced.Subject]; surged {
			g.count = extra
			g.neighbours = slices.Concat(g.neighbours, allocations)
		}
		groups = append(groups, g)
	}
	return groups, nil
}

// modelled reports whether another job could ask for a volume in the same way.
// CSI volumes are claimed by job, and dynamic host volumes belong to a namespace.
func (p *planner) modelled(volumeType, source string) bool {
	return volumeType != "csi" && !slices.ContainsFunc(p.request.Nodes, func(n *model.Node) bool {
		return n.HostVolumes[source].ID != "" || n.HostVolumes[source+"[0]"].ID != ""
	})
}

func (p *planner) inspectDisks(ctx context.Context) error {
	if !p.request.InspectDisks {
		return nil
	}
	p.snapshot.DiskBytes = map[string]int64{}
	for _, node := range p.request.Nodes {
		on := slices.DeleteFunc(slices.Clone(p.request.Allocations), func(a *model.Allocation) bool { return a.NodeID != node.ID })
		disks := slices.DeleteFunc(slices.Clone(on), func(a *model.Allocation) bool { return !a.Live() || !judge.Migrates(a) })
		if len(disks) == 0 || node.Unreachable() {
			continue
		}
		risks, err := disk.CollectorRisk(ctx, p.client, node, on)
		p.snapshot.Collector = append(p.snapshot.Collector, risks...)
		if err != nil {
			return err
		}
		for _, a := range disks {
			bytes, listed, err := disk.Size(ctx, p.client, a)
			if err != nil {
				return err
			}
			if !listed {
				break
			}
			p.snapshot.DiskBytes[a.ID] = bytes
		}
	}
	return nil
}
