package fit

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// LocalData refuses a drain that would part a service from its data, or retire a machine
// that has the only copy of some. The allocations are all that are on one node, in full.
func LocalData(allocations []*model.Allocation, goal drained.Goal) verdict.Verdict {
	j := judge.NewJudgement(&judge.Evidence{}, goal.Goal)
	j.Add(judge.Done(verdict.Subject{}, ""))
	refused := map[verdict.Key]bool{}
	refuse := func(code verdict.Code, a *model.Allocation, message, purpose string, remedy ...string) {
		// The runs of a periodic job are one obstacle.
		key := verdict.Key{Code: code, Subject: verdict.AboutGroup(consent.Addressee(a), a.TaskGroup)}
		if !refused[key] {
			refused[key] = true
			advice := consent.Disposable.Advice(purpose, consent.Addressee(a))
			j.Add(judge.Failed(code, verdict.AboutAllocation(a), j.Names.Allocation(a)+message, append(remedy, advice...)...))
		}
	}
	for _, a := range slices.Backward(slices.SortedFunc(slices.Values(allocations), judge.ByAge)) {
		if goal.Consent.Of(a).Disposable {
			continue
		}
		sticky := judge.HasLocalData(a) && !judge.Migrates(a)
		switch {
		case sticky && a.JobType == model.Service && (judge.Staying(a) || judge.AwaitsReschedule(a)) && (!goal.MayKill || goal.Retire):
			refuse(verdict.CodeDiskLeftBehind, a,
				" has a sticky disk that does not migrate, so its replacement would start on an empty one",
				"leave its data behind", "To take the data along, set migrate = true in its ephemeral_disk block")
		case goal.Retire && a.JobType == model.System && a.Group().EphemeralDisk.Lasts() && !endedByOwner(a):
			refuse(verdict.CodeDiskLeftBehind, a, fmt.Sprintf(" has a sticky disk on node %q, which is to be retired", a.NodeName),
				"lose it with the machine", "To keep its data, run: nomad-ext alloc-disk-save -output=FILE "+judge.ShellWord(a.ID))
		case goal.Retire && abandoned(a):
			refuse(verdict.CodeDiskStranded, a, fmt.Sprintf(" has left its disk on node %q, which is to be retired", a.NodeName),
				"lose it with the machine", "To keep its data, run: nomad-ext alloc-disk-save -output=FILE "+judge.ShellWord(a.ID))
		}
		if volumes := a.WrittenVolumes(); goal.Retire && len(volumes) > 0 {
			refuse(verdict.CodeVolumeLeftBehind, a,
				fmt.Sprintf(" keeps data in %s on node %q, which is to be retired", volumeNames(volumes), a.NodeName),
				"go on once it is saved, or if the storage is shared")
		}
	}
	return j.Found
}

// endedByOwner reports whether an allocation was stopped by a change to its job.
func endedByOwner(a *model.Allocation) bool {
	return !a.Live() && !judge.Displaced(a) && !a.FailedInPlace()
}

// abandoned reports whether a full allocation has ended, not by its owner's wish, with a
// disk that no replacement has copied or will.
func abandoned(a *model.Allocation) bool {
	if !judge.HasLocalData(a) || judge.Staying(a) || (a.JobType.Finite() && judge.Succeeded(a, a.Group())) {
		return false
	}
	failed := a.ClientStatus == model.ClientFailed
	switch {
	case !judge.Migrates(a):
		// A replacement on the same node takes the directory over, and is judged itself.
		return (judge.Displaced(a) && !a.StoppedToReschedule()) || (failed && a.NextAllocation == "")
	case a.WasLost():
		return true
	case judge.Displaced(a) && !a.Live() && !failed:
		// A placement that came later is not linked to it, and copied nothing.
		return a.NextAllocation == ""
	default:
		return a.FailedInPlace() && a.NextAllocation == "" && !judge.MayRunAgain(a, a.Group())
	}
}
