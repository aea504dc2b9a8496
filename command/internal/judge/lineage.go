package judge

import (
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// collectedAfter is how long Nomad keeps an ended allocation by default.
const collectedAfter = time.Hour

// lineage says which of a job's allocations took the place of which. It is the
// only place that matches old to new, and it looks at the whole job, so that two
// commands that each ask about their own allocations never share a replacement.
type lineage struct {
	// next and previous hold the matches, by ID.
	next, previous map[string]*model.Allocation
	// unlinked holds the IDs of the replacements that Nomad has not linked. A
	// placement that was blocked first has no link, and copies no disk.
	unlinked map[string]bool
}

func (j *jobView) lineage() *lineage {
	if j.matched != nil {
		return j.matched
	}
	l := &lineage{next: map[string]*model.Allocation{}, previous: map[string]*model.Allocation{}, unlinked: map[string]bool{}}
	j.matched = l
	pointedAt := map[string]bool{}
	var vacant []*model.Allocation
	for _, a := range slices.SortedFunc(slices.Values(slices.Concat(j.allocations, j.gone)), byAge) {
		pointedAt[a.NextAllocation] = true
		switch next := j.linked(a); {
		case next != nil:
			l.next[a.ID] = next
			l.previous[next.ID] = a
		case j.byID[a.ID] == nil || (vacates(a) && !j.replaced(a)):
			vacant = append(vacant, a)
		}
	}
	if len(vacant) > 0 {
		l.matchUnlinked(vacant, j.where(func(a *model.Allocation) bool {
			return !pointedAt[a.ID] && a.RescheduledFrom() == "" && !a.JobType.PerNode()
		}))
	}
	return l
}

// vacates reports whether an allocation has left a place that Nomad may fill.
func vacates(a *model.Allocation) bool {
	workOver := a.JobType.Finite() && a.ClientStatus == model.ClientComplete && a.DesiredStatus == model.DesiredRun
	return !a.Live() && !workOver && !a.Dismissed() && !a.DesiredTransition.MigrateDisablePlacement
}

// matchUnlinked gives each newcomer the newest vacant place that fits it. Both
// lists are oldest first.
func (l *lineage) matchUnlinked(vacant, newcomers []*model.Allocation) {
	sameRole := func(old, a *model.Allocation) bool { return old.DeploymentStatus.Canary == a.DeploymentStatus.Canary }
	for _, fits := range []func(old, a *model.Allocation) bool{
		func(old, a *model.Allocation) bool { return old.Name == a.Name && sameRole(old, a) },
		// Promotion clears the mark of a canary that runs, and of no other.
		func(old, a *model.Allocation) bool {
			return old.Name == a.Name && old.DeploymentStatus.Canary && old.JobVersion == a.JobVersion
		},
		// The scheduler takes the lowest free index, which need not be the old one.
		func(old, a *model.Allocation) bool {
			return sameRole(old, a) && displaced(old) && madeAfterLeaving(a, old)
		},
	} {
		newcomers = filter(newcomers, func(a *model.Allocation) bool { return !l.unlinked[a.ID] })
		for _, a := range newcomers {
			for i, old := range slices.Backward(vacant) {
				if old.CreateIndex >= a.CreateIndex || old.TaskGroup != a.TaskGroup || !fits(old, a) {
					continue
				}
				l.next[old.ID] = a
				l.previous[a.ID] = old
				l.unlinked[a.ID] = true
				vacant = slices.Delete(vacant, i, i+1)
				break
			}
		}
	}
}

// displaced reports whether an allocation left its place through no wish of its job.
func displaced(a *model.Allocation) bool {
	return a.DesiredTransition.Migrate || a.DesiredStatus == model.DesiredEvict || a.WasLost() || a.StoppedToReschedule()
}

// madeAfterLeaving reports whether a was made once old had begun to stop. Old's
// last change is proof enough, but comes late if it stops slowly.
func madeAfterLeaving(a, old *model.Allocation) bool {
	killed := old.FirstEvent(model.EventKilling)
	return a.CreateIndex > old.ModifyIndex || (!killed.IsZero() && a.CreateTime >= killed.UnixNano())
}

// replaced reports whether an allocation's link is true, whether or not what it
// points at is still listed. One that is kept after a disconnect goes on pointing
// at its stand-in.
func (j *jobView) replaced(a *model.Allocation) bool {
	if a.NextAllocation == "" || (a.Live() && a.ClientStatus != model.ClientUnknown) {
		return false
	}
	next := j.byID[a.NextAllocation]
	switch {
	case a.StoppedToReschedule():
		return true
	case next == nil:
		// An allocation is collected no later than a true successor.
		return plainlyReplaced(a)
	case a.Reconnected() && a.StoppedToMigrate() && next.RescheduledFrom() == a.ID:
		return false
	}
	for range len(j.allocations) {
		if !next.StoppedToReschedule() || j.byID[next.NextAllocation] == nil {
			break
		}
		next = j.byID[next.NextAllocation]
	}
	return !next.Dismissed()
}

// lags reports whether the job's list is from before a was linked, and so cannot
// hold its replacement yet. A node's list may be the first to show the link.
func (j *jobView) lags(a *model.Allocation) bool {
	listed := j.byID[a.ID]
	return listed != nil && listed.ModifyIndex < a.ModifyIndex && listed.NextAllocation != a.NextAllocation
}

// plainlyReplaced reports whether an ended allocation has a link that no
// disconnect puts in doubt.
func plainlyReplaced(a *model.Allocation) bool { return a.NextAllocation != "" && !a.Reconnected() }

// linked is the listed allocation that a's true link points at, or nil. Only that
// one copies a's disk.
func (j *jobView) linked(a *model.Allocation) *model.Allocation {
	if !j.replaced(a) {
		return nil
	}
	return j.byID[a.NextAllocation]
}

// next is the allocation that took a's place, linked or not, or nil.
func (j *jobView) next(a *model.Allocation) *model.Allocation {
	// The caller's copy of a may be newer than the list's.
	if next := j.linked(a); next != nil {
		return next
	}
	return j.lineage().next[a.ID]
}

// chain lists an allocation and its replacements, oldest first.
func (j *jobView) chain(a *model.Allocation) []*model.Allocation {
	chain := []*model.Allocation{a}
	for next := j.next(a); next != nil && len(chain) <= len(j.allocations); next = j.next(next) {
		chain = append(chain, next)
	}
	return chain
}

// tip is the last of an allocation's replacements, or the allocation itself.
func (j *jobView) tip(a *model.Allocation) *model.Allocation {
	chain := j.chain(a)
	return chain[len(chain)-1]
}

// stoodInFor is the allocation that took its place back from a dismissed stand-in.
// For any other it is the allocation itself.
func (j *jobView) stoodInFor(a *model.Allocation) *model.Allocation {
	if !a.Dismissed() {
		return a
	}
	for _, earlier := range slices.Backward(j.allocations) {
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
func (j *jobView) failedBefore(a *model.Allocation) *model.Allocation {
	before := j.lineage().previous[a.ID]
	// One that was being moved did not fail at its work: a poststop task did.
	if before == nil || before.ClientStatus != model.ClientFailed || before.StoppedToMigrate() || before.JobVersion != a.JobVersion {
		return nil
	}
	return before
}

// reschedules counts the failed attempts at one job version directly behind an
// allocation, back to but not including the one with the ID origin. An operator who
// forces a reschedule starts the count afresh.
func (j *jobView) reschedules(a *model.Allocation, origin string) int {
	count := 0
	oldest := a
	for count < len(j.allocations) {
		before := j.failedBefore(oldest)
		if before == nil || before.ID == origin || oldest.ID == origin || before.DesiredTransition.ForceReschedule {
			break
		}
		oldest = before
		count++
	}
	if oldest.ID == origin || j.byID[oldest.RescheduledFrom()] != nil {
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
