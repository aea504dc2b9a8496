package hold

import (
	"context"
	"maps"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// sendDrain starts a drain that carries the record.
func sendDrain(ctx context.Context, client *cluster.Client, node *model.Node, record model.NodeRecord, drain cluster.DrainRequest) error {
	since := owner.DrainedSince(node)
	if since.IsZero() && !node.Eligible() {
		// Allocations may have been moved under the hold, before any drain.
		since = record.Hold.Since
	}
	mark := model.DrainMark{
		WasEligible: record.Hold.WasEligible, IgnoreSystem: drain.IgnoreSystem, Since: since,
		Surged: record.Hold.Surged, Record: record,
	}
	meta := map[string]string{}
	for key, value := range drain.Meta {
		if !strings.HasPrefix(key, model.MetaPrefix) {
			meta[key] = value
		}
	}
	maps.Copy(meta, mark.Meta())
	drain.Meta = meta
	return SendMarked(ctx, client, node, drain)
}

// SendMarked sends a drain for a node as last read, and keeps it ours. Two processes
// that wait for the same thing send theirs at the same instant, and Nomad has no
// check-and-set. The later one then makes an update that its mark does not count, as
// somebody else's would be, and so sends the drain once more with the right count.
func SendMarked(ctx context.Context, client *cluster.Client, node *model.Node, drain cluster.DrainRequest) error {
	index, err := client.Write().Drain(ctx, node, drain)
	if err != nil {
		return err
	}
	if ours, _ := owner.OwnDrain(node); ours == nil && node.Draining() {
		return nil
	}
	now, err := client.Node(ctx, node.ID)
	if err != nil || now == nil {
		return err
	}
	mark := now.Mark()
	updates := owner.UpdatesEndingAt(now, index)
	if mark == nil || updates <= mark.Resent {
		return nil
	}
	mark.Resent = updates + 1
	mark.Since = owner.DrainedSince(now)
	drain.Meta = maps.Clone(drain.Meta)
	maps.Copy(drain.Meta, mark.Meta())
	_, err = client.Write().Drain(ctx, now, drain)
	return err
}
