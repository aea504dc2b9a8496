package storage

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const (
	// unmountReportLag is how long a client may sit on a node event. It sends
	// them 5 to 10 seconds after the last, and a failed unmount's retries put
	// that off.
	unmountReportLag = 30 * time.Second
	// unmountRetryLag is how long it can take to hear of the next try at an unmount,
	// which Nomad makes at least once a minute.
	unmountRetryLag = time.Minute + unmountReportLag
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
	// Drained are the users that ended during this drain, or just before it.
	Drained []*model.Allocation
	// Unmounts are the node's reports about the volume, oldest first.
	Unmounts []model.NodeEvent
	// Lasted is how long the volume has been seen claimed by its users, or else released.
	Lasted time.Duration
	// Reported is set if one of Unmounts has arrived in that time.
	Reported bool
	// Uncontrolled is set if its plugin needs a controller, and had none when that time began.
	Uncontrolled bool
	// Recalled is the trouble that an earlier run saw, if any.
	Recalled model.VolumeSeen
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

// releasePart judges whether a node has let go of a volume. An allocation is
// "complete" before its volume is unmounted, and its claim goes with the
// detach. But Nomad also detaches and releases a volume whose unmount failed
// (1.3 to 1.11), which only a node event tells.
func releasePart(j *judge.Judgement, s Snapshot, use VolumeUse) verdict.Part {
	if claimant := use.Claimant(); claimant != nil {
		return claimedPart(s, use, claimant)
	}
	if use.Volume != nil {
		if part, decided := s.recalledPart(use); decided {
			return part
		}
	}
	subject := verdict.AboutAllocation(use.Users[0])
	released := judge.Done(subject, fmt.Sprintf("Volume %q is unmounted, detached and released", use.Key.ID))
	mounters := judge.Filter(use.Drained, func(a *model.Allocation) bool { return !lastRan(a).IsZero() })
	if use.Volume != nil && len(mounters) == 0 && s.stillFailing(use) {
		return s.unmountFailed(use, subject)
	}
	if use.Volume == nil || len(mounters) == 0 {
		if use.Volume != nil && len(use.Unmounts) == 0 && slices.ContainsFunc(use.Drained, collectedUnseen) {
			j.Warn(verdict.CodeUnmountUnconfirmed, subject,
				fmt.Sprintf("Volume %q is released, but Nomad has forgotten its user and any report of the unmount", use.Key.ID))
		}
		// Nothing is said, or a drain would list the volumes of long ago.
		return judge.Done(subject, "")
	}
	warned := len(j.Found.Warnings)
	if part, open := unmountPart(j, s, use, mounters); open {
		return part
	}
	if len(j.Found.Warnings) > warned {
		released.Message = ""
	}
	if cause := s.whyNotDetached(use, mounters, j.Names); cause != nil && !attachedElsewhere(use.Volume, s.Node.ID) {
		return detachInDoubt(s, use, cause)
	}
	return released
}

func collectedUnseen(a *model.Allocation) bool { return a.Job.Outline }

func claimedPart(s Snapshot, use VolumeUse, claimant *model.Allocation) verdict.Part {
	subject := verdict.AboutAllocation(claimant)
	state := fmt.Sprintf("Volume %q is still claimed on node %q", use.Key.ID, s.Node.Name)
	advice := fmt.Sprintf(`Read the logs of CSI plugin %q; "nomad volume detach" tries again`, use.Volume.PluginID)
	switch {
	case s.Node.Unreachable():
		return judge.Failed(verdict.CodeVolumeClaimed, subject, fmt.Sprintf("%s, which is %s", state, s.Node.Status), advice)
	case s.Overdue && use.Lasted >= releaseGrace:
		return judge.Failed(verdict.CodeVolumeClaimed, subject, state+" after the deadline", advice)
	case use.Lasted >= slowRelease:
		return judge.Waiting(verdict.CodeVolumeClaimed, subject, state, advice).AsNotable().Polled()
	default:
		return judge.Waiting(verdict.CodeVolumeReleasing, subject,
			fmt.Sprintf("Volume %q is being unmounted and detached", use.Key.ID)).Polled()
	}
}

// releasedAnyway says why a volume that is still mounted matters.
const releasedAnyway = "Nomad has released it all the same, so another node may be using it too"

// EndedLately reports whether the report of an allocation's unmounts may be yet to come.
func EndedLately(a *model.Allocation, now time.Time) bool {
	return now.Sub(lastRan(a)) < unmountReportLag
}

func unmountWorked(report model.NodeEvent) bool { return report.Details["success"] == "true" }

// stillFailing reports whether Nomad is still trying an unmount, however long ago it
// began. An old failure does not count: the node may have been rebooted since.
func (s Snapshot) stillFailing(use VolumeUse) bool {
	if len(use.Unmounts) == 0 {
		return false
	}
	report := use.Unmounts[len(use.Unmounts)-1]
	recent := s.Now.Sub(report.Timestamp) < 2*unmountRetryLag || use.Recalled.State == model.VolumeMounted
	return !unmountWorked(report) && recent && report.Timestamp.After(s.Booted)
}

func (s Snapshot) nodePlugins(use VolumeUse) []*model.Allocation {
	return s.serving(model.PluginDuty{ID: use.Volume.PluginID, Role: model.NodePlugin})
}

// mayYetUnmount reports whether Nomad's next try is worth waiting for.
func (s Snapshot) mayYetUnmount(use VolumeUse) bool {
	pluginUp := slices.ContainsFunc(s.nodePlugins(use), (*model.Allocation).Live)
	return pluginUp && !s.Node.Unreachable() && (!s.Overdue || use.Lasted < releaseGrace)
}

// unmountFailed is the part for a volume whose last report is of a failure.
func (s Snapshot) unmountFailed(use VolumeUse, subject verdict.Subject) verdict.Part {
	mounted := fmt.Sprintf("Volume %q is still mounted on node %q", use.Key.ID, s.Node.Name)
	report := use.lastReport()
	cause := failureOf(*report)
	if s.mayYetUnmount(use) && s.nextTryDue(use, report.Timestamp) {
		return judge.Waiting(verdict.CodeVolumeMounted, subject,
			mounted+"; Nomad tries again", cause, releasedAnyway).AsNotable().Polled()
	}
	return judge.Failed(verdict.CodeVolumeMounted, subject, mounted+"; unmount it there", cause, releasedAnyway)
}

// unmountPart gives a part unless the unmounts are as sure as they will get.
func unmountPart(j *judge.Judgement, s Snapshot, use VolumeUse, mounters []*model.Allocation) (part verdict.Part, open bool) {
	subject := verdict.AboutAllocation(mounters[0])
	first := lastRan(slices.MinFunc(mounters, byLastRan))
	if s.Booted.After(lastRan(slices.MaxFunc(mounters, byLastRan))) {
		// No mount outlives its host's kernel.
		return verdict.Part{}, false
	}
	reports := judge.Filter(use.Unmounts, func(e model.NodeEvent) bool { return e.Timestamp.After(first) })
	if len(reports) > 0 && !unmountWorked(reports[len(reports)-1]) {
		return s.unmountFailed(use, subject), true
	}
	successes := judge.Filter(reports, unmountWorked)
	pluginUp := slices.ContainsFunc(s.nodePlugins(use), (*model.Allocation).Live)

	// A report names no allocation, and an unmount is often reported twice. So with
	// several users, it takes a report that was sent after the last claim went. After
	// a failure, the success may be another user's, and the next try tells.
	lag := unmountReportLag
	heard := use.Reported
	if len(successes) < len(reports) {
		lag = unmountRetryLag
		heard = false
	}
	complete := len(mounters) == 1 || heard || !pluginUp || use.Lasted >= lag
	if complete && len(successes) >= len(mounters) {
		return verdict.Part{}, false
	}

	forgotten := slices.ContainsFunc(mounters, s.mayHaveForgotten)
	if use.Lasted < lag && !s.Node.Unreachable() && (pluginUp || !forgotten) {
		return judge.Waiting(verdict.CodeVolumeReleasing, subject,
			fmt.Sprintf("Volume %q is released; its node has yet to report the unmount", use.Key.ID)).Polled(), true
	}
	return unmountUnseen(j, s, use, mounters, forgotten)
}

// mayHaveForgotten reports whether the node's events no longer reach back to an
// allocation's end.
func (s Snapshot) mayHaveForgotten(a *model.Allocation) bool {
	ended := a.ModifyIndex
	if a.DesiredStatus != model.DesiredRun {
		// Its client may report on it again long after.
		ended = cmp.Or(a.AllocModifyIndex, ended)
	}
	return len(s.Node.Events) >= keptNodeEvents && s.Node.Events[0].CreateIndex > ended
}

// unmountUnseen is unmountPart once a report is overdue. forgotten is set if the
// node's events no longer reach back to it.
func unmountUnseen(
	j *judge.Judgement, s Snapshot, use VolumeUse, mounters []*model.Allocation, forgotten bool,
) (part verdict.Part, open bool) {
	subject := verdict.AboutAllocation(mounters[0])
	first := lastRan(slices.MinFunc(mounters, byLastRan))
	last := lastRan(slices.MaxFunc(mounters, byLastRan))
	plugins := s.nodePlugins(use)
	pluginUp := slices.ContainsFunc(plugins, (*model.Allocation).Live)
	// Without a plugin Nomad does not try to unmount, and reports nothing.
	outlived := len(plugins) > 0 &&
		!slices.ContainsFunc(plugins, func(p *model.Allocation) bool { return !p.Stopped() || lastRan(p).After(last.Add(sameSweep)) })
	tried := servingSince(plugins, first) || servingSince(plugins, s.Now.Add(-unmountRetryLag))
	unseen := fmt.Sprintf("Volume %q was not seen to be unmounted from node %q", use.Key.ID, s.Node.Name)
	switch {
	case outlived:
		message := fmt.Sprintf("Volume %q is still mounted on node %q; unmount it there", use.Key.ID, s.Node.Name)
		return judge.Failed(verdict.CodeVolumeMounted, subject, message,
			"Its plugin stopped before the allocation did, or together with it", releasedAnyway), true
	case forgotten && (tried || !pluginUp || s.Node.Unreachable()):
		j.Warn(verdict.CodeUnmountUnconfirmed, subject,
			fmt.Sprintf("Volume %q is released, but the node's last ten events do not show its unmount", use.Key.ID))
		return verdict.Part{}, false
	case s.Node.Unreachable():
		return judge.Failed(verdict.CodeVolumeMounted, subject, fmt.Sprintf("%s, which is %s", unseen, s.Node.Status)), true
	case s.mayYetUnmount(use) && (!tried || use.Lasted < unmountRetryLag):
		retry := fmt.Sprintf("Nomad tries again each minute, which needs CSI plugin %q to run there", use.Volume.PluginID)
		return judge.Waiting(verdict.CodeVolumeMounted, subject, unseen, retry, releasedAnyway).AsNotable().Polled(), true
	default:
		return judge.Failed(verdict.CodeVolumeMounted, subject, unseen+"; check its mounts", releasedAnyway,
			`Once it is unmounted, "nomad-ext node-restore" and a new drain start afresh`), true
	}
}

// servingSince reports whether one of some plugins has run without a break since a time.
func servingSince(plugins []*model.Allocation, since time.Time) bool {
	return slices.ContainsFunc(plugins, func(p *model.Allocation) bool {
		return p.Live() && !slices.ContainsFunc(p.Group().Tasks, func(task *model.Task) bool {
			state := p.TaskStates[task.Name]
			return task.CSIPluginConfig != nil && (state.State != model.TaskRunning || state.StartedAt.After(since))
		})
	})
}

// whyNotDetached gives the cause, and advice, if a volume had no controller when its detach
// was due. Nomad then releases the claim without one.
func (s Snapshot) whyNotDetached(use VolumeUse, mounters []*model.Allocation, names verdict.Names) []string {
	if controller := s.controllerCutOff(use, mounters); controller != nil {
		return []string{
			names.Allocation(controller) + ", its only controller, was stopped when the detach was due",
			"The default drain keeps the controller up",
		}
	}
	// One on the node itself is stopped last, and so is rightly gone by the end.
	local := s.serving(model.PluginDuty{ID: use.Volume.PluginID, Role: model.ControllerPlugin})
	if use.Uncontrolled && len(local) == 0 {
		return []string{fmt.Sprintf("CSI plugin %q had no healthy controller when the detach was due", use.Volume.PluginID)}
	}
	return nil
}

// controllerCutOff finds a plugin's only controller that the drain stopped together
// with a volume's users.
func (s Snapshot) controllerCutOff(use VolumeUse, mounters []*model.Allocation) *model.Allocation {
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

func detachInDoubt(s Snapshot, use VolumeUse, cause []string) verdict.Part {
	subject := verdict.AboutAllocation(use.Users[0])
	message := fmt.Sprintf("Volume %q may still be attached to node %q", use.Key.ID, s.Node.Name)
	if s.Moving || use.Lasted < detachProofWait {
		return judge.Waiting(verdict.CodeDetachUnconfirmed, subject, message, cause[0]).AsNotable().Polled()
	}
	return judge.Failed(verdict.CodeDetachUnconfirmed, subject, message+"; check the storage", cause...)
}

// lastRan is the latest time, on its client's clock, at which an allocation is known
// to have had a task running or being started, and so its volumes mounted. It is zero
// if it never came that far.
func lastRan(a *model.Allocation) time.Time {
	var last time.Time
	for _, task := range a.TaskStates {
		at := task.StartedAt
		event := task.Last(model.EventSetup, model.EventDriverFailure, model.EventTerminated)
		if event != nil && time.Unix(0, event.Time).After(at) {
			at = time.Unix(0, event.Time)
		}
		if at.After(last) {
			last = at
		}
	}
	return last
}

func byLastRan(a, b *model.Allocation) int { return lastRan(a).Compare(lastRan(b)) }

// LastStamp is the latest time that a node's own clock is known to have shown.
func LastStamp(node *model.Node, allocations []*model.Allocation) (last time.Time) {
	for _, a := range allocations {
		if at := lastRan(a); at.After(last) {
			last = at
		}
	}
	for _, event := range node.Events {
		if _, isUnmount := UnmountOf(event); isUnmount && event.Timestamp.After(last) {
			last = event.Timestamp
		}
	}
	return last
}
