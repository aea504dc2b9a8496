package judge

import (
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// collectedAfter is how long Nomad keeps an ended allocation by default.
const collectedAfter = time.Hour

// Lineage says which of a job's allocations took the place of which. It is the
// only place that matches old to new, and it looks at the whole job, so that two
// commands that each ask about their own allocations never share a replacement.
type Lineage struct {
	// next and previous hold the matches, by ID.
	next, Previous map[string]*model.Allocation
	// Unlinked holds the IDs of the replacements that Nomad has not linked. A
	// placement that was blocked first has no link, and copies no disk.
	Unlinked map[string]bool
}

// Lineage matches the job's allocations, once.
func (j *JobView) Lineage() *Lineage {
	if j.matched != nil {
		return j.matched
	}
	l := &Lineage{next: map[string]*model.Allocation{}, Previous: map[string]*model.Allocation{}, Unlinked: map[string]bool{}}
	j.matched = l
	pointedAt := map[string]bool{}
	var vacant []*model.Allocation
	for _, a := range slices.SortedFunc(slices.Values(slices.Concat(j.Allocations, j.Gone)), ByAge) {
		pointedAt[a.NextAllocation] = true
		switch next := j.Linked(a); {
		case next != nil:
			l.next[a.ID] = next
			l.Previous[next.ID] = a
		case j.ByID[a.ID] == nil || (Vacates(a) && !j.Replaced(a)):
			vacant = append(vacant, a)
		}
	}
	if len(vacant) > 0 {
		l.matchUnlinked(vacant, j.Where(func(a *model.Allocation) bool {
			return !pointedAt[a.ID] && a.RescheduledFrom() == "" && !a.JobType.PerNode()
		}))
	}
	return l
}

// Vacates reports whether an allocation has left a place that Nomad may fill.
func Vacates(a *model.Allocation) bool {
	workOver := a.JobType.Finite() && a.ClientStatus == model.ClientComplete && a.DesiredStatus == model.DesiredRun
	return !a.Live() && !workOver && !a.Dismissed() && !a.DesiredTransition.MigrateDisablePlacement
}

// matchUnlinked gives each newcomer the newest vacant place that fits it. Both
// lists are oldest first.
func (l *Lineage) matchUnlinked(vacant, newcomers []*model.Allocation) {
	sameRole := func(old, a *model.Allocation) bool { return old.DeploymentStatus.Canary == a.DeploymentStatus.Canary }
	for _, fits := range []func(old, a *model.Allocation) bool{
		func(old, a *model.Allocation) bool { return old.Name == a.Name && sameRole(old, a) },
		// Promotion clears the mark of a canary that runs, and of no other.
		func(old, a *model.Allocation) bool {
			return old.Name == a.Name && old.DeploymentStatus.Canary && old.JobVersion == a.JobVersion
		},
		// The scheduler takes the lowest free index, which need not be the old one.
		func(old, a *model.Allocation) bool {
			return sameRole(old, a) && Displaced(old) && madeAfterLeaving(a, old)
		},
	} {
		newcomers = Filter(newcomers, func(a *model.Allocation) bool { return !l.Unlinked[a.ID] })
		for _, a := range newcomers {
			for i, old := range slices.Backward(vacant) {
				if old.CreateIndex >= a.CreateIndex || old.TaskGroup != a.TaskGroup || !fits(old, a) {
					continue
				}
				l.next[old.ID] = a
				l.Previous[a.ID] = old
				l.Unlinked[a.ID] = true
				vacant = slices.Delete(vacant, i, i+1)
				break
			}
		}
	}
}

// Displaced reports whether an allocation left its place through no wish of its job.
func Displaced(a *model.Allocation) bool {
	return a.DesiredTransition.Migrate || a.DesiredStatus == model.DesiredEvict || a.WasLost() || a.StoppedToReschedule()
}

// madeAfterLeaving reports whether a was made once old had been told to stop. Old's last
// change is proof enough, but comes late if it stops slowly.
func madeAfterLeaving(a, old *model.Allocation) bool {
	return a.CreateIndex > old.ModifyIndex || (old.AllocModifyIndex > 0 && a.CreateIndex >= old.AllocModifyIndex)
}

// Replaced reports whether an allocation's link is true, whether or not what it
// points at is still listed. One that is kept after a disconnect goes on pointing
// at its stand-in.
func (j *JobView) Replaced(a *model.Allocation) bool {
	if a.NextAllocation == "" || (a.Live() && a.ClientStatus != model.ClientUnknown) {
		return false
	}
	next := j.ByID[a.NextAllocation]
	switch {
	case a.StoppedToReschedule():
		return true
	case next == nil:
		// An allocation is collected no later than a true successor.
		return PlainlyReplaced(a)
	case a.Reconnected() && a.StoppedToMigrate() && next.RescheduledFrom() == a.ID:
		return false
	}
	for range len(j.Allocations) {
		if !next.StoppedToReschedule() || j.ByID[next.NextAllocation] == nil {
			break
		}
		next = j.ByID[next.NextAllocation]
	}
	return !next.Dismissed()
}

// Lags reports whether the job's list is from before a was linked, and so cannot
// hold its replacement yet. A node's list may be the first to show the link.
func (j *JobView) Lags(a *model.Allocation) bool {
	listed := j.ByID[a.ID]
	return listed != nil && listed.ModifyIndex < a.ModifyIndex && listed.NextAllocation != a.NextAllocation
}

// PlainlyReplaced reports whether an ended allocation has a link that no
// disconnect puts in doubt.
func PlainlyReplaced(a *model.Allocation) bool { return a.NextAllocation != "" && !a.Reconnected() }

// Linked is the listed allocation that a's true link points at, or nil. Only that
// one copies a's disk.
func (j *JobView) Linked(a *model.Allocation) *model.Allocation {
	if !j.Replaced(a) {
		return nil
	}
	return j.ByID[a.NextAllocation]
}

// Next is the allocation that took a's place, linked or not, or nil.
func (j *JobView) Next(a *model.Allocation) *model.Allocation {
	// The caller's copy of a may be newer than the list's.
	if next := j.Linked(a); next != nil {
		return next
	}
	return j.Lineage().next[a.ID]
}

// Chain lists an allocation and its replacements, oldest first.
func (j *JobView) Chain(a *model.Allocation) []*model.Allocation {
	chain := []*model.Allocation{a}
	for next := j.Next(a); next != nil && len(chain) <= len(j.Allocations); next = j.Next(next) {
		chain = append(chain, next)
	}
	return chain
}

// Tip is the last of an allocation's replacements, or the allocation itself.
func (j *JobView) Tip(a *model.Allocation) *model.Allocation {
	chain := j.Chain(a)
	return chain[len(chain)-1]
}

// StoodInFor is the allocation that took its place back from a dismissed stand-in.
// For any other it is the allocation itself.
func (j *JobView) StoodInFor(a *model.Allocation) *model.Allocation {
	if !a.Dismissed() {
		return a
	}
	for _, earlier := range slices.Backward(j.Allocations) {
		// Before 1.6 the link of an allocation that runs is not read.
		if earlier.NextAllocation != a.ID && earlier.ID != a.RescheduledFrom() {
			continue
		}
		a = earlier
		if !a.StoppedToReschedule() {
			break
		}
	}
	return a
}

// failedBefore is the failed attempt that an allocation follows, or nil.
func (j *JobView) failedBefore(a *model.Allocation) *model.Allocation {
	before := j.Lineage().Previous[a.ID]
	// One that was being moved did not fail at its work: a poststop task did.
	if before == nil || before.ClientStatus != model.ClientFailed || before.StoppedToMigrate() || before.JobVersion != a.JobVersion {
		return nil
	}
	return before
}

// reschedules counts the failed attempts at one job version directly behind an
// allocation, back to but not including the one with the ID origin. An operator who
// forces a reschedule starts the count afresh.
func (j *JobView) reschedules(a *model.Allocation, origin string) int {
	count := 0
	oldest := a
	for count < len(j.Allocations) {
		before := j.failedBefore(oldest)
		if before == nil || before.ID == origin || oldest.ID == origin || before.DesiredTransition.ForceReschedule {
			break
		}
		oldest = before
		count++
	}
	if oldest.ID == origin || j.ByID[oldest.RescheduledFrom()] != nil {
		return count
	}
	// The attempts before that were collected. Those that went early still count.
	for _, event := range slices.Backward(oldest.RescheduleTracker.Events) {
		if event.PrevAllocID == origin || time.Duration(a.ModifyTime-event.RescheduleTime) > collectedAfter {
			break
		}
		count++
	}
	return count
}

// Staying reports whether an allocation runs on until somebody moves it.
func Staying(a *model.Allocation) bool { return a.Live() && !a.DesiredTransition.Migrate }

// Migrates reports whether a full allocation's disk follows it to another node.
func Migrates(a *model.Allocation) bool {
	return !a.JobType.PerNode() && a.Group().EphemeralDisk.Migrate
}

// HasLocalData reports whether a full allocation has a disk that is meant to outlast it.
func HasLocalData(a *model.Allocation) bool {
	return Migrates(a) || (!a.JobType.PerNode() && a.Group().EphemeralDisk.Sticky)
}
