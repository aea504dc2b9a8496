package fit

import (
	"fmt"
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
		advice := consent.Pinned.Advice("let it stay down until the node is back", job)
		if fit.KeepsData {
			advice = consent.Advise("let it stay down until the node is back, and lose its data", job, consent.Disposable, consent.Pinned)
		}
		details = append(details, advice...)
	}
	message := name + " does not fit on the other nodes"
	switch volumes := group.Allocations[0].HostVolumes(func(model.Volume) bool { return true }); {
	case fit.tie == judge.TiedByVolume && len(volumes) > 0:
		message = fmt.Sprintf("%s is tied to its node by %s", name, volumeNames(volumes))
	case fit.tie != judge.NotTied:
		message += ": none meets its requirements"
	}
	return verdict.Because(verdict.CodeDoesNotFit, group.Subject, message, details...)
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
		volumes := a.WrittenVolumes()
		if len(volumes) == 0 || !a.Live() || a.JobType.PerNode() {
			continue
		}
		warnings = append(warnings, verdict.Because(verdict.CodeVolumeLeftBehind, verdict.AboutAllocation(a),
			fmt.Sprintf("The data of %s in %s stays on node %q", a.Name, volumeNames(volumes), a.NodeName),
			"A replacement uses another node's volume of that name, which has the data only if the storage is shared"))
	}
	return warnings
}
