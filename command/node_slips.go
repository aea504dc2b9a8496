package command

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// A slip is a name or a selector that no node has, but that some node has nearly: in
// another letter case, in quotes, or as one of several words. Where a selection of
// nothing would be an answer, as for -until=gone, a slip must not give it.

// refuseSlips checks a selection against the nodes that are registered now.
func (sel *selection) refuseSlips(ctx context.Context, s wait.Session) error {
	known, err := s.Client.Nodes(ctx)
	if err != nil {
		return err
	}
	if err := cmp.Or(sel.refuseNameSlips(known), sel.refuseFieldSlips(known)); err != nil || len(sel.meta) == 0 {
		return err
	}
	nodes, err := inFull(ctx, s, slices.DeleteFunc(known, func(n *model.Node) bool { return !sel.selects(n) }))
	if err != nil {
		return err
	}
	return sel.refuseMetaSlips(nodes)
}

// refuseNameSlips ignores letter case, as every search for a name does.
func (sel *selection) refuseNameSlips(stubs []*model.Node) error {
	var typed, actual []string
	for _, name := range sel.names {
		typed = append(typed, strings.ToLower(name))
	}
	for _, n := range stubs {
		actual = append(actual, strings.ToLower(n.Name), n.ID, model.Short(n.ID))
	}
	return refuseSlip("name", typed, actual)
}

func (sel *selection) refuseFieldSlips(stubs []*model.Node) error {
	return cmp.Or(
		refuseSlip("class", sel.classes, keysOf(stubs, func(n *model.Node) string { return n.NodeClass })),
		refuseSlip("datacenter", sel.datacenters, keysOf(stubs, func(n *model.Node) string { return n.Datacenter })),
		refuseSlip("pool", sel.pools, keysOf(stubs, poolOf)),
	)
}

func (sel *selection) refuseMetaSlips(nodes []*model.Node) error {
	var keys []string
	for _, n := range nodes {
		keys = slices.AppendSeq(keys, maps.Keys(n.Meta))
	}
	for _, key := range slices.Sorted(maps.Keys(sel.meta)) {
		values := keysOf(nodes, func(n *model.Node) string { return n.Meta[key] })
		err := cmp.Or(refuseSlip("metadata key", []string{key}, keys), refuseSlip("metadata "+key, []string{sel.meta[key]}, values))
		if err != nil {
			return err
		}
	}
	return nil
}

// refuseSlip compares what was typed with the values that nodes have.
func refuseSlip(field string, typed, actual []string) error {
	exact := map[string]bool{}
	similar := map[string]string{}
	for _, value := range actual {
		exact[trimmed(value)] = true
		similar[strings.ToLower(trimmed(value))] = value
	}
	for _, value := range typed {
		lower := strings.ToLower(value)
		for _, word := range append([]string{lower}, words(lower, listSeparators)...) {
			if meant := similar[word]; meant != "" && !exact[value] {
				return verdict.Because(verdict.CodeNotFound, verdict.Subject{},
					fmt.Sprintf("No node has the %s %.60q; did you mean %q?", field, value, meant))
			}
		}
	}
	return nil
}
