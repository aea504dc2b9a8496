package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// cachedVerdict is what the scheduler reports for a node that is like one which
// a constraint has already ruled out. With preemption on it looks at every node
// twice, and that is all that remains of the reason.
const cachedVerdict = "computed class ineligible"

// explain words a failed placement in the job's own terms, without the
// constraints and ports that we added.
func explain(metric *model.Metric, group *api.TaskGroup, meanings map[string]string, exclusions map[string]bool) *fit.Refusal {
	if metric == nil {
		metric = &model.Metric{}
	}
	own := model.Metric{
		NodesEvaluated: metric.NodesEvaluated, QuotaExhausted: metric.QuotaExhausted,
		ConstraintFiltered: map[string]int{}, DimensionExhausted: map[string]int{},
	}
	for rule, nodes := range metric.ConstraintFiltered {
		switch {
		case exclusions[rule]:
			own.NodesEvaluated -= nodes
		case rule != cachedVerdict:
			own.ConstraintFiltered[cmp.Or(meanings[rule], rule)] += nodes
		}
	}
	for dimension, nodes := range metric.DimensionExhausted {
		if strings.Contains(dimension, apartLabel) {
			own.ConstraintFiltered[api.ConstraintDistinctHosts] += nodes
		} else {
			own.DimensionExhausted[dimension] += nodes
		}
	}
	lines := judge.Explain(&own)
	if nodes := metric.ConstraintFiltered[cachedVerdict]; nodes > 0 {
		lines = append(lines, fmt.Sprintf("Its requirements (%s) rule out %s",
			strings.Join(requirements(group, meanings), "; "), verdict.Plural(nodes, "node")))
		own.ConstraintFiltered[cachedVerdict] = nodes
	}
	if len(lines) == 0 {
		lines = []string{"No other node can take it"}
	}
	return &fit.Refusal{Lines: lines, Tie: judge.TieOf(&own)}
}

// requirements lists what the scheduler judges once for all nodes that are alike.
func requirements(group *api.TaskGroup, meanings map[string]string) []string {
	constraints := group.Constraints
	var drivers []string
	for _, task := range group.Tasks {
		constraints = slices.Concat(constraints, task.Constraints)
		drivers = append(drivers, "driver "+task.Driver)
	}
	var list []string
	for _, c := range constraints {
		if !strings.Contains(c.LTarget, "unique.") && !strings.HasPrefix(c.Operand, "distinct_") {
			list = append(list, cmp.Or(meanings[text(c)], text(c)))
		}
	}
	slices.Sort(drivers)
	return append(list, slices.Compact(drivers)...)
}
