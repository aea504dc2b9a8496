// Package disk looks after migrating disks.
package disk

import (
	"context"
	"fmt"
	"net"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// CollectorRisk warns if a node's client may delete disks before they are copied.
func CollectorRisk(
	ctx context.Context, client *cluster.Client, node *model.Node, allocations []*model.Allocation,
) ([]verdict.Reason, error) {
	collector, err := readCollector(ctx, client, node, allocations)
	return collector.Risks, err
}

func readCollector(
	ctx context.Context, client *cluster.Client, node *model.Node, allocations []*model.Allocation,
) (storage.Collector, error) {
	stats, err := client.HostStats(ctx, node.ID)
	if err != nil {
		return storage.Collector{}, err
	}
	// The collector removes allocations that stopped earlier first.
	present := slices.DeleteFunc(slices.Clone(allocations), (*model.Allocation).Stopped)
	limits := model.DefaultGCLimits
	if settings := client.AgentSettings(ctx, node); settings != nil {
		limits = settings.GC
	}
	return storage.Collector{Risks: storage.CollectorRisk(node, len(present), stats, limits), Known: !limits.Assumed}, nil
}

// Survey is a look at the disks that would leave a node.
type Survey struct {
	// Listings holds the disks by allocation ID.
	Listings  map[string]*model.Listing
	Collector storage.Collector
	// Barriers says, by allocation ID, why Nomad would not even begin to copy a disk.
	Barriers map[string]string
}

// Inspect surveys the migrating disks among a node's allocations.
func Inspect(ctx context.Context, client *cluster.Client, node *model.Node, allocations []*model.Allocation) (Survey, error) {
	survey := Survey{Listings: map[string]*model.Listing{}}
	disks := slices.DeleteFunc(slices.Clone(allocations), func(a *model.Allocation) bool { return !a.Live() || !judge.Migrates(a) })
	if len(disks) == 0 || node.Unreachable() {
		return survey, nil
	}
	var err error
	survey.Collector, err = readCollector(ctx, client, node, allocations)
	if err != nil {
		return survey, err
	}
	survey.Barriers, err = barriers(ctx, client, node, disks)
	if err != nil {
		return survey, err
	}
	var listing *model.Listing
	for _, a := range disks {
		// A silent client would be as slow to fail for each of its other disks.
		if listing == nil || listing.Fault != model.ListingUnreachable {
			listing, err = client.ListDisk(ctx, a, a.Group(), false)
		}
		if err != nil {
			return survey, err
		}
		survey.Listings[a.ID] = listing
	}
	return survey, nil
}

// barriers finds what a listing does not show, since that goes through the servers.
func barriers(
	ctx context.Context, client *cluster.Client, node *model.Node, disks []*model.Allocation,
) (map[string]string, error) {
	cutOff, err := isCutOff(ctx, client, node)
	// The servers gave only the replacement of a sticky disk a token to fetch it with.
	needsSticky := node.RunsAtLeast(0) && !node.RunsAtLeast(1, 5, 4) && client.Rights(ctx) != cluster.NoACLs
	found := map[string]string{}
	for _, a := range disks {
		switch {
		case cutOff:
			found[a.ID] = fmt.Sprintf("Its node advertises %q, which no other host can reach", node.HTTPAddr)
		case needsSticky && !a.Group().EphemeralDisk.Sticky:
			found[a.ID] = "With ACLs before Nomad 1.5.4, migrate = true needs sticky = true"
		}
	}
	return found, err
}

// isCutOff reports whether a node advertises a loopback address in a cluster of several hosts.
// The client of a replacement fetches the disk from that very address.
func isCutOff(ctx context.Context, client *cluster.Client, node *model.Node) (bool, error) {
	const sample = 3
	const own = "unique.network.ip-address"
	advertised, _, _ := net.SplitHostPort(node.HTTPAddr)
	if !net.ParseIP(advertised).IsLoopback() || net.ParseIP(node.Attributes[own]).IsLoopback() {
		return false, nil
	}
	others, err := client.NodesInService(ctx, sample)
	if err != nil {
		return false, err
	}
	for _, stub := range others {
		other, err := client.Node(ctx, stub.ID)
		if err != nil || (other != nil && other.Attributes[own] != node.Attributes[own]) {
			return err == nil, err
		}
	}
	return false, nil
}
