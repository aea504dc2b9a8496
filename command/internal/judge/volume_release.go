package judge

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const (
	// unmountReportLag is how long a client may sit on a node event. It sends
	// them 5 to 10 seconds after the last, and a failed unmount's retries put
	// that off.
	unmountReportLag = 30 * time.Second
	// releaseGrace is how long a release may take beyond the drain's deadline.
	// What the deadline stops can only unmount after it.
	releaseGrace = 30 * time.Second
	// slowRelease is when a release is worth an operator's attention.
	slowRelease = time.Minute
	// detachProofWait is how long another node is given to attach a volume.
	detachProofWait = 30 * time.Second
	// sameSweep is how close together two stops are that one drain ordered at once.
	sameSweep = 3 * time.Second
	// keptNodeEvents is how many events Nomad keeps of a node.
	keptNodeEvents = 10
)

// VolumeUse is a CSI volume, and the allocations on a node that have used it and ended.
type VolumeUse struct {
	Key model.VolumeKey
	// Volume is nil if it is no longer registered.
	Volume *model.CSIVolume
	// Users are full allocations, in a stable order.
	Users []*model.Allocation
	// Drained are the users that ended during this drain.
	Drained []*model.Allocation
	// Unmounts are the node's reports about the volume, oldest first.
	Unmounts []model.NodeEvent
	// Lasted is how long the volume has been seen claimed by its users, or else released.
	Lasted time.Duration
	// Reported is set if one of Unmounts has arrived in that time.
	Reported bool
}

// Claimant is the first user that still has its claim, or nil.
func (u VolumeUse) Claimant() *model.Allocation {
	for _, a := range u.Users {
		if u.Volume != nil && u.Volume.ClaimedBy(a.ID) {
			return a
		}
	}
	return nil
}

// UnmountOf gives the ID of the volume whose unmount a node event reports, if it does.
func UnmountOf(event model.NodeEvent) (volumeID string, ok bool) {
	return event.Details["volume_id"], event.Message == "Unmount volume"
}

// release judges whether a node has let go of a volume. An allocation is
// "complete" before its volume is unmounted, and its claim goes with the
// detach. But Nomad also detaches and releases a volume whose unmount failed
// (1.3 to 1.11), which only a node event tells.
func (j *judgement) release(s StorageSnapshot, use VolumeUse) verdict.Part {
	if claimant := use.Claimant(); claimant != nil {
		return j.claimed(s, use, claimant)
	}
	subject := verdict.AboutAllocation(use.Users[0])
	released := done(subject, fmt.Sprintf("Volume %q is unmounted, detached and released", use.Key.ID))
	mounters := filter(use.Drained, func(a *model.Allocation) bool { return !lastRan(a).IsZero() })
	if use.Volume == nil || len(mounters) == 0 {
		// Nothing is said, or a drain would list the volumes of long ago.
		return done(subject, "")
	}
	if part, open := j.unmount(s, use, mounters); open {
		return part
	}
	if controller := s.controllerCutOff(use, mounters); controller != nil && !attachedElsewhere(use.Volume, s.Node.ID) {
		return j.detachInDoubt(s, use, controller)
	}
	return released
}

func (j *judgement) claimed(s StorageSnapshot, use VolumeUse, claimant *model.Allocation) verdict.Part {
	subject := verdict.AboutAllocation(claimant)
	state := fmt.Sprintf("Volume %q is still claimed on node %q", use.Key.ID, s.Node.Name)
	advice := fmt.Sprintf(`Read the logs of CSI plugin %q; "nomad volume detach" tries again`, use.Volume.PluginID)
	switch {
	case s.Node.Unreachable():
		return failed(verdict.CodeVolumeClaimed, subject, fmt.Sprintf("%s, which is %s", state, s.Node.Status), advice)
	case s.Overdue && use.Lasted >= releaseGrace:
		return failed(verdict.CodeVolumeClaimed, subject, state+" after the deadline", advice)
	case use.Lasted >= slowRelease:
		return waiting(verdict.CodeVolumeClaimed, subject, state, advice).AsNotable().Polled()
	default:
		return waiting(verdict.CodeVolumeReleasing, subject, fmt.Sprintf("Volume %q is being unmounted and detached", use.Key.ID)).Polled()
	}
}

// unmount gives a part unless the unmounts are as sure as they will get.
func (j *judgement) unmount(s StorageSnapshot, use VolumeUse, mounters []*model.Allocation) (part verdict.Part, open bool) {
	subject := verdict.AboutAllocation(mounters[0])
	first := lastRan(slices.MinFunc(mounters, byLastRan))
	last := lastRan(slices.MaxFunc(mounters, byLastRan))
	reports := filter(use.Unmounts, func(e model.NodeEvent) bool { return e.Timestamp.After(first) })
	successes := filter(reports, func(e model.NodeEvent) bool { return e.Details["success"] == "true" })
	plugins := s.serving(model.PluginDuty{ID: use.Volume.PluginID, Role: model.NodePlugin})
	pluginUp := slices.ContainsFunc(plugins, (*model.Allocation).Live)
	mounted := fmt.Sprintf("Volume %q is still mounted on node %q", use.Key.ID, s.Node.Name)
	const danger = "Nomad has released it all the same, so another node may be using it too"

	if len(reports) > 0 && reports[len(reports)-1].Details["success"] != "true" {
		cause := "The unmount failed: " + reports[len(reports)-1].Details["error"]
		if pluginUp && !s.Node.Unreachable() && (!s.Overdue || use.Lasted < releaseGrace) {
			return waiting(verdict.CodeVolumeMounted, subject, mounted+"; Nomad tries again", cause, danger).AsNotable().Polled(), true
		}
		return failed(verdict.CodeVolumeMounted, subject, mounted+"; unmount it there", cause, danger), true
	}
	// A report names no allocation, and an unmount is often reported twice. So with
	// several users, it takes a report that was sent after the last claim went.
	complete := len(mounters) == 1 || use.Reported || !pluginUp || use.Lasted >= unmountReportLag
	if complete && len(successes) >= len(mounters) {
		return verdict.Part{}, false
	}

	// Without a plugin Nomad does not try to unmount, and reports nothing.
	outlived := len(plugins) > 0 && !slices.ContainsFunc(plugins, func(p *model.Allocation) bool { return !p.Stopped() || lastRan(p).After(last) })
	forgotten := len(s.Node.Events) >= keptNodeEvents && s.Node.Events[0].Timestamp.After(first)
	switch {
	case use.Lasted < unmountReportLag && !s.Node.Unreachable() && (pluginUp || !forgotten):
		return waiting(verdict.CodeVolumeReleasing, subject, fmt.Sprintf("Volume %q is released; its node has yet to report the unmount", use.Key.ID)).Polled(), true
	case outlived:
		return failed(verdict.CodeVolumeMounted, subject, mounted+"; unmount it there", "Its plugin stopped before the allocation did", danger), true
	case s.Node.Unreachable() && !forgotten:
		return failed(verdict.CodeVolumeMounted, subject, fmt.Sprintf("Volume %q was not seen to be unmounted from node %q, which is %s", use.Key.ID, s.Node.Name, s.Node.Status)), true
	}
	j.warn(verdict.CodeUnmountUnconfirmed, subject, fmt.Sprintf("Volume %q is released, but the node's last ten events do not show its unmount", use.Key.ID))
	return verdict.Part{}, false
}

// controllerCutOff finds a plugin's only controller that the drain stopped together
// with a volume's users. Nomad then releases the claim without a detach.
func (s StorageSnapshot) controllerCutOff(use VolumeUse, mounters []*model.Allocation) *model.Allocation {
	if !use.Volume.ControllerRequired || use.Volume.ControllersExpected > 1 {
		return nil
	}
	for _, controller := range s.serving(model.PluginDuty{ID: use.Volume.PluginID, Role: model.ControllerPlugin}) {
		stopped := controller.FirstEvent(model.EventKilling)
		for _, a := range mounters {
			told := a.FirstEvent(model.EventKilling)
			if told.IsZero() {
				told = lastRan(a)
			}
			if stopped.After(told.Add(-sameSweep)) && stopped.Before(lastRan(a).Add(sameSweep)) {
				return controller
			}
		}
	}
	return nil
}

// attachedElsewhere proves a detach: the storage would have refused a second node.
func attachedElsewhere(volume *model.CSIVolume, nodeID string) bool {
	return volume.SingleNode() && slices.ContainsFunc(volume.Allocations, func(a model.Allocation) bool {
		return a.NodeID != nodeID && !lastRan(&a).IsZero()
	})
}

func (j *judgement) detachInDoubt(s StorageSnapshot, use VolumeUse, controller *model.Allocation) verdict.Part {
	subject := verdict.AboutAllocation(use.Users[0])
	message := fmt.Sprintf("Volume %q may still be attached to node %q", use.Key.ID, s.Node.Name)
	cause := fmt.Sprintf("%s, its only controller, was stopped when the detach was due", j.names.Allocation(controller))
	if s.Moving || use.Lasted < detachProofWait {
		return waiting(verdict.CodeDetachUnconfirmed, subject, message, cause).AsNotable().Polled()
	}
	return failed(verdict.CodeDetachUnconfirmed, subject, message+"; check the storage", cause, "Next time, -guard keeps the controller up")
}

// lastRan is the latest time, on its client's clock, at which an allocation is
// known to have had a task running. It is zero if none has started.
func lastRan(a *model.Allocation) time.Time {
	var last time.Time
	for _, task := range a.TaskStates {
		at := task.StartedAt
		if exit := task.Last(model.EventTerminated); exit != nil && time.Unix(0, exit.Time).After(at) {
			at = time.Unix(0, exit.Time)
		}
		if at.After(last) {
			last = at
		}
	}
	return last
}

func byLastRan(a, b *model.Allocation) int { return lastRan(a).Compare(lastRan(b)) }
