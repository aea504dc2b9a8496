package fit

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// misfit words a group that does not fit.
func (j *planJudge) misfit(group Displaced, fit Group) verdict.Reason {
	job := group.Subject.JobKey()
	name := judge.GroupName(job, group.Subject.TaskGroup)
	details := slices.Clone(fit.Reasons)
	if fit.held != "" {
		details = append(details, "Meanwhile "+fit.held)
	}
	terms := j.planGoal.terms(group)
	if j.couldWait(group) && !terms.Pinned {
		purpose := "let it stay down until the node is back"
		if fit.KeepsData {
			purpose = "let it stay down, without its data, until the node is back"
			details = append(details, consent.Disposable.Advice("give its data up", job)...)
		}
		details = append(details, consent.Pinned.Advice(purpose, job)...)
	}
	message := name + " does not fit on the other nodes"
	switch volumes := hostVolumes(group.Allocations[0], func(model.Volume) bool { return true }); {
	case fit.tie == judge.TiedByVolume && len(volumes) > 0:
		message = fmt.Sprintf("%s is tied to its node by %s", name, volumeNames(volumes))
	case fit.tie != judge.NotTied:
		message += ": none meets its requirements"
	}
	return verdict.Because(verdict.CodeDoesNotFit, group.Subject, message, details...)
}

// hostVolumes names some of the host volumes of a full allocation, as its node does.
func hostVolumes(a *model.Allocation, keep func(model.Volume) bool) (names []string) {
	for volume := range maps.Values(a.Group().Volumes) {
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

func writtenVolumes(a *model.Allocation) []string {
	return hostVolumes(a, func(v model.Volume) bool { return !v.ReadOnly })
}

func volumeNames(volumes []string) string {
	quoted := make([]string, len(volumes))
	for i, volume := range volumes {
		quoted[i] = strconv.Quote(volume)
	}
	if len(volumes) == 1 {
		return "host volume " + quoted[0]
	}
	return "host volumes " + strings.Join(quoted, ", ")
}

// VolumesLeftBehind warns of the writable host volumes of full allocations that are
// about to move. Nomad takes any volume of the same name for the same one.
func VolumesLeftBehind(allocations []*model.Allocation) (warnings []verdict.Reason) {
	for _, a := range slices.SortedFunc(slices.Values(allocations), judge.ByAge) {
		volumes := writtenVolumes(a)
		if len(volumes) == 0 || !a.Live() || a.JobType.PerNode() {
			continue
		}
		warnings = append(warnings, verdict.Because(verdict.CodeVolumeLeftBehind, verdict.AboutAllocation(a),
			fmt.Sprintf("The data of %s in %s stays on node %q", a.Name, volumeNames(volumes), a.NodeName),
			"A replacement uses another node's volume of that name, which has the data only if the storage is shared"))
	}
	return warnings
}
