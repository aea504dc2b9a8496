package model

import (
	"cmp"
	"slices"
	"strings"
)

// VolumeKey identifies a CSI volume.
type VolumeKey struct{ Namespace, ID string }

// Compare orders keys by namespace, then ID.
func (k VolumeKey) Compare(other VolumeKey) int {
	return cmp.Or(cmp.Compare(k.Namespace, other.Namespace), cmp.Compare(k.ID, other.ID))
}

// CSIVolume is a CSI volume, and who has claimed it.
type CSIVolume struct {
	ID                  string
	PluginID            string
	AccessMode          string
	ControllerRequired  bool
	ControllersHealthy  int
	ControllersExpected int
	// ReadAllocs and WriteAllocs hold the IDs of the allocations with a claim.
	ReadAllocs, WriteAllocs map[string]*struct{}
	// Allocations are the stubs of those that Nomad still has.
	Allocations []Allocation
	ModifyIndex uint64
}

// ClaimedBy reports whether an allocation has a claim. It keeps it after its
// tasks have ended, until the volume has been detached.
func (v *CSIVolume) ClaimedBy(allocID string) bool {
	_, reads := v.ReadAllocs[allocID]
	_, writes := v.WriteAllocs[allocID]
	return reads || writes
}

// SingleNode reports whether the storage attaches the volume to one node at a time.
func (v *CSIVolume) SingleNode() bool { return strings.HasPrefix(v.AccessMode, "single-node") }

// CSIVolumes lists the CSI volumes that a full allocation asks for.
func (a *Allocation) CSIVolumes() []VolumeKey {
	var keys []VolumeKey
	for _, request := range a.Group().Volumes {
		if request.Type != "csi" {
			continue
		}
		id := request.Source
		if i := strings.LastIndex(a.Name, "["); request.PerAlloc && i >= 0 {
			id += a.Name[i:]
		}
		keys = append(keys, VolumeKey{Namespace: a.Namespace, ID: id})
	}
	slices.SortFunc(keys, VolumeKey.Compare)
	return slices.Compact(keys)
}

// PluginRole is one of the two things that a CSI plugin can do. A "monolith" does both.
type PluginRole string

// The roles: a node plugin mounts volumes, and a controller attaches them.
const (
	NodePlugin       PluginRole = "node"
	ControllerPlugin PluginRole = "controller"
)

// PluginDuty is one role in one CSI plugin.
type PluginDuty struct {
	ID   string
	Role PluginRole
}

// PluginDuties lists what a group's tasks do as CSI plugins.
func (g *TaskGroup) PluginDuties() []PluginDuty {
	var duties []PluginDuty
	for _, task := range g.Tasks {
		plugin := task.CSIPluginConfig
		for _, role := range []PluginRole{NodePlugin, ControllerPlugin} {
			if plugin != nil && (plugin.Type == string(role) || plugin.Type == "monolith") {
				duties = append(duties, PluginDuty{ID: plugin.ID, Role: role})
			}
		}
	}
	return duties
}

// Serves reports whether a full allocation has a duty.
func (a *Allocation) Serves(duty PluginDuty) bool {
	return slices.Contains(a.Group().PluginDuties(), duty)
}

// PluginReports is what the servers have heard from a CSI plugin's instances, by node ID.
type PluginReports struct {
	ID                 string
	Nodes, Controllers map[string]CSIPlugin
	ModifyIndex        uint64
}
