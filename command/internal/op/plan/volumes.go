package plan

import (
	"maps"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// sortVolumes finds the volumes that belong to a group's namespace: CSI volumes,
// and host volumes that are dynamic on a node that it leaves.
func (p *planner) sortVolumes(g *group) {
	g.scoped = map[string]bool{}
	volumes := g.whole().Volumes
	for _, key := range slices.Sorted(maps.Keys(volumes)) {
		volume := volumes[key]
		dynamic := slices.ContainsFunc(p.request.Nodes, func(n *model.Node) bool {
			return slices.ContainsFunc(g.displaced.Allocations, func(a *model.Allocation) bool {
				return a.NodeID == n.ID && n.HostVolumes[sourceOf(volume, a.IndexSuffix())].ID != ""
			})
		})
		if volume.Type == "csi" || dynamic {
			g.scoped[key] = true
		}
		if dynamic && volume.Sticky {
			g.displaced.StickyVolume = volume.Source
		}
	}
	g.displaced.Unmodelled = len(g.scoped) > 0
}

// sourceOf is the volume that a request means for the allocation with an index.
func sourceOf(volume *api.VolumeRequest, index string) string {
	if volume.PerAlloc {
		return volume.Source + index
	}
	return volume.Source
}

// volumesIn words a group's volumes for a stand-in job in a namespace. It leaves
// out those that cannot be seen from there.
func (g *group) volumesIn(namespace, index string) map[string]*api.VolumeRequest {
	requests := map[string]*api.VolumeRequest{}
	for key, volume := range g.whole().Volumes {
		if g.scoped[key] && namespace != g.displaced.Subject.Namespace {
			continue
		}
		request := *volume
		request.Source = sourceOf(volume, index)
		request.PerAlloc = false
		if volume.Type == "csi" {
			// The real job holds the write claim. A reader needs none, and is held to
			// the same nodes by the volume's plugin and topology.
			request.ReadOnly = true
			request.AccessMode = string(api.CSIVolumeAccessModeMultiNodeReader)
		}
		requests[key] = &request
	}
	return requests
}

// lacksVolumes words the constraint that stands for a group's namespaced volumes.
func (g *group) lacksVolumes() string {
	for key := range g.scoped {
		if g.whole().Volumes[key].Type == "csi" {
			return "cannot mount its CSI volumes"
		}
	}
	return judge.LacksHostVolume
}
