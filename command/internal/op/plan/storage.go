package plan

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const (
	// maxCarriers bounds the other nodes whose storage is read. Room on a sample of a
	// larger cluster is room all the same.
	maxCarriers = 64
	// noAttachLimit is above any real limit on a node's volumes.
	noAttachLimit = 1 << 20
)

// csiState is what the scheduler cannot be asked about in one plan: which nodes have
// the volumes of other namespaces, and how many more each node can attach.
type csiState struct {
	volumes map[model.VolumeKey]model.VolumeReach
	// nodes holds the other nodes that can take work, by ID, and is nil until they are read.
	nodes map[string]model.NodeStorage
	// sampled is set if there may be more.
	sampled bool
}

// readVolumes reads some CSI volumes.
func (p *planner) readVolumes(ctx context.Context, keys []model.VolumeKey) error {
	if p.storage.volumes == nil {
		p.storage.volumes = map[model.VolumeKey]model.VolumeReach{}
	}
	keys = slices.DeleteFunc(slices.Clone(keys), func(key model.VolumeKey) bool { return p.storage.volumes[key].PluginID != "" })
	volumes := make([]model.VolumeReach, len(keys))
	err := cluster.Each(ctx, keys, func(ctx context.Context, i int, key model.VolumeKey) (err error) {
		volumes[i], err = p.client.VolumeReach(ctx, key)
		return err
	})
	for i, key := range keys {
		p.storage.volumes[key] = volumes[i]
	}
	return err
}

func csiVolumesOf(groups []*group) (keys []model.VolumeKey) {
	for _, g := range groups {
		for _, a := range g.displaced.Allocations {
			for _, volume := range g.whole().Volumes {
				if volume.Type == "csi" {
					keys = append(keys, model.VolumeKey{Namespace: a.Namespace, ID: sourceOf(volume, a.IndexSuffix())})
				}
			}
		}
	}
	slices.SortFunc(keys, model.VolumeKey.Compare)
	return slices.Compact(keys)
}

// readCarriers reads the storage of the nodes that could take replacements.
func (p *planner) readCarriers(ctx context.Context) error {
	if p.storage.nodes != nil {
		return nil
	}
	closed := map[string]bool{}
	for _, node := range slices.Concat(p.request.Nodes, p.request.Avoid) {
		closed[node.ID] = true
	}
	limit := maxCarriers + len(closed)
	nodes, err := p.client.NodesInService(ctx, limit, p.plugins()...)
	if err != nil {
		return err
	}
	sampled := len(nodes) >= limit
	nodes = slices.DeleteFunc(nodes, func(n *model.Node) bool { return closed[n.ID] })
	sampled = sampled || len(nodes) > maxCarriers
	nodes = nodes[:min(len(nodes), maxCarriers)]
	read := make([]model.NodeStorage, len(nodes))
	err = cluster.Each(ctx, nodes, func(ctx context.Context, i int, node *model.Node) (err error) {
		read[i], err = p.client.NodeStorage(ctx, node.ID)
		return err
	})
	if err != nil {
		return err
	}
	p.storage.sampled = sampled
	p.storage.nodes = map[string]model.NodeStorage{}
	for i, node := range nodes {
		p.storage.nodes[node.ID] = read[i]
	}
	return nil
}

// plugins lists those of which a node needs one to carry any of the groups' namespaced
// volumes. It is empty if some volume is not known to need one.
func (p *planner) plugins() (ids []string) {
	for _, g := range p.groups {
		for key := range g.scoped {
			if g.whole().Volumes[key].Type != "csi" {
				return nil
			}
		}
	}
	for _, key := range csiVolumesOf(p.groups) {
		id := p.storage.volumes[key].PluginID
		if id == "" {
			return nil
		}
		ids = append(ids, id)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// locateVolumes finds the nodes that have the volumes which a plan in a namespace
// cannot see. The plan of such a group's own job sees them, but not its rivals, and
// takes a right in its own namespace.
func (p *planner) locateVolumes(ctx context.Context, groups []*group, namespace string) error {
	var foreign []*group
	for _, g := range groups {
		g.displaced.Located = false
		g.displaced.Sampled = false
		g.displaced.Caveat = ""
		rival := func(other *group) bool { return other.displaced.Subject.JobKey() != g.displaced.Subject.JobKey() }
		own := g.displaced.Subject.Namespace
		if len(g.scoped) > 0 && own != namespace && (p.denied[own] || slices.ContainsFunc(groups, rival)) {
			foreign = append(foreign, g)
		}
	}
	if len(foreign) == 0 {
		return nil
	}
	err := p.readVolumes(ctx, csiVolumesOf(foreign))
	if err == nil {
		err = p.readCarriers(ctx)
	}
	if ignoreUnreadable(err) != nil {
		return err
	}
	for _, g := range foreign {
		g.displaced.Located = err == nil
		g.displaced.Sampled = g.displaced.Located && p.storage.sampled
		if !g.displaced.Located {
			g.displaced.Caveat = "Other jobs may take the room on the nodes that have its volumes"
		}
	}
	return nil
}

// carriers lists the nodes that have all of a group's namespaced volumes, for the
// allocation with an index.
func (s csiState) carriers(g *group, index string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(s.nodes)), func(id string) bool {
		for key := range g.scoped {
			volume := g.whole().Volumes[key]
			source := sourceOf(volume, index)
			_, has := s.nodes[id].HostVolumes[source]
			if volume.Type == "csi" {
				has = s.nodes[id].Reaches(s.volumes[model.VolumeKey{Namespace: g.displaced.Subject.Namespace, ID: source}])
			}
			if !has {
				return true
			}
		}
		return false
	})
}

// countAttachments doubts the groups whose plugin cannot attach all the volumes that
// move. The scheduler holds a node to its limit, but leaves a plan's own placements
// out of the count (1.11.3).
func (p *planner) countAttachments(ctx context.Context) error {
	keys := csiVolumesOf(p.groups)
	located := slices.ContainsFunc(p.groups, func(g *group) bool { return g.displaced.Located })
	if len(keys) == 0 || (len(keys) == 1 && !located) {
		return nil
	}
	i := slices.IndexFunc(p.groups, func(g *group) bool { return len(csiVolumesOf([]*group{g})) > 0 })
	own, err := p.client.NodeStorage(ctx, p.groups[i].displaced.Allocations[0].NodeID)
	limited := func(plugin model.NodeMounter) bool { return plugin.NodeInfo.MaxVolumes < noAttachLimit }
	if err != nil || !slices.ContainsFunc(slices.Collect(maps.Values(own.CSINodePlugins)), limited) {
		return err
	}
	if err := p.readVolumes(ctx, keys); err != nil {
		return ignoreUnreadable(err)
	}
	if err := p.readCarriers(ctx); err != nil {
		return err
	}
	byPlugin := map[string][]model.VolumeKey{}
	for _, key := range keys {
		plugin := p.storage.volumes[key].PluginID
		byPlugin[plugin] = append(byPlugin[plugin], key)
	}
	for plugin, moving := range byPlugin {
		free, err := p.freeAttachments(ctx, plugin, moving)
		if err != nil {
			return err
		}
		for _, g := range p.groups {
			uses := slices.ContainsFunc(csiVolumesOf([]*group{g}), func(key model.VolumeKey) bool { return slices.Contains(moving, key) })
			if uses && free < len(moving) {
				g.displaced.Caveat = fmt.Sprintf("CSI plugin %q has %d volumes to move, and room to attach %d", plugin, len(moving), free)
			}
		}
	}
	return nil
}

// ignoreUnreadable drops the error for a volume that is gone or hidden, of which the
// plan of its own job tells.
func ignoreUnreadable(err error) error {
	if cluster.Is(err, cluster.Denied, cluster.NotFound) {
		return nil
	}
	return err
}

// freeAttachments counts how many of a plugin's moving volumes the other nodes can
// attach. A volume in use there that cannot be read is taken for one of that plugin's.
func (p *planner) freeAttachments(ctx context.Context, plugin string, moving []model.VolumeKey) (free int, err error) {
	for _, id := range slices.Sorted(maps.Keys(p.storage.nodes)) {
		node := p.storage.nodes[id]
		if free >= len(moving) ||
			!slices.ContainsFunc(moving, func(key model.VolumeKey) bool { return node.Reaches(p.storage.volumes[key]) }) {
			continue
		}
		allocations, err := p.client.NodeAllocations(ctx, id)
		if err != nil {
			return 0, err
		}
		var used []model.VolumeKey
		for _, a := range allocations {
			if !a.Stopped() {
				used = append(used, a.CSIVolumes()...)
			}
		}
		slices.SortFunc(used, model.VolumeKey.Compare)
		used = slices.Compact(used)
		limit := int(min(node.CSINodePlugins[plugin].NodeInfo.MaxVolumes, noAttachLimit))
		if free+limit-len(used) < len(moving) {
			if err := ignoreUnreadable(p.readVolumes(ctx, used)); err != nil {
				return 0, err
			}
			used = slices.DeleteFunc(used, func(key model.VolumeKey) bool {
				return cmp.Or(p.storage.volumes[key].PluginID, plugin) != plugin
			})
		}
		free += max(limit-len(used), 0)
	}
	return free, nil
}
