package nomad

import (
	"slices"
	"time"
)

func (a *allocation) failedAt() time.Time {
	for _, task := range a.TaskStates {
		return task.FinishedAt
	}
	return time.Unix(0, a.ModifyTime)
}

// rescheduleDelay gives how long after its failure an allocation is replaced, if its
// policy has an attempt left. Every delay function but "constant" doubles.
func (a *allocation) rescheduleDelay() (delay time.Duration, allowed bool) {
	policy := a.group().ReschedulePolicy
	if policy == nil {
		return 0, false
	}
	events := valueOf(a.RescheduleTracker).Events
	recent := where(events, func(e rescheduleEvent) bool {
		return a.failedAt().Sub(time.Unix(0, e.RescheduleTime)) < *policy.Interval
	})
	delay = *policy.Delay
	if len(events) > 0 && *policy.DelayFunction != "constant" {
		delay = min(2*events[len(events)-1].Delay, *policy.MaxDelay)
	}
	return delay, *policy.Unlimited || len(recent) < *policy.Attempts
}

// rescheduleDue reports whether to replace a failed allocation now, and otherwise
// notes when. Like Nomad, it holds the client's time of the failure against the leader's.
func (p *plan) rescheduleDue(a *allocation) bool {
	if a.DesiredTransition.ForceReschedule {
		return true
	}
	delay, allowed := a.rescheduleDelay()
	if !allowed || a.dismissed() || (p.deployment.failed() && a.DeploymentID == p.deployment.ID) {
		return false
	}
	due := a.failedAt().Add(delay)
	if due.Sub(p.cluster.now()) > time.Second {
		p.later = append(p.later, delayed{a, due})
		return false
	}
	return true
}

// trackReschedule hands the history of failures on.
func (c *Cluster) trackReschedule(failed, next *allocation) {
	delay, _ := failed.rescheduleDelay()
	events := valueOf(failed.RescheduleTracker).Events
	failed.RescheduleTracker = &rescheduleTracker{Events: events, LastReschedule: "ok"}
	event := rescheduleEvent{c.now().UnixNano(), failed.ID, failed.NodeID, delay}
	events = append(slices.Clip(events[max(0, len(events)-5):]), event)
	next.RescheduleTracker = &rescheduleTracker{Events: events, LastReschedule: "ok"}
}
