package model

import "slices"

// Topology is a place in a storage system, such as a zone.
type Topology struct{ Segments map[string]string }

// VolumeReach says from where a CSI volume can be mounted.
type VolumeReach struct {
	PluginID   string
	Topologies []Topology
	// Schedulable is false while its plugin lacks a healthy controller or node.
	Schedulable bool
}

// NodeStorage is the part of a node that says what volumes it can mount.
type NodeStorage struct {
	HostVolumes    map[string]struct{}
	CSINodePlugins map[string]NodeMounter
}

// NodeMounter is a CSI plugin on one node.
type NodeMounter struct {
	Healthy  bool
	NodeInfo struct {
		MaxVolumes         int64
		AccessibleTopology Topology
	}
}

// Reaches reports whether the node has a volume's plugin, and lies in one of its places.
func (n NodeStorage) Reaches(volume VolumeReach) bool {
	plugin := n.CSINodePlugins[volume.PluginID]
	within := func(place Topology) bool {
		for key, value := range place.Segments {
			if plugin.NodeInfo.AccessibleTopology.Segments[key] != value {
				return false
			}
		}
		return len(place.Segments) > 0
	}
	placed := len(volume.Topologies) == 0 || slices.ContainsFunc(volume.Topologies, within)
	return volume.Schedulable && plugin.Healthy && placed
}
