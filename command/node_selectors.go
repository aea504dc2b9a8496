package command

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// selection is a set of nodes, by name or by what they have in common.
type selection struct {
	names                       []string
	all                         bool
	classes, datacenters, pools []string
	meta                        map[string]string
}

func (sel *selection) declare(f *flagSet, m *Meta, c definition) {
	defer f.under(selectorSection)()
	f.toggle(&sel.all, "all", "Select every node.")
	f.list(&sel.classes, "class", "name", "Select the nodes of this class.",
		m.predict(c, findNodeField(func(n *model.Node) string { return n.NodeClass })))
	f.list(&sel.datacenters, "datacenter", "name", "Select the nodes in this datacenter.",
		m.predict(c, findNodeField(func(n *model.Node) string { return n.Datacenter })))
	f.list(&sel.pools, "pool", "name", "Select the nodes in this node pool.",
		m.predict(c, findNodeField(func(n *model.Node) string { return n.NodePool })))
	f.pairs(&sel.meta, "node-meta", "Select the nodes with this metadata.")
}

func (sel *selection) hasSelector() bool {
	return sel.all || len(sel.classes)+len(sel.datacenters)+len(sel.pools)+len(sel.meta) > 0
}

func (sel *selection) empty() bool { return len(sel.names) == 0 && !sel.hasSelector() }

// read takes the names from the arguments. It makes no request.
func (sel *selection) read(ctx context.Context, m *Meta, args []string) error {
	sel.trim()
	given, err := m.readArguments(ctx, args, listSeparators)
	sel.names = given.names
	if err == nil && len(args) > 0 && (sel.hasSelector() || len(sel.names) == 0) {
		return usageError("Either name nodes or select them with flags")
	}
	return err
}

// trim drops what a shell variable or a Windows file leaves around a selector's value.
func (sel *selection) trim() {
	for _, values := range [][]string{sel.classes, sel.datacenters, sel.pools} {
		for i, value := range values {
			values[i] = trimmed(value)
		}
	}
	for key, value := range sel.meta {
		sel.meta[key] = trimmed(value)
	}
}

func trimmed(text string) string { return strings.TrimFunc(text, isBlank) }

// String is the same for the same selection, however it was spelled out.
func (sel *selection) String() string {
	sorted := func(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }
	return fmt.Sprintf("%q %q %q %q %q", sorted(sel.names), sorted(sel.classes),
		sorted(sel.datacenters), sorted(sel.pools), sel.meta)
}

// resolve reads the selected nodes in full, ordered by name. Different selectors
// must all hold; the values of a repeated one are alternatives.
func (sel *selection) resolve(ctx context.Context, s wait.Session) ([]*model.Node, error) {
	known, err := s.Client.Nodes(ctx)
	if err != nil {
		return nil, err
	}
	if err := sel.refuseFieldSlips(known); err != nil {
		return nil, err
	}
	var stubs []*model.Node
	// An exact match wins, and spares a long list of names a search for each.
	exact := map[string][]*model.Node{}
	for _, node := range known {
		exact[node.Name] = append(exact[node.Name], node)
		exact[node.ID] = append(exact[node.ID], node)
	}
	for _, name := range sel.names {
		candidates := exact[name]
		if len(candidates) == 0 {
			candidates = known
		}
		node, err := cluster.PickNode(candidates, name)
		if err != nil {
			return nil, err
		}
		stubs = append(stubs, node)
	}
	for _, n := range known {
		if sel.hasSelector() && sel.selects(n) {
			stubs = append(stubs, n)
		}
	}
	nodes, err := inFull(ctx, s, distinct(stubs, func(n *model.Node) string { return n.ID }))
	if err != nil {
		return nil, err
	}
	if err := sel.refuseMetaSlips(nodes); err != nil {
		return nil, err
	}
	nodes = slices.DeleteFunc(nodes, sel.rejects)
	if len(nodes) == 0 {
		return nil, verdict.Because(verdict.CodeNotFound, verdict.Subject{},
			`No node matches the selection; "nomad node status -verbose" lists them`)
	}
	slices.SortFunc(nodes, func(a, b *model.Node) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return nodes, nil
}

// inFull reads the nodes of some stubs, and leaves out those that have gone.
func inFull(ctx context.Context, s wait.Session, stubs []*model.Node) ([]*model.Node, error) {
	nodes := make([]*model.Node, len(stubs))
	err := cluster.Each(ctx, stubs, func(ctx context.Context, i int, stub *model.Node) (err error) {
		nodes[i], err = s.Client.Node(ctx, stub.ID)
		return err
	})
	return slices.DeleteFunc(nodes, func(node *model.Node) bool { return node == nil }), err
}

// rejects applies -node-meta, which only a full node can answer.
func (sel *selection) rejects(node *model.Node) bool {
	for key, want := range sel.meta {
		if value, set := node.Meta[key]; !set || trimmed(value) != want {
			return true
		}
	}
	return false
}

// selects applies the selectors that a node's stub can answer.
func (sel *selection) selects(n *model.Node) bool {
	among := func(values []string, value string) bool {
		return len(values) == 0 || slices.Contains(values, trimmed(value))
	}
	return among(sel.classes, n.NodeClass) && among(sel.datacenters, n.Datacenter) && among(sel.pools, poolOf(n))
}

// poolOf takes a Nomad before 1.6, which has no pools, to have only the default one.
func poolOf(n *model.Node) string { return cmp.Or(n.NodePool, "default") }
