package model

import "time"

// RescheduleTracker is the history of failed attempts that an allocation
// inherits. It outlives the attempts themselves.
type RescheduleTracker struct {
	// Events holds the attempts within the policy's interval, or the last six if
	// the policy is unlimited, oldest first.
	Events []RescheduleEvent
	// LastReschedule is missing before 1.8.
	LastReschedule RescheduleOutcome
}

// RescheduleEvent is the replacement of one failed attempt.
type RescheduleEvent struct {
	RescheduleTime int64
	PrevAllocID    string
}

// RescheduleOutcome is how the last try to reschedule an allocation went.
type RescheduleOutcome string

// RescheduleNoRoom marks a failed allocation whose reschedule found no room, and
// is still to come.
const RescheduleNoRoom RescheduleOutcome = "no placement"

// RescheduledFrom is the ID of the allocation that this one was rescheduled for,
// or empty.
func (a *Allocation) RescheduledFrom() string {
	events := a.RescheduleTracker.Events
	if len(events) == 0 {
		return ""
	}
	return events[len(events)-1].PrevAllocID
}

// StoppedToReschedule reports whether the scheduler stopped the allocation
// because it had failed.
func (a *Allocation) StoppedToReschedule() bool { return a.DesiredDescription == describedRescheduled }

// FailedInPlace reports whether the allocation has failed and still holds its
// place in its group, so that a reschedule would be linked to it. Before 1.8 a
// reschedule that finds no room gives the place up.
func (a *Allocation) FailedInPlace() bool {
	return a.ClientStatus == ClientFailed &&
		(a.DesiredStatus == DesiredRun || a.RescheduleTracker.LastReschedule == RescheduleNoRoom)
}

// Reschedulable reports whether a policy leaves a failed allocation another attempt.
func (a *Allocation) Reschedulable(policy ReschedulePolicy) bool {
	if a.JobType.PerNode() {
		return false
	}
	if policy.Unlimited || a.DesiredTransition.ForceReschedule {
		return true
	}
	var failedAt time.Time
	for _, task := range a.TaskStates {
		if task.FinishedAt.After(failedAt) {
			failedAt = task.FinishedAt
		}
	}
	if failedAt.IsZero() {
		failedAt = time.Unix(0, a.ModifyTime)
	}
	used := 0
	for _, event := range a.RescheduleTracker.Events {
		if failedAt.Sub(time.Unix(0, event.RescheduleTime)) < policy.Interval {
			used++
		}
	}
	return used < policy.Attempts
}
