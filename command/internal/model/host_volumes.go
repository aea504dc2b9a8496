package model

import "slices"

// HostVolumes names those of a full allocation's host volumes that keep accepts.
func (a *Allocation) HostVolumes(keep func(Volume) bool) (names []string) {
	for _, volume := range a.Group().Volumes {
		if volume.Type == "csi" || !keep(volume) {
			continue
		}
		if volume.PerAlloc {
			volume.Source += a.IndexSuffix()
		}
		names = append(names, volume.Source)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// WrittenVolumes names the host volumes that a full allocation may write to.
func (a *Allocation) WrittenVolumes() []string {
	return a.HostVolumes(func(v Volume) bool { return !v.ReadOnly })
}
