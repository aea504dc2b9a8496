package plan

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const (
	// fewNodes is how many nodes are ruled out by a constraint each. The scheduler
	// tries every constraint on every node for each placement, so more would
	// cost it the square of their number.
	fewNodes = 16
	// longPattern is the length at which a pattern is split. The scheduler formats
	// a constraint's whole text for each node that it rules out.
	longPattern = 256
)

// exclusion keeps placements off a set of nodes.
type exclusion struct {
	constraints []*api.Constraint
	// ruledOut and left count the nodes that could otherwise take work. Both are
	// 0 where only a few are ruled out.
	ruledOut, left int
}

// total reports whether no node is left, so that every trial must end alike.
func (e exclusion) total() bool { return e.ruledOut > 0 && e.left == 0 }

// size is what the nodes add to the size of a plan, in which one unit is a copy
// of a group. The scheduler looks at every node for a group that finds no room,
// and for a placement at as many as it takes to find about ten that will do.
func (e exclusion) size(job *api.Job) int {
	const wanted, looksInAUnit = 10, 8
	perPlacement := 0
	if e.left > 0 {
		perPlacement = min(e.ruledOut, e.ruledOut*wanted/e.left)
	}
	looks := 0
	for _, group := range job.TaskGroups {
		looks += e.ruledOut + *group.Count*perPlacement
	}
	return looks / looksInAUnit
}

// texts are the constraints as the scheduler reports them.
func (e exclusion) texts() map[string]bool {
	texts := map[string]bool{}
	for _, c := range e.constraints {
		texts[text(c)] = true
	}
	return texts
}

// exclude rules nodes out of a plan. Only for many does it list the cluster's.
func exclude(ctx context.Context, client *cluster.Client, nodes []*model.Node) (exclusion, error) {
	excluded := map[string]bool{}
	var each exclusion
	for _, node := range nodes {
		if !excluded[node.ID] {
			each.constraints = append(each.constraints, notOn(node.ID))
		}
		excluded[node.ID] = true
	}
	if len(excluded) <= fewNodes {
		return each, nil
	}
	all, err := client.Nodes(ctx)
	if err != nil {
		return exclusion{}, err
	}
	var many exclusion
	var others []string
	for _, node := range all {
		// A node that takes no work is allowed too. The plan of a real job would
		// otherwise move the allocations that stay there.
		if !excluded[node.ID] {
			others = append(others, node.ID)
		}
		switch {
		case !node.Eligible() || node.Status != model.NodeReady:
		case excluded[node.ID]:
			many.ruledOut++
		default:
			many.left++
		}
	}
	many.constraints = allowOnly(others, slices.Collect(maps.Keys(excluded)))
	return many, nil
}

// allowOnly admits the allowed IDs and none of the excluded. Nomad's patterns
// cannot be negated, so they list the allowed, by their shortest telling starts.
func allowOnly(allowed, excluded []string) []*api.Constraint {
	matches := func(pattern string) *api.Constraint {
		return api.NewConstraint("${node.unique.id}", api.ConstraintRegex, "^"+pattern)
	}
	if len(allowed) == 0 {
		return []*api.Constraint{matches("$")}
	}
	whole := starts(allowed, excluded, 0)
	if len(whole) <= longPattern {
		return []*api.Constraint{matches(whole)}
	}
	// Each of these judges the IDs with one first digit, and passes the rest.
	var split []*api.Constraint
	allowedBy := byDigit(allowed, 0)
	excludedBy := byDigit(excluded, 0)
	for _, digit := range slices.Sorted(maps.Keys(excludedBy)) {
		pattern := "[^" + digit + "]"
		if len(allowedBy[digit]) > 0 {
			pattern = "(?:" + pattern + "|" + digit + starts(allowedBy[digit], excludedBy[digit], 1) + ")"
		}
		split = append(split, matches(pattern))
	}
	return split
}

// starts is a pattern for what follows the first depth digits, which all the IDs
// share, in the allowed ones. No ID is in both lists, and allowed is not empty.
func starts(allowed, excluded []string, depth int) string {
	if len(excluded) == 0 {
		return ""
	}
	allowedBy := byDigit(allowed, depth)
	excludedBy := byDigit(excluded, depth)
	var choices []string
	for _, digit := range slices.Sorted(maps.Keys(allowedBy)) {
		choices = append(choices, digit+starts(allowedBy[digit], excludedBy[digit], depth+1))
	}
	if len(choices) == 1 {
		return choices[0]
	}
	return "(?:" + strings.Join(choices, "|") + ")"
}

// byDigit groups UUIDs by the character at one place.
func byDigit(ids []string, place int) map[string][]string {
	groups := map[string][]string{}
	for _, id := range ids {
		digit := id[place : place+1]
		groups[digit] = append(groups[digit], id)
	}
	return groups
}
