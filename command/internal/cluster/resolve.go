package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const (
	uuidDigits = 32
	// maxMatches bounds the table of an ambiguous prefix.
	maxMatches = 20
)

// Ambiguous is the error for a name that fits several objects.
type Ambiguous struct {
	Message string
	// Matches is a table, its header first.
	Matches [][]string
}

func (a *Ambiguous) Error() string { return a.Message }

// Prefix is the start of a UUID: lower-case hex digits without dashes.
type Prefix string

// ParsePrefix accepts a UUID or its start, in any letter case. Dashes may be left
// out, but count only where a UUID has them: "db-1" is a name.
func ParsePrefix(text string) (Prefix, bool) {
	var digits strings.Builder
	previous := '-'
	for _, char := range strings.ToLower(strings.TrimSpace(text)) {
		switch {
		case strings.ContainsRune("0123456789abcdef", char):
			digits.WriteRune(char)
		case char != '-' || previous == '-' || !dashBefore(digits.Len()):
			return "", false
		}
		previous = char
	}
	if digits.Len() == 0 || digits.Len() > uuidDigits {
		return "", false
	}
	return Prefix(digits.String()), true
}

// dashBefore reports whether a UUID has a dash before the digit at an index.
func dashBefore(index int) bool { return index == 8 || index == 12 || index == 16 || index == 20 }

// Matches reports whether an ID starts with the prefix.
func (p Prefix) Matches(id string) bool {
	return strings.HasPrefix(strings.ReplaceAll(id, "-", ""), string(p))
}

// String spells the prefix with its dashes.
func (p Prefix) String() string {
	var text strings.Builder
	for i, digit := range string(p) {
		if dashBefore(i) {
			text.WriteByte('-')
		}
		text.WriteRune(digit)
	}
	return text.String()
}

// params narrow a list to the prefix. Nomad rejects an odd number of digits, so
// the last one goes in a filter.
func (p Prefix) params() []string {
	params := []string{"prefix", p[:len(p)&^1].String()}
	if len(p)%2 == 1 {
		params = append(params, "filter", matchFilters("ID", []string{p.String()}, "")[0])
	}
	return params
}

func notFound(message string) error {
	return verdict.Because(verdict.CodeNotFound, verdict.Subject{}, message)
}

// only picks the single match for what the user typed.
func only[T any](matches []*T, noun, text string, header []string, row func(*T) []string) (*T, error) {
	if len(matches) == 1 {
		return matches[0], nil
	}
	var rows [][]string
	for _, match := range matches {
		rows = append(rows, row(match))
	}
	slices.SortFunc(rows, slices.Compare)
	message := fmt.Sprintf("%q matches %d %ss; give more of the ID", text, len(matches), noun)
	if len(rows) > maxMatches {
		rows = rows[:maxMatches]
		message = fmt.Sprintf("%q matches more than %d %ss; give more of the ID", text, maxMatches, noun)
	}
	return nil, &Ambiguous{Message: message, Matches: append([][]string{header}, rows...)}
}

// ResolveNode finds a node by name, ID or ID prefix, and reads it in full.
func (c *Client) ResolveNode(ctx context.Context, text string) (*model.Node, error) {
	text = strings.TrimSpace(text)
	prefix, isPrefix := ParsePrefix(text)
	if len(prefix) == uuidDigits {
		node, err := c.Node(ctx, prefix.String())
		if err != nil || node != nil {
			return node, err
		}
	}
	filter := "Name matches `(?i)^" + literal(text) + "($|[.])`"
	if isPrefix {
		filter += " or " + matchFilters("ID", []string{prefix.String()}, "")[0]
	}
	nodes, err := nodesQuery("filter", filter).get(ctx, c)
	if err != nil {
		return nil, err
	}
	match, err := PickNode(nodes, text)
	if err != nil {
		return nil, err
	}
	node, err := c.Node(ctx, match.ID)
	if err == nil && node == nil {
		err = noSuchNode(text)
	}
	return node, err
}

func noSuchNode(text string, similar ...*model.Node) error {
	missing := verdict.Because(verdict.CodeNotFound, verdict.Subject{},
		fmt.Sprintf(`No node has the name or ID %q; "nomad node status" lists them`, text))
	for _, node := range similar[:min(len(similar), maxMatches)] {
		missing.Details = append(missing.Details, fmt.Sprintf("Did you mean %q?", node.Name))
	}
	slices.Sort(missing.Details)
	missing.Details = slices.Compact(missing.Details)
	return missing
}

// PickNode finds a node in a list by whole ID, name or ID prefix, in that order.
// "db1" is also hexadecimal, so a word that is a node's short host name is never
// taken for a prefix.
func PickNode(nodes []*model.Node, text string) (*model.Node, error) {
	prefix, isPrefix := ParsePrefix(text)
	where := func(fits func(*model.Node) bool) []*model.Node {
		return slices.DeleteFunc(slices.Clone(nodes), func(n *model.Node) bool { return !fits(n) })
	}
	byID := where(func(n *model.Node) bool { return isPrefix && prefix.Matches(n.ID) })
	exact := where(func(n *model.Node) bool { return n.Name == text })
	anyCase := where(func(n *model.Node) bool { return strings.EqualFold(n.Name, text) })
	short := where(func(n *model.Node) bool { return strings.HasPrefix(strings.ToLower(n.Name), strings.ToLower(text)+".") })
	switch {
	case len(byID) > 0 && len(prefix) == uuidDigits:
		return onlyNode(byID, text)
	case len(exact) > 0:
		return onlyNamesake(exact, text)
	case len(anyCase) > 0:
		return onlyNamesake(anyCase, text)
	case len(byID) > 0 && len(short) == 0:
		return onlyNode(byID, text)
	default:
		return nil, noSuchNode(text, short...)
	}
}

// onlyNamesake picks among nodes of one name. A reinstalled machine leaves its old
// node behind, down, for a day.
func onlyNamesake(nodes []*model.Node, text string) (*model.Node, error) {
	up := slices.DeleteFunc(slices.Clone(nodes), func(n *model.Node) bool { return n.Status == model.NodeDown })
	if len(up) == 1 {
		return up[0], nil
	}
	return onlyNode(nodes, text)
}

func onlyNode(nodes []*model.Node, text string) (*model.Node, error) {
	return only(nodes, "node", text, []string{"ID", "Name", "Datacenter", "Status"}, func(n *model.Node) []string {
		return []string{n.ID, n.Name, n.Datacenter, string(n.Status)}
	})
}

// listParams narrow a list to a prefix and a page. An empty namespace is all.
func listParams(prefix Prefix, namespace string, limit int) []string {
	return append(prefix.params(), "namespace", cmp.Or(namespace, AllNamespaces), "per_page", strconv.Itoa(limit))
}

// Allocations lists allocations by ID prefix.
func (c *Client) Allocations(ctx context.Context, prefix Prefix, namespace string, limit int) ([]*model.Allocation, error) {
	path := withParams("/v1/allocations", append(listParams(prefix, namespace, limit), "task_states", "false")...)
	stubs, err := stubsQuery(call{what: "list allocations", needs: "read-job"}, path).get(ctx, c)
	return slices.DeleteFunc(unwrap(stubs), func(a *model.Allocation) bool { return !prefix.Matches(a.ID) }), err
}

// ListEvaluations lists evaluations by ID prefix.
func (c *Client) ListEvaluations(ctx context.Context, prefix Prefix, namespace string, limit int) ([]*model.Evaluation, error) {
	path := withParams("/v1/evaluations", listParams(prefix, namespace, limit)...)
	evals, err := evaluationsQuery(call{what: "list evaluations", needs: "read-job"}, path).get(ctx, c)
	return slices.DeleteFunc(evals, func(e *model.Evaluation) bool { return !prefix.Matches(e.ID) }), err
}

// absent explains an empty list, which is also what a dead token may get.
func (c *Client) absent(ctx context.Context, noun string, prefix Prefix, namespace string) error {
	if cause := c.tokenFault(ctx); cause != "" {
		return c.explain(ctx, call{what: "look up the " + noun}, &Error{Kind: TokenRejected, Body: cause})
	}
	where := "any namespace that the token can read"
	if namespace != "" && namespace != AllNamespaces {
		where = fmt.Sprintf("namespace %q", namespace)
	}
	return notFound(fmt.Sprintf("No %s in %s has an ID that starts with %q; it may have been garbage-collected",
		noun, where, prefix))
}

// ResolveAllocation finds an allocation by ID prefix, and reads it in full.
func (c *Client) ResolveAllocation(ctx context.Context, prefix Prefix, namespace string) (*model.Allocation, error) {
	id := prefix.String()
	if len(prefix) != uuidDigits {
		matches, err := c.Allocations(ctx, prefix, namespace, maxMatches+1)
		if err != nil {
			return nil, err
		}
		if len(matches) == 0 {
			return nil, c.absent(ctx, "allocation", prefix, namespace)
		}
		match, err := only(matches, "allocation", id,
			[]string{"ID", "Name", "Namespace", "Node", "Status"}, func(a *model.Allocation) []string {
				return []string{a.ID, a.Name, a.Namespace, a.NodeName, string(a.ClientStatus)}
			})
		if err != nil {
			return nil, err
		}
		id = match.ID
	}
	a, err := c.Allocation(ctx, id)
	if err == nil && (a == nil || !inNamespace(a.Namespace, namespace)) {
		return nil, c.absent(ctx, "allocation", prefix, namespace)
	}
	return a, err
}

func inNamespace(actual, wanted string) bool {
	return wanted == "" || wanted == AllNamespaces || actual == wanted
}

// ResolveEvaluation finds an evaluation by ID prefix.
func (c *Client) ResolveEvaluation(ctx context.Context, prefix Prefix, namespace string) (*model.Evaluation, error) {
	if len(prefix) == uuidDigits {
		// This endpoint checks the namespace of the request, then the evaluation's.
		eval, err := query[*model.Evaluation]{
			call:     call{what: fmt.Sprintf("read evaluation %q", model.Short(prefix.String())), needs: "read-job in its namespace"},
			path:     withParams("/v1/evaluation/"+prefix.String(), "namespace", cmp.Or(namespace, AllNamespaces)),
			optional: true, check: object(evaluationID),
		}.get(ctx, c)
		if err == nil && (eval == nil || !inNamespace(eval.Namespace, namespace)) {
			return nil, c.absent(ctx, "evaluation", prefix, namespace)
		}
		return eval, err
	}
	matches, err := c.ListEvaluations(ctx, prefix, namespace, maxMatches+1)
	if err != nil {
		return nil, err
	}
	if len(matches) == 0 {
		return nil, c.absent(ctx, "evaluation", prefix, namespace)
	}
	return only(matches, "evaluation", prefix.String(),
		[]string{"ID", "Job", "Namespace", "Triggered By", "Status"}, func(e *model.Evaluation) []string {
			return []string{e.ID, e.JobID, e.Namespace, string(e.TriggeredBy), string(e.Status)}
		})
}

// JobStub is a job in a list.
type JobStub struct {
	ID          string
	Namespace   string
	ParentID    string
	Status      string
	CreateIndex uint64
}

// ListJobs lists jobs by ID prefix. A limit of 0 is none.
func (c *Client) ListJobs(ctx context.Context, prefix, namespace string, limit int) ([]*JobStub, error) {
	return query[[]*JobStub]{
		call:  call{what: "list jobs", needs: "list-jobs"},
		path:  withParams("/v1/jobs", "prefix", prefix, "namespace", namespace, "per_page", strconv.Itoa(limit)),
		check: objects(func(j *JobStub) string { return j.ID }),
	}.get(ctx, c)
}

// ServiceJobs lists the service jobs that have not been stopped, in every namespace.
func (c *Client) ServiceJobs(ctx context.Context) ([]model.JobKey, error) {
	jobs, err := query[[]*JobStub]{
		call:  call{what: "list jobs", needs: "list-jobs"},
		path:  withParams("/v1/jobs", "namespace", AllNamespaces, "filter", `Type == "service" and Stop == false`),
		check: objects(func(j *JobStub) string { return j.ID }),
	}.get(ctx, c)
	keys := make([]model.JobKey, len(jobs))
	for i, job := range jobs {
		keys[i] = model.JobKey{Namespace: job.Namespace, ID: job.ID}
	}
	return keys, err
}

// ResolveJob finds a job by its whole ID. A prefix is never taken for a job: a
// pipeline whose "web" failed to register must not be told about "web-old".
func (c *Client) ResolveJob(ctx context.Context, id, namespace string) (*model.Job, error) {
	key := model.JobKey{Namespace: cmp.Or(namespace, model.DefaultNamespace), ID: id}
	if key.Namespace != AllNamespaces {
		if job, err := c.Job(ctx, key); err != nil || job != nil {
			return job, err
		}
	}
	similar, err := c.ListJobs(ctx, id, key.Namespace, maxMatches)
	if err != nil && (key.Namespace == AllNamespaces || !Is(err, Denied)) {
		return nil, err
	}
	missing := verdict.Because(verdict.CodeNotFound, verdict.AboutGroup(key, ""),
		fmt.Sprintf("No job in namespace %q has the ID %q", key.Namespace, id))
	var exact []*JobStub
	for _, job := range similar {
		if job.ID == id {
			exact = append(exact, job)
		}
		missing.Details = append(missing.Details, fmt.Sprintf("Did you mean %q?", job.ID))
	}
	if len(exact) == 0 || key.Namespace != AllNamespaces {
		return nil, missing
	}
	match, err := only(exact, "job", id,
		[]string{"ID", "Namespace", "Status"}, func(j *JobStub) []string { return []string{j.ID, j.Namespace, j.Status} })
	if ambiguous, ok := errors.AsType[*Ambiguous](err); ok {
		ambiguous.Message = fmt.Sprintf("%q matches %d jobs; write it as job@namespace", id, len(exact))
	}
	if err != nil {
		return nil, err
	}
	return c.ResolveJob(ctx, id, match.Namespace)
}
