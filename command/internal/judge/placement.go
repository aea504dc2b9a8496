package judge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Placement judges a group that has fewer allocations than it needs.
func (j *Judgement) Placement(job *JobView, group string) verdict.Part {
	subject := verdict.AboutGroup(job.State.Key, group)
	name := GroupName(job.State.Key, group)
	detail := j.Detail(job)
	if detail == nil {
		return Waiting(verdict.CodePlacementPending, subject, name+" is waiting for the scheduler")
	}
	if eval, metric := detail.Blocked(group); eval != nil {
		return j.Blocked(job.State.Key, group, metric)
	}
	if eval := detail.Due(); eval != nil {
		return Waiting(verdict.CodePlacementPending, subject, name+" is waiting for the scheduler"+Delay(eval))
	}
	var details []string
	if eval := detail.NewestEvaluation(func(e *model.Evaluation) bool { return e.FailedTGAllocs[group] != nil }); eval != nil {
		details = Explain(eval.FailedTGAllocs[group])
	}
	if deployment := detail.ActiveDeployment(); deployment != nil {
		details = append(details,
			fmt.Sprintf("Deployment %q may be holding it back: %s", j.Names.ID(deployment.ID), deployment.StatusDescription))
	}
	return j.Dropped(job.State.Key, group, details)
}

// Shortage is why a job's groups have no room at present, by name. It is empty if
// the scheduler could not be asked.
type Shortage map[string]*model.Metric

// WantShortage asks for a job in Shortages.
type WantShortage struct{ Job model.JobKey }

// Key identifies the job.
func (w WantShortage) Key() string { return w.Job.Namespace + "/" + w.Job.ID }

// todays gives the present reasons for a lack of room, if they can be had. A blocked
// evaluation keeps those of its first try, however often it has been tried since.
func (j *Judgement) todays(job model.JobKey, group string, recorded *model.Metric) *model.Metric {
	shortage, asked := j.Evidence.Shortages[job]
	if !asked {
		j.Want(WantShortage{job})
	}
	return cmp.Or(shortage[group], recorded)
}

// Blocked is the part for a placement that the scheduler found no room for.
// Brief blocking is normal: a stopping allocation holds its resources.
func (j *Judgement) Blocked(job model.JobKey, group string, metric *model.Metric) verdict.Part {
	name := GroupName(job, group)
	metric = j.todays(job, group, metric)
	lack := " has no room yet"
	advice := "; " + j.holds().Advice("add capacity or change the job")
	if TieOf(metric) == TiedByVolume {
		lack = " has no node with its host volume yet"
		advice = ": it is tied to a host volume that no eligible node has; return that node to service"
	}
	return Waiting(verdict.CodePlacementBlocked, verdict.AboutGroup(job, group), name+lack, Explain(metric)...).AsNotable().
		Lapses(j.Goal.PlacementGrace, verdict.Unplaced, verdict.CodePlacementBlocked, name+" cannot be placed"+advice)
}

// Dropped is the part for a placement that no evaluation is working on. Nomad
// drops them under unpromoted canaries and paused or failed deployments, and
// for drained batch work before 1.9.11.
func (j *Judgement) Dropped(job model.JobKey, group string, details []string) verdict.Part {
	name := GroupName(job, group)
	return Waiting(verdict.CodePlacementDropped, verdict.AboutGroup(job, group),
		name+" lacks an allocation, and no evaluation is open for it", details...).
		Lapses(j.Goal.PlacementGrace, verdict.Unplaced, verdict.CodePlacementDropped,
			name+` lacks an allocation and Nomad has stopped trying; finish any deployment, then run "nomad job eval"`)
}

// Delay words how long an evaluation waits, after a space, or is empty.
func Delay(eval *model.Evaluation) string {
	switch {
	case !eval.WaitUntil.IsZero():
		return " until " + eval.WaitUntil.UTC().Format("2006-01-02T15:04:05Z")
	case eval.Wait > 0:
		return " for " + eval.Wait.String()
	default:
		return ""
	}
}

// Explain words the scheduler's reasons for not placing a group.
func Explain(m *model.Metric) []string {
	if m == nil {
		return nil
	}
	var lines []string
	each := func(counts map[string]int, line func(name, nodes string) string) {
		for _, name := range slices.Sorted(maps.Keys(counts)) {
			lines = append(lines, line(name, verdict.Plural(counts[name], "node")))
		}
	}
	if m.NodesEvaluated == 0 {
		lines = append(lines, "No eligible node is ready in the job's datacenters and node pool")
	}
	if m.NodePool != "" && m.NodesInPool == 0 {
		lines = append(lines, fmt.Sprintf("Node pool %q has no node available", m.NodePool))
	}
	for _, datacenter := range slices.Sorted(maps.Keys(m.NodesAvailable)) {
		if m.NodesAvailable[datacenter] == 0 {
			lines = append(lines, fmt.Sprintf("Datacenter %q has no node available", datacenter))
		}
	}
	each(m.ClassFiltered, func(class, nodes string) string { return fmt.Sprintf("Class %q: %s ruled out", class, nodes) })
	each(m.ConstraintFiltered, func(rule, nodes string) string { return fmt.Sprintf("Constraint %q rules out %s", rule, nodes) })
	each(m.ClassExhausted, func(class, nodes string) string { return fmt.Sprintf("Class %q: no room on %s", class, nodes) })
	each(m.DimensionExhausted, func(what, nodes string) string {
		return fmt.Sprintf("Dimension %q is exhausted on %s", what, nodes)
	})
	if m.NodesExhausted > 0 && len(m.DimensionExhausted) == 0 {
		lines = append(lines, "Resources are exhausted on "+verdict.Plural(m.NodesExhausted, "node"))
	}
	for _, quota := range m.QuotaExhausted {
		lines = append(lines, fmt.Sprintf("Quota limit reached: %s", quota))
	}
	return lines
}

// Tie is what keeps a group on its node, where more of the same nodes would not help.
type Tie uint8

// The ties.
const (
	NotTied Tie = iota
	TiedByRules
	TiedByVolume
)

// LacksHostVolume is the scheduler's word for a node without a group's host volume.
const LacksHostVolume = "missing compatible host volumes"

// TieOf reads a failed placement. A group is tied if there are other nodes, and
// its own requirements rule them all out.
func TieOf(metric *model.Metric) Tie {
	switch {
	case metric == nil || metric.Exhausted() || len(metric.ConstraintFiltered) == 0:
		return NotTied
	case metric.ConstraintFiltered[LacksHostVolume] > 0:
		return TiedByVolume
	default:
		return TiedByRules
	}
}
