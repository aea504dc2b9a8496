package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// unusedName stands for any namespace or job that has no rule of its own.
const unusedName = "nomad-ext-probe"

type token struct {
	Type           string
	Policies       []string
	Roles          []struct{ ID string }
	ExpirationTime time.Time
}

var selfTokenQuery = query[token]{call: call{what: "read the token", needs: "to be valid"}, path: "/v1/acl/token/self"}

// tokenFault says what is wrong with the token itself, if anything.
func (c *Client) tokenFault(ctx context.Context) string {
	// A workload identity is a JWT, which this endpoint does not know.
	if c.config.Token == "" || strings.Count(c.config.Token, ".") == 2 {
		return ""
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
	case failure.Kind == TokenRejected, failure.Status == http.StatusNotFound, failure.Status == http.StatusForbidden, Says(failure, "36 characters"):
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

var namespaceRule = regexp.MustCompile(`(?i)\bnamespace"?\s*(?:"([^"]*)"|([\w.-]+))?\s*=?\s*\{`)

// ruleNamespaces finds the namespace patterns in a policy, which is HCL or JSON.
// Too many do no harm, since Nomad is asked about each.
func ruleNamespaces(rules string) []string {
	var namespaces []string
	var document struct{ Namespace json.RawMessage }
	if json.Unmarshal([]byte(rules), &document) == nil {
		blocks := make([]map[string]json.RawMessage, 1)
		if json.Unmarshal(document.Namespace, &blocks[0]) != nil {
			_ = json.Unmarshal(document.Namespace, &blocks)
		}
		for _, block := range blocks {
			namespaces = slices.AppendSeq(namespaces, maps.Keys(block))
		}
		return namespaces
	}
	for _, match := range namespaceRule.FindAllStringSubmatch(rules, -1) {
		if name := match[1] + match[2]; name != "" {
			namespaces = append(namespaces, name)
		} else {
			namespaces = append(namespaces, model.DefaultNamespace)
		}
	}
	return namespaces
}
