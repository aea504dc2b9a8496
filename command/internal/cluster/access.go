package cluster

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl"
	"github.com/hashicorp/hcl/hcl/ast"
	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// unusedName stands for any namespace or job that has no rule of its own.
const unusedName = "nomad-ext-probe"

type token struct {
	Policies       []string
	Roles          []struct{ ID string }
	ExpirationTime time.Time
}

var selfTokenQuery = query[token]{call: call{what: "read the token", needs: "to be valid"}, path: "/v1/acl/token/self"}

func (c *Client) hasSecretID() bool {
	digits, _ := ParsePrefix(c.config.Token)
	return len(digits) == uuidDigits && strings.EqualFold(digits.String(), c.config.Token)
}

// awaitTokens returns once the servers know their tokens, or with the passing
// error that says they do not yet. A server looks a token up before it waits for
// a leader, so one that has just started refuses valid ones (seen on 1.11.3).
func (c *Client) awaitTokens(ctx context.Context) *Error {
	ctx, cancel := context.WithTimeout(ctx, firstDeadline)
	defer cancel()
	if _, err := selfTokenQuery.once(ctx, c, api.QueryOptions{}); err != nil && c.classify(err).Kind == Passing {
		return c.classify(err)
	}
	return nil
}

// tokenFault says what is wrong with the token itself, if anything.
func (c *Client) tokenFault(ctx context.Context) string {
	// A workload identity is a JWT, which this endpoint does not know.
	if c.config.Token == "" || strings.Count(c.config.Token, ".") == 2 {
		return ""
	}
	if !c.hasSecretID() {
		return "it is not a UUID"
	}
	ctx, cancel := context.WithTimeout(ctx, firstDeadline)
	defer cancel()
	self, err := selfTokenQuery.once(ctx, c, api.QueryOptions{})
	if err == nil {
		// Before 1.7 an expired token can still read itself.
		if expiry := self.value.ExpirationTime; !expiry.IsZero() && expiry.Before(c.Now().Add(time.Second)) {
			return "it has expired"
		}
		return ""
	}
	switch failure := c.classify(err); {
	case Says(failure, "expired"):
		return "it has expired"
	case failure.Kind == TokenRejected, failure.Status == http.StatusNotFound, failure.Status == http.StatusForbidden:
		return "it is unknown, or was deleted"
	default:
		return ""
	}
}

// BlindSpot says why the token may see only some of a node's allocations, or is
// empty if no reason can be found. Nomad leaves the unreadable ones out of a
// node's list without any sign.
func (c *Client) BlindSpot(ctx context.Context) (string, error) {
	if readable, err := c.canReadJobs(ctx, unusedName); err != nil || !readable {
		return `the token lacks read-job on namespace "*"`, err
	}
	// A rule for a namespace replaces the wildcard's, so each is put to the test.
	namespaces, err := c.namespacesWithRules(ctx)
	if err != nil {
		return "", err
	}
	for _, pattern := range namespaces {
		if readable, err := c.canReadJobs(ctx, strings.ReplaceAll(pattern, "*", unusedName)); err != nil || !readable {
			return fmt.Sprintf("the token lacks read-job on namespace %q", pattern), err
		}
	}
	return "", nil
}

// VisibleAllocations reads a node's allocations, and reports whether the answer
// proves that some were left out: its index is that of the newest, seen or not.
func (c *Client) VisibleAllocations(ctx context.Context, nodeID string) (allocations []*model.Allocation, hidden bool, err error) {
	a, err := nodeAllocationsQuery(nodeID).read(ctx, c)
	newest := func(alloc *model.Allocation) bool { return alloc.ModifyIndex >= a.index }
	return a.value, len(a.value) > 0 && !slices.ContainsFunc(a.value, newest), err
}

func (c *Client) canReadJobs(ctx context.Context, namespace string) (bool, error) {
	_, err := c.JobAllocations(ctx, model.JobKey{Namespace: namespace, ID: unusedName})
	if Is(err, Denied) {
		return false, nil
	}
	return err == nil, err
}

// namespacesWithRules lists the namespace patterns in the token's own policies,
// as far as it may read them.
func (c *Client) namespacesWithRules(ctx context.Context) ([]string, error) {
	self := token{Policies: []string{"anonymous"}}
	if c.config.Token != "" {
		var err error
		if self, err = mayFail(ctx, c, selfTokenQuery); err != nil {
			return nil, err
		}
	}
	for _, role := range self.Roles {
		linked, err := mayFail(ctx, c, query[struct{ Policies []struct{ Name string } }]{
			call: call{what: "read the token's role"}, path: "/v1/acl/role/" + url.PathEscape(role.ID),
		})
		if err != nil {
			return nil, err
		}
		for _, policy := range linked.Policies {
			self.Policies = append(self.Policies, policy.Name)
		}
	}
	var namespaces []string
	for _, name := range self.Policies {
		policy, err := mayFail(ctx, c, query[struct{ Rules string }]{
			call: call{what: "read the token's policy"}, path: "/v1/acl/policy/" + url.PathEscape(name),
		})
		if err != nil {
			return nil, err
		}
		namespaces = append(namespaces, ruleNamespaces(policy.Rules)...)
	}
	slices.Sort(namespaces)
	return slices.DeleteFunc(slices.Compact(namespaces), func(pattern string) bool { return pattern == AllNamespaces }), nil
}

// mayFail reads something that Nomad may refuse, which gives the zero value.
func mayFail[T any](ctx context.Context, c *Client, q query[T]) (T, error) {
	value, err := q.get(ctx, c)
	if Is(err, Denied, TokenRejected, NotFound, Refused) {
		err = nil
	}
	return value, err
}

// ruleNamespaces finds the namespace patterns in a policy, which is HCL or JSON.
// Too many do no harm, since Nomad is asked about each.
func ruleNamespaces(rules string) (namespaces []string) {
	// The parser panics on some bad input, which Nomad would not have stored.
	defer func() { _ = recover() }()
	file, err := hcl.Parse(rules)
	if err != nil {
		return nil
	}
	label := func(item *ast.ObjectItem) string { return fmt.Sprint(item.Keys[0].Token.Value()) }
	for _, rule := range file.Node.(*ast.ObjectList).Filter("namespace").Items {
		if len(rule.Keys) > 0 {
			namespaces = append(namespaces, label(rule))
			continue
		}
		// Without a label it is the default namespace's rule, or holds the labelled ones.
		namespaces = append(namespaces, model.DefaultNamespace)
		ast.Walk(rule.Val, func(node ast.Node) (ast.Node, bool) {
			item, isItem := node.(*ast.ObjectItem)
			if isItem {
				namespaces = append(namespaces, label(item))
			}
			return node, !isItem
		})
	}
	return namespaces
}
