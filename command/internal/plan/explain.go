package plan

import (
	"cmp"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// cachedVerdict is what the scheduler reports for a node that is like one which
// a constraint has already ruled out.
const cachedVerdict = "computed class ineligible"

// explain words a failed placement in the job's own terms, without the
// constraints and ports that we added.
func explain(metric *model.Metric, meanings map[string]string, exclusions map[string]bool) []string {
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
	lines := verdict.Explain(&own)
	if nodes := metric.ConstraintFiltered[cachedVerdict]; nodes > 0 {
		lines = append(lines, "Its constraints rule out "+verdict.Plural(nodes, "more node"))
	}
	if len(lines) == 0 {
		return []string{"No other node can take it"}
	}
	return lines
}
