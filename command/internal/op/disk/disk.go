// Package disk looks after migrating disks.
package disk

import (
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// CollectorRisk warns if a node's client may delete disks before they are copied.
func CollectorRisk(ctx context.Context, client *cluster.Client, node *model.Node, allocations []*model.Allocation) ([]verdict.Reason, error) {
	stats, err := client.HostStats(ctx, node.ID)
	if err != nil {
		return nil, err
	}
	// The collector removes allocations that stopped earlier first.
	present := slices.DeleteFunc(slices.Clone(allocations), (*model.Allocation).Stopped)
	return judge.CollectorRisk(node, len(present), stats, client.GCLimits(ctx, node.ID)), nil
}

// Size adds up the files that a listing of an allocation's disk shows, and reports
// whether it could be listed.
func Size(ctx context.Context, client *cluster.Client, a *model.Allocation) (bytes int64, listed bool, err error) {
	listing, err := client.ListDisk(ctx, a, a.Group(), false)
	if err != nil {
		return 0, false, err
	}
	for _, name := range judge.DataFiles(a.Group(), listing) {
		bytes += listing.Files[name].Size
	}
	return bytes, listing.Usable(), nil
}
