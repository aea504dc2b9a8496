package nomad

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
)

// inScope reports whether a node is in a job's pool and datacenters.
func inScope(job *api.Job, n *nodeRecord) bool {
	inPool := *job.NodePool == api.NodePoolAll || *job.NodePool == n.NodePool
	return inPool && slices.ContainsFunc(job.Datacenters, func(pattern string) bool {
		matched, _ := path.Match(pattern, n.Datacenter)
		return matched
	})
}

// unmetConstraint words the first reason why a node does not suit a group, if any.
func (p *plan) unmetConstraint(group *api.TaskGroup, n *nodeRecord) string {
	constraints := slices.Concat(p.job.Constraints, group.Constraints)
	for _, task := range group.Tasks {
		constraints = append(constraints, task.Constraints...)
	}
	for _, constraint := range constraints {
		if !p.cluster.meets(n, constraint) {
			return fmt.Sprintf("%s %s %s", constraint.LTarget, constraint.Operand, constraint.RTarget)
		}
	}
	if slices.ContainsFunc(group.Tasks, func(task *api.Task) bool { return task.Driver != driverName }) {
		return "missing drivers"
	}
	for _, volume := range group.Volumes {
		if _, present := n.HostVolumes[volume.Source]; !present {
			return "missing compatible host volumes"
		}
	}
	return ""
}

// notDistinct names the constraint that the job's own tenants of a node would break.
func (p *plan) notDistinct(group *api.TaskGroup, siblings []tenant) string {
	distinct := func(c *api.Constraint) bool { return c.Operand == api.ConstraintDistinctHosts && c.RTarget != "false" }
	for _, t := range siblings {
		sameGroup := *t.group.Name == *group.Name
		if slices.ContainsFunc(p.job.Constraints, distinct) || (sameGroup && slices.ContainsFunc(group.Constraints, distinct)) {
			return api.ConstraintDistinctHosts
		}
	}
	return ""
}

func (c *Cluster) meets(n *nodeRecord, constraint *api.Constraint) bool {
	left, set := n.resolve(constraint.LTarget)
	right, _ := n.resolve(constraint.RTarget)
	switch constraint.Operand {
	case api.ConstraintDistinctHosts:
		return true
	case "=", "==", "is":
		return set && left == right
	case "!=", "not":
		return !set || left != right
	case api.ConstraintAttributeIsSet:
		return set
	case api.ConstraintAttributeIsNotSet:
		return !set
	case api.ConstraintRegex:
		matched, _ := regexp.MatchString(right, left)
		return set && matched
	case api.ConstraintSetContainsAny:
		wanted := strings.Split(right, ",")
		return set && slices.ContainsFunc(strings.Split(left, ","), func(item string) bool { return slices.Contains(wanted, item) })
	default:
		c.gap("the constraint " + constraint.Operand)
		return true
	}
}

// resolve gives the value of a constraint's operand on a node.
func (n *nodeRecord) resolve(target string) (value string, set bool) {
	name, variable := strings.CutPrefix(strings.TrimSuffix(target, "}"), "${")
	if !variable {
		return target, true
	}
	switch name {
	case "node.unique.id":
		return n.ID, true
	case "node.unique.name":
		return n.Name, true
	case "node.datacenter":
		return n.Datacenter, true
	case "node.class":
		return n.NodeClass, true
	case "node.pool":
		return n.NodePool, true
	}
	source, key, _ := strings.Cut(name, ".")
	value, set = map[string]map[string]string{"attr": n.Attributes, "meta": n.Meta}[source][key]
	return value, set
}
