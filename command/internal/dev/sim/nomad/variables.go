package nomad

import (
	"cmp"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var variablePath = regexp.MustCompile(`^[a-zA-Z0-9-_~/]{1,128}$`)

type variable struct {
	Namespace, Path          string
	CreateIndex, ModifyIndex uint64
	CreateTime, ModifyTime   int64
	Items                    map[string]string `json:",omitempty"`
}

func (v *variable) key() string { return v.Namespace + "." + v.Path }

// Variables gives the items of each variable, by path.
func (c *Cluster) Variables() map[string]map[string]string {
	all := map[string]map[string]string{}
	for _, v := range c.variables {
		all[v.Path] = maps.Clone(v.Items)
	}
	return all
}

func ifVariables(handle handler) handler {
	return func(c *Cluster, r *request) reply {
		if c.config.NoVariables {
			return invalidURL(c, r)
		}
		if c.config.LostKeyring {
			return fail("no such key in keyring")
		}
		return handle(c, r)
	}
}

func (c *Cluster) variableFor(r *request) *variable { return find(c.variables, r.namespace()+"."+r.id) }

// listVariables leaves out, with no sign, what the token may not list.
func (c *Cluster) listVariables(r *request) reply {
	listed := where(c.variables, func(v *variable) bool {
		return c.allows(r, Variables) && r.covers(v.Namespace) && strings.HasPrefix(v.Path, r.params.Get("prefix"))
	})
	re := list(c, r, variablesTable, listed, func(v *variable) any {
		stub := *v
		stub.Items = nil
		return stub
	})
	re.rows = ownRows(c, variablesTable, listed, func(v *variable) uint64 { return v.ModifyIndex }, whole).rows
	return re
}

func (c *Cluster) getVariable(r *request) reply {
	v := c.variableFor(r)
	if v == nil {
		return c.missing("variable", variablesTable)
	}
	return one(v, v.ModifyIndex)
}

// conflict gives the answer to a request whose check-and-set fails.
func conflict(r *request, stored *variable) (reply, bool) {
	if stored == nil {
		stored = &variable{Namespace: r.namespace(), Path: r.id}
	}
	failed := r.params.Has("cas") && r.params.Get("cas") != strconv.FormatUint(stored.ModifyIndex, 10)
	return reply{status: http.StatusConflict, value: stored, index: stored.ModifyIndex}, failed
}

// putVariable gives a new index even to the same items, which Nomad encrypts anew.
func (c *Cluster) putVariable(r *request, body *struct{ Items map[string]string }) reply {
	limit := cmp.Or(c.config.VariableKiB, 64)
	size := 0
	for name, value := range body.Items {
		size += len(name) + len(value)
	}
	switch {
	case len(body.Items) == 0:
		return refuse(http.StatusBadRequest, "variable missing required Items object")
	case size > limit<<10:
		return refuse(http.StatusBadRequest, "RPC Error:: 400,variables are limited to %dKiB in total size", limit)
	case !variablePath.MatchString(r.id):
		return refuse(http.StatusBadRequest, "RPC Error:: 400,invalid path %q", r.id)
	}
	v := c.variableFor(r)
	if re, failed := conflict(r, v); failed {
		return re
	}
	index := c.commit(variablesTable)
	if v == nil {
		v = &variable{Namespace: r.namespace(), Path: r.id, CreateIndex: index, CreateTime: c.now().UnixNano()}
		c.variables = insert(c.variables, v)
	}
	v.Items = body.Items
	v.ModifyIndex = index
	v.ModifyTime = c.now().UnixNano()
	return one(v, index)
}

func (c *Cluster) deleteVariable(r *request) reply {
	v := c.variableFor(r)
	if re, failed := conflict(r, v); failed {
		return re
	}
	if v == nil {
		return reply{status: http.StatusNoContent, index: c.commit()}
	}
	c.variables = slices.DeleteFunc(c.variables, func(other *variable) bool { return other == v })
	return reply{status: http.StatusNoContent, index: c.commit(variablesTable)}
}
