package fleet

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// suitability is whether a node is one for a system job's group, room aside. Of two
// findings, the greater decides.
type suitability uint8

const (
	suitable suitability = iota
	// askScheduler is for demands that we cannot hold against a node ourselves.
	askScheduler
	// readNode is for demands that a node's stub does not answer.
	readNode
	// lacksDriver and lacksOther are for what a machine can lose in a patch or a
	// reboot: a driver, a fingerprinted attribute, a host volume.
	lacksDriver
	lacksOther
	// excluded is by somebody's choice: datacenter, pool, class, name or metadata.
	excluded
)

// finding is a suitability, with the scheduler's kind of reason for it.
type finding struct {
	suitability suitability
	why         string
	// partial is set if the full node might give a greater finding.
	partial bool
}

func (f *finding) note(s suitability, why string) {
	f.partial = f.partial || s == readNode
	if s > f.suitability {
		f.suitability = s
		f.why = why
	}
}

// suitabilityOf holds a group's demands against a node. The scheduler passes over
// an unsuitable node without a trace, so its evaluations cannot tell this.
func suitabilityOf(job *model.Job, group *model.TaskGroup, node *model.Node) finding {
	var f finding
	if !inScope(job, node) {
		return finding{suitability: excluded}
	}
	for _, c := range constraintsOf(job, group) {
		f.constraint(c, node)
	}
	for _, task := range group.Tasks {
		if driver := node.Drivers[task.Driver]; !driver.Detected || !driver.Healthy {
			f.note(lacksDriver, fmt.Sprintf("no healthy driver %q", task.Driver))
		}
		if len(task.Resources.Devices) > 0 {
			f.note(askScheduler, "")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(group.Volumes)) {
		f.volume(group.Volumes[name], node)
	}
	special := func(port model.Port) bool { return port.HostNetwork != "" && port.HostNetwork != "default" }
	for _, network := range group.Networks {
		plain := slices.Contains([]string{"", "host", "none"}, network.Mode)
		if !plain || slices.ContainsFunc(slices.Concat(network.ReservedPorts, network.DynamicPorts), special) {
			f.note(askScheduler, "")
		}
	}
	return f
}

// Suits reports whether a full node meets a group's demands, room aside. Where only
// the scheduler can tell, it says yes, and is not sure.
func Suits(job *model.Job, group *model.TaskGroup, node *model.Node) (suits, sure bool) {
	found := suitabilityOf(job, group, node).suitability
	return found < lacksDriver, found == suitable || found >= lacksDriver
}

// KeepsApart reports whether some constraints allow only one instance on a node.
func KeepsApart(constraints ...[]model.Constraint) bool {
	return slices.ContainsFunc(slices.Concat(constraints...), func(c model.Constraint) bool {
		return c.Operand == "distinct_hosts" && c.RTarget != "false"
	})
}

// CountsProperty reports whether some constraints limit the instances on each value of a property.
func CountsProperty(constraints ...[]model.Constraint) bool {
	return slices.ContainsFunc(slices.Concat(constraints...), func(c model.Constraint) bool {
		return c.Operand == "distinct_property"
	})
}

// constraintsOf includes those that Nomad adds when a job is registered.
func constraintsOf(job *model.Job, group *model.TaskGroup) []model.Constraint {
	constraints := slices.Concat(job.Constraints, group.Constraints)
	for _, task := range group.Tasks {
		constraints = append(constraints, task.Constraints...)
	}
	return constraints
}

func (f *finding) constraint(c model.Constraint, node *model.Node) {
	left, leftResolved := resolve(c.LTarget, node)
	right, rightResolved := resolve(c.RTarget, node)
	if !leftResolved || !rightResolved {
		f.note(readNode, "")
		return
	}
	holds, sure := compare(c.Operand, left, right)
	switch {
	case !sure:
		f.note(askScheduler, "")
	case holds:
	case strings.HasPrefix(c.LTarget, "${attr."):
		f.note(lacksOther, fmt.Sprintf("constraint %q does not hold", c))
	default:
		f.note(excluded, "")
	}
}

func (f *finding) volume(volume model.Volume, node *model.Node) {
	offered, present := node.HostVolumes[volume.Source]
	switch {
	case volume.Type == "csi" || volume.PerAlloc:
		f.note(askScheduler, "")
	case !isFull(node):
		f.note(readNode, "")
	case !present:
		f.note(lacksOther, fmt.Sprintf("no host volume %q", volume.Source))
	case offered.ID != "" || !volume.ReadOnly:
		f.note(askScheduler, "")
	}
}
