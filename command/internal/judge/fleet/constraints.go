package fleet

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-version"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// value is one side of a constraint, as a node fills it in.
type value struct {
	text string
	set  bool
}

// resolve fills in one side of a constraint. It fails for what only a full node has.
func resolve(target string, node *model.Node) (v value, resolved bool) {
	name, isVariable := strings.CutPrefix(target, "${")
	if !isVariable {
		return value{text: target, set: true}, true
	}
	name = strings.TrimSuffix(name, "}")
	if key, isAttribute := strings.CutPrefix(name, "attr."); isAttribute {
		v.text, v.set = node.Attributes[key]
		return v, isFull(node)
	}
	if key, isMeta := strings.CutPrefix(name, "meta."); isMeta {
		v.text, v.set = node.Meta[key]
		return v, isFull(node)
	}
	v.text, v.set = map[string]string{
		"node.unique.id": node.ID, "node.unique.name": node.Name,
		"node.datacenter": node.Datacenter, "node.class": node.NodeClass, "node.pool": node.NodePool,
	}[name]
	return v, true
}

// Property gives a full node's value for an attribute, such as ${meta.rack}.
func Property(node *model.Node, attribute string) (text string, set bool) {
	v, _ := resolve(attribute, node)
	return v.text, v.set
}

func isFull(node *model.Node) bool { return node.Attributes != nil }

// compare applies a constraint's operator. It is sure only where every supported
// Nomad agrees: how "<" orders numbers, for one, has changed.
func compare(operator string, left, right value) (holds, sure bool) {
	switch operator {
	case "distinct_hosts":
		return true, true
	case "distinct_property":
		return false, false
	case "is_set":
		return left.set, true
	case "is_not_set":
		return !left.set, true
	case "!=", "not":
		return left.text != right.text, true
	}
	if !left.set || !right.set {
		return false, true
	}
	has := func(item string) bool { return slices.Contains(commaList(left.text), item) }
	lacks := func(item string) bool { return !has(item) }
	switch operator {
	case "=", "==", "is":
		return left.text == right.text, true
	case "regexp":
		matches, err := regexp.MatchString(right.text, left.text)
		return matches, err == nil
	case "set_contains", "set_contains_all":
		return !slices.ContainsFunc(commaList(right.text), lacks), true
	case "set_contains_any":
		return slices.ContainsFunc(commaList(right.text), has), true
	case "version", "semver":
		return versionHolds(left.text, right.text)
	case "<", "<=", ">", ">=":
		return orderHolds(operator, left.text, right.text)
	default:
		return false, false
	}
}

// orderHolds is sure where numbers are in the same order as their text.
func orderHolds(operator, left, right string) (holds, sure bool) {
	order := strings.Compare(left, right)
	a, errA := strconv.ParseFloat(left, 64)
	b, errB := strconv.ParseFloat(right, 64)
	if errA == nil && errB == nil && cmp.Compare(a, b) != order {
		return false, false
	}
	return map[string]bool{"<": order < 0, "<=": order <= 0, ">": order > 0, ">=": order >= 0}[operator], true
}

func commaList(text string) []string {
	items := strings.Split(text, ",")
	for i, item := range items {
		items[i] = strings.TrimSpace(item)
	}
	return items
}

// versionHolds leaves pre-releases to the scheduler, whose two operators treat
// them differently.
func versionHolds(have, want string) (holds, sure bool) {
	v, err := version.NewVersion(have)
	if err != nil || v.Prerelease() != "" || strings.Contains(want, "-") {
		return false, false
	}
	constraints, err := version.NewConstraint(want)
	if err != nil {
		return false, false
	}
	return constraints.Check(v), true
}

// inScope reports whether a node is in a job's datacenters and node pool.
func inScope(job *model.Job, node *model.Node) bool {
	inPool := job.NodePool == "" || job.NodePool == model.AllPools || job.NodePool == node.NodePool
	return inPool && slices.ContainsFunc(job.Datacenters, func(pattern string) bool {
		if pattern == "*" || pattern == node.Datacenter {
			return true
		}
		expression := "^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$"
		return strings.Contains(pattern, "*") && regexp.MustCompile(expression).MatchString(node.Datacenter)
	})
}
