package judge

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// WantVolume asks for a CSI volume in Volumes, on behalf of an allocation.
type WantVolume struct {
	Volume  model.VolumeKey
	AllocID string
}

// Key identifies the volume.
func (w WantVolume) Key() string { return w.Volume.Namespace + "/" + w.Volume.ID }

// mounting words a pending part for an allocation that has yet to get its CSI
// volumes. Its client retries a claim without any task event.
func (j *Judgement) mounting(part verdict.Part, job *JobView, a *model.Allocation) verdict.Part {
	spec := job.State.Specs[a.JobVersion]
	if a.CopyOver() || spec.Group(a.TaskGroup) == nil {
		return part
	}
	full := *a
	full.Job = spec
	for i, key := range full.CSIVolumes() {
		volume := j.Evidence.Volumes[key]
		if volume == nil {
			j.Want(WantVolume{Volume: key, AllocID: a.ID})
		}
		holder := otherHolder(volume, a)
		if i == 0 || holder != nil {
			part.Message = fmt.Sprintf("%s waits on %q for volume %q", j.Names.Allocation(a), a.NodeName, key.ID)
		}
		if holder == nil {
			continue
		}
		part.Message += fmt.Sprintf(", which %q still claims on %q", j.Names.ID(holder.ID), holder.NodeName)
		if holder.ClientStatus == model.ClientLost || holder.ClientStatus == model.ClientUnknown {
			part.Notable = true
			part.Details = []string{fmt.Sprintf("Once that machine is surely off, run: nomad volume detach -namespace=%s %s %s",
				ShellWord(key.Namespace), ShellWord(key.ID), ShellWord(holder.NodeID))}
		}
		break
	}
	return part
}

// otherHolder finds an allocation on another node whose claim keeps a volume from one.
func otherHolder(volume *model.CSIVolume, a *model.Allocation) *model.Allocation {
	if volume == nil || !volume.SingleNode() || volume.ClaimedBy(a.ID) {
		return nil
	}
	i := slices.IndexFunc(volume.Allocations, func(b model.Allocation) bool {
		return b.NodeID != a.NodeID && volume.ClaimedBy(b.ID)
	})
	if i < 0 {
		return nil
	}
	return &volume.Allocations[i]
}
