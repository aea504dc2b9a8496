package plan

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const (
	standInID = "nomad-ext-drain-plan"
	allPools  = "all"
)

// standIn is the job that holds a group for each displaced one.
type standIn struct {
	job *api.Job
	// origins maps its groups' names to the real groups.
	origins map[string]*origin
	// exclusions holds the text of the constraints that rule the nodes out.
	exclusions map[string]bool
	// ports gives a dummy port to each set of groups that must stay apart.
	ports map[string]int
	// key, if set, is the same for stand-ins of which one answer will do for all.
	key string
}

type origin struct {
	group *group
	// meanings words each constraint that we added in the job's own terms.
	meanings map[string]string
}

func (o *origin) constrain(g *api.TaskGroup, c *api.Constraint, meaning string) {
	g.Constraints = append(g.Constraints, c)
	o.meanings[text(c)] = meaning
}

// text is a constraint as the scheduler reports it.
func text(c *api.Constraint) string { return fmt.Sprintf("%s %s %s", c.LTarget, c.Operand, c.RTarget) }

func notOn(nodeID string) *api.Constraint {
	return api.NewConstraint("${node.unique.id}", "!=", nodeID)
}

func onAnyOf(nodeIDs []string) *api.Constraint {
	return api.NewConstraint("${node.unique.id}", api.ConstraintSetContainsAny, cmp.Or(strings.Join(nodeIDs, ","), "none"))
}

func poolOf(job *api.Job) string {
	if job.NodePool == nil {
		return ""
	}
	return *job.NodePool
}

// standIn builds the job that asks for some groups' room in a namespace.
func (p *planner) standIn(groups []*group, namespace string) *standIn {
	s := &standIn{origins: map[string]*origin{}, ports: map[string]int{}}
	s.job = &api.Job{
		ID: new(standInID), Name: new(standInID), Namespace: &namespace,
		Type: new(api.JobTypeService), NodePool: groups[0].job.Whole.NodePool,
	}
	s.job.Constraints = p.exclusion.constraints
	s.exclusions = p.exclusion.texts()
	for _, g := range groups {
		s.job.Datacenters = append(s.job.Datacenters, g.job.Whole.Datacenters...)
		if poolOf(g.job.Whole) != poolOf(s.job) {
			s.job.NodePool = new(allPools)
		}
	}
	slices.Sort(s.job.Datacenters)
	s.job.Datacenters = slices.Compact(s.job.Datacenters)

	for _, g := range groups {
		if !g.perAlloc() {
			p.addGroup(s, g, g.count, "")
			continue
		}
		// A per_alloc volume is named by the allocation's index, which a
		// replacement keeps and a new job would not.
		for _, a := range g.displaced.Allocations {
			p.addGroup(s, g, 1, a.IndexSuffix())
		}
	}
	return s
}

func (g *group) perAlloc() bool {
	volumes := slices.Collect(maps.Values(g.displaced.Spec.Volumes))
	return slices.ContainsFunc(volumes, func(v model.Volume) bool { return v.PerAlloc })
}

func (g *group) whole() *api.TaskGroup {
	return g.job.Whole.LookupTaskGroup(g.displaced.Subject.TaskGroup)
}

// addGroup copies what the scheduler reads of a group, and nothing that an
// admission check could reject or that is secret.
func (p *planner) addGroup(s *standIn, g *group, count int, index string) {
	job := g.job.Whole
	source := g.whole()
	name := fmt.Sprintf("g%d", len(s.job.TaskGroups))
	copied := &api.TaskGroup{
		Name: &name, Count: &count, Update: &api.UpdateStrategy{MaxParallel: new(0)},
		Constraints:   slices.Concat(job.Constraints, source.Constraints),
		Affinities:    slices.Concat(job.Affinities, source.Affinities),
		Spreads:       slices.Concat(job.Spreads, source.Spreads),
		Networks:      slices.Clone(source.Networks),
		EphemeralDisk: &api.EphemeralDisk{SizeMB: &g.displaced.Spec.EphemeralDisk.SizeMB},
	}
	for _, task := range source.Tasks {
		copied.Tasks = append(copied.Tasks, &api.Task{
			Name: task.Name, Driver: task.Driver, Resources: task.Resources, Lifecycle: task.Lifecycle,
			Constraints: task.Constraints, Affinities: task.Affinities, LogConfig: task.LogConfig,
		})
	}

	o := &origin{group: g, meanings: map[string]string{}}
	copied.Volumes = g.volumesIn(*s.job.Namespace, index)
	if g.displaced.Located {
		o.constrain(copied, onAnyOf(p.storage.carriers(g, index)), g.lacksVolumes())
	}
	if !slices.Equal(slices.Compact(slices.Sorted(slices.Values(job.Datacenters))), s.job.Datacenters) {
		o.constrain(copied, api.NewConstraint("${node.datacenter}", "regexp", datacenterPattern(job.Datacenters)),
			"datacenters = "+strings.Join(job.Datacenters, ", "))
	}
	if pool := poolOf(job); pool != poolOf(s.job) {
		o.constrain(copied, api.NewConstraint("${node.pool}", "=", cmp.Or(pool, "default")), "node_pool = "+pool)
	}
	for _, victim := range judge.Filter(g.displaced.Allocations, p.isVictim) {
		o.constrain(copied, notOn(victim.NodeID), "not where it is preempted")
	}
	p.keepApart(s, o, copied, index != "")
	s.job.TaskGroups = append(s.job.TaskGroups, copied)
	s.origins[name] = o
}

func datacenterPattern(datacenters []string) string {
	patterns := make([]string, len(datacenters))
	for i, datacenter := range datacenters {
		patterns[i] = strings.ReplaceAll(regexp.QuoteMeta(datacenter), `\*`, ".*")
	}
	return "^(" + strings.Join(patterns, "|") + ")$"
}
