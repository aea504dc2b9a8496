package nomad

import (
	"net/http"
	"slices"
)

// Right is something that a token may be denied, in every namespace. Every valid
// token may read nodes and jobs.
type Right int

// The rights.
const (
	noToken Right = iota
	anyToken
	Variables
	AllocLifecycle
	// PlanJob is denied only to a token that lacks SubmitJob too.
	PlanJob
	SubmitJob
	ListJobs
	ReadFS
	WriteNodes
	ReadAgent
	ReadOperator
)

// ManagementToken may do anything.
const ManagementToken = "00000000-0000-4000-8000-000000000001"

type token struct {
	management bool
	denied     []Right
}

// NewToken gives the secret of a client token that has all rights but some.
func (c *Cluster) NewToken(denied ...Right) string {
	secret := c.newID()
	c.tokens[secret] = &token{denied: denied}
	return secret
}

func (c *Cluster) allows(r *request, right Right) bool {
	if !c.config.ACL || right == noToken {
		return true
	}
	t := c.tokens[r.Token]
	return t != nil && (!slices.Contains(t.denied, right) || (right == PlanJob && c.allows(r, SubmitJob)))
}

func denied() reply { return refuse(http.StatusForbidden, "Permission denied") }

func guarded(needs Right, handle handler) handler {
	return func(c *Cluster, r *request) reply {
		if !c.allows(r, needs) {
			return denied()
		}
		return handle(c, r)
	}
}

func (c *Cluster) getToken(r *request) reply {
	type self struct {
		AccessorID, Type string
		Policies         []string
	}
	t := c.tokens[r.Token]
	switch {
	case !c.config.ACL:
		return reply{value: self{AccessorID: "acls-disabled", Type: "client", Policies: []string{"acls-disabled"}}}
	case r.Token == "":
		return reply{value: self{AccessorID: "anonymous", Type: "client", Policies: []string{"anonymous"}}}
	case t == nil:
		return denied()
	case t.management:
		return reply{value: self{AccessorID: idOf(r.Token), Type: "management"}}
	default:
		return reply{value: self{AccessorID: idOf(r.Token), Type: "client", Policies: []string{"simulated"}}}
	}
}

// getPolicy tells only which namespaces the policy names.
func (c *Cluster) getPolicy(r *request) reply {
	if !c.config.ACL {
		return refuse(http.StatusBadRequest, "ACL support disabled")
	}
	type namespace struct{ Name string }
	type rules struct{ Namespaces []namespace }
	return reply{value: struct {
		Name      string
		RulesJSON rules
	}{r.id, rules{[]namespace{{"*"}}}}}
}

func (c *Cluster) listNamespaces(*request) reply {
	var namespaces []struct{ Name string }
	for _, name := range slices.Sorted(slices.Values(c.config.Namespaces)) {
		namespaces = append(namespaces, struct{ Name string }{name})
	}
	return one(namespaces, 1)
}
