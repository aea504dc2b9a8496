package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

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

// Rights is what is known of a token without a look at its policies.
type Rights uint8

// The kinds of rights. Restricted also stands for those that cannot be told.
const (
	Restricted Rights = iota
	Management
	NoACLs
)

// Rights asks what kind of token this is.
func (c *Client) Rights(ctx context.Context) Rights {
	type self struct{ Type, AccessorID string }
	token, err := query[self]{call: call{what: "read the token", brief: forwarded}, path: "/v1/acl/token/self"}.get(ctx, c)
	switch {
	case Says(err, "ACL support disabled"), token.AccessorID == "acls-disabled":
		return NoACLs
	case token.Type == "management":
		return Management
	default:
		return Restricted
	}
}

func (c *Client) hasSecretID() bool {
	digits, _ := ParsePrefix(c.config.Token)
	return len(digits) == uuidDigits && strings.EqualFold(digits.String(), c.config.Token)
}

// tokenFault says what is wrong with the token itself, if anything.
func (c *Client) tokenFault(ctx context.Context) string {
	// This endpoint does not know workload identities.
	if c.config.Token == "" || c.isWorkloadIdentity() {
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
	failure := c.classify(err)
	switch {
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
func (c *Client) BlindSpot(ctx context.Context) (cause string, err error) {
	cause, certain, err := c.blindSpot(ctx)
	c.sightKnown.Store(err == nil && (certain || cause != ""))
	return cause, err
}

// blindSpot is certain if every rule of the token was put to the test.
func (c *Client) blindSpot(ctx context.Context) (cause string, certain bool, err error) {
	if readable, err := c.canReadJobs(ctx, unusedName); err != nil || !readable {
		return `the token lacks read-job on namespace "*"`, true, err
	}
	// A rule for a namespace replaces the wildcard's, so each is put to the test.
	rules := &ruleReader{client: c}
	namespaces, err := rules.namespaces(ctx)
	if err != nil {
		return "", false, err
	}
	for _, pattern := range namespaces {
		if readable, err := c.canReadJobs(ctx, strings.ReplaceAll(pattern, "*", unusedName)); err != nil || !readable {
			return fmt.Sprintf("the token lacks read-job on namespace %q", pattern), true, err
		}
	}
	return "", !rules.incomplete, nil
}

func (c *Client) canReadJobs(ctx context.Context, namespace string) (bool, error) {
	_, err := c.JobAllocations(ctx, model.JobKey{Namespace: namespace, ID: unusedName})
	if Is(err, Denied) {
		return false, nil
	}
	return err == nil, err
}

// ruleReader reads a token's own rules.
type ruleReader struct {
	client *Client
	// incomplete is set once Nomad has kept some of them back.
	incomplete bool
}

// namespaces lists the namespace patterns in the token's own policies,
// as far as it may read them, and as Nomad itself parses them.
func (r *ruleReader) namespaces(ctx context.Context) ([]string, error) {
	type parsedPolicy struct {
		RulesJSON struct{ Namespaces []struct{ Name string } }
	}
	names, err := r.policyNames(ctx)
	if err != nil {
		return nil, err
	}
	var namespaces []string
	for _, name := range names {
		policy, err := mayFail(ctx, r,
			query[parsedPolicy]{call: call{what: "read the token's policy"}, path: "/v1/acl/policy/" + url.PathEscape(name)})
		if err != nil {
			return nil, err
		}
		for _, rule := range policy.RulesJSON.Namespaces {
			if rule.Name != AllNamespaces {
				namespaces = append(namespaces, cmp.Or(rule.Name, model.DefaultNamespace))
			}
		}
	}
	slices.Sort(namespaces)
	return slices.Compact(namespaces), nil
}

// policyNames lists the token's policies, its roles' included.
func (r *ruleReader) policyNames(ctx context.Context) ([]string, error) {
	type links []struct{ Name string }
	if r.client.config.Token == "" {
		return []string{"anonymous"}, nil
	}
	var self token
	var linked links
	var err error
	if r.client.isWorkloadIdentity() {
		// Older servers take "self" for a policy's name, and refuse.
		linked, err = mayFail(ctx, r,
			query[links]{call: call{what: "list the workload identity's policies"}, path: "/v1/acl/policy/self"})
	} else {
		self, err = mayFail(ctx, r, selfTokenQuery)
	}
	if err != nil {
		return nil, err
	}
	for _, role := range self.Roles {
		found, err := mayFail(ctx, r,
			query[struct{ Policies links }]{call: call{what: "read the token's role"}, path: "/v1/acl/role/" + url.PathEscape(role.ID)})
		if err != nil {
			return nil, err
		}
		linked = append(linked, found.Policies...)
	}
	names := self.Policies
	for _, policy := range linked {
		names = append(names, policy.Name)
	}
	return names, nil
}

// isWorkloadIdentity reports whether the token is a JWT.
func (c *Client) isWorkloadIdentity() bool { return strings.Count(c.config.Token, ".") == 2 }

// mayFail reads something that Nomad may refuse, which gives the zero value.
func mayFail[T any](ctx context.Context, r *ruleReader, q query[T]) (T, error) {
	value, err := q.get(ctx, r.client)
	if Is(err, Denied, TokenRejected, NotFound, Refused) {
		r.incomplete = r.incomplete || !Says(err, "acl support disabled")
		err = nil
	}
	return value, err
}
