package fleet

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// WarnMisplaced tells of instances that run where their version of the job does not
// allow. Nomad moves nothing when a node changes, nor for every change of a job's rules.
func WarnMisplaced(j *judge.Judgement, job *model.Job, instances []*model.Allocation) {
	first := map[[2]string]*model.Allocation{}
	for _, a := range instances {
		group := job.Group(a.TaskGroup)
		why := misplacement(j, job, group, a)
		place := [2]string{a.NodeID, a.TaskGroup}
		if KeepsApart(job.Constraints) {
			place[1] = ""
		}
		if other := first[place]; other == nil {
			first[place] = a
		} else if KeepsApart(job.Constraints, group.Constraints) {
			why = fmt.Sprintf("it has distinct_hosts, and %q runs there too", j.Names.ID(other.ID))
		}
		if why != "" {
			j.Warn(verdict.CodeMisplaced, verdict.AboutAllocation(a),
				fmt.Sprintf("%s runs on %q, which version %d does not allow: %s", j.Names.Allocation(a), a.NodeName, job.Version, why),
				fmt.Sprintf("To move it, run: nomad alloc stop -namespace=%s %s", judge.ShellWord(a.Namespace), judge.ShellWord(a.ID)))
		}
	}
}

// misplacement names a rule of the job that an allocation's node surely breaks, or is empty.
func misplacement(j *judge.Judgement, job *model.Job, group *model.TaskGroup, a *model.Allocation) string {
	node := j.Host(a)
	if node == nil {
		return ""
	}
	if len(job.Datacenters) > 0 && !inScope(job, node) {
		return "the node is not in its datacenters and node pool"
	}
	for _, c := range slices.DeleteFunc(constraintsOf(job, group), implied) {
		var f finding
		f.constraint(c, node)
		if f.suitability == readNode {
			if full := fullNode(j, node); full != nil {
				f.constraint(c, full)
			}
		}
		if f.suitability >= lacksOther {
			return fmt.Sprintf("constraint %q does not hold", c)
		}
	}
	return ""
}

// implied reports whether Nomad adds a constraint by itself, as it does to most jobs.
// Checking those would cost a read of every node.
func implied(c model.Constraint) bool {
	prefixes := []string{"${attr.consul.", "${attr.vault.", "${attr.nomad.", "${attr.os.signals}", "${attr.plugins.cni."}
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(c.LTarget, prefix) })
}
