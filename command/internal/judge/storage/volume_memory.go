package storage

import (
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Sighting gives what is worth remembering of a volume, if anything is yet: a node keeps
// only ten events, and the servers collect its allocations.
func Sighting(s Snapshot, use VolumeUse) (seen model.VolumeSeen, known bool) {
	part := releasePart(judge.NewJudgement(&judge.Evidence{}, judge.Goal{}), s, use)
	report := use.lastReport()
	// A later run could not see that, once a controller is back.
	uncontrolled := use.Uncontrolled && part.Code == verdict.CodeDetachUnconfirmed
	switch {
	case part.State == verdict.Done:
		return model.VolumeSeen{State: model.VolumeReleased}, true
	case part.Code == verdict.CodeVolumeMounted && report != nil && !unmountWorked(*report):
		return model.VolumeSeen{State: model.VolumeMounted, Why: failureOf(*report), At: report.Timestamp}, true
	case use.Recalled.State != "" || (part.State != verdict.Failed && !uncontrolled):
		return use.Recalled, use.Recalled.State != ""
	case part.Code == verdict.CodeVolumeMounted:
		return model.VolumeSeen{State: model.VolumeMounted, Why: "Its unmount was cut off, or never reported", At: s.Now}, true
	case part.Code == verdict.CodeDetachUnconfirmed:
		return model.VolumeSeen{State: model.VolumeAttached, Why: "It had no controller when the detach was due"}, true
	default:
		return seen, false
	}
}

func (u VolumeUse) lastReport() *model.NodeEvent {
	if len(u.Unmounts) == 0 {
		return nil
	}
	return &u.Unmounts[len(u.Unmounts)-1]
}

func failureOf(report model.NodeEvent) string {
	const longest = 300
	return fmt.Sprintf("The unmount failed: %.*s", longest, report.Details["error"])
}

// recalledPart judges a volume by the trouble that was seen earlier. It gives no part once
// the node has reported again.
func (s Snapshot) recalledPart(use VolumeUse) (part verdict.Part, decided bool) {
	seen := use.Recalled
	subject := verdict.AboutAllocation(use.Users[0])
	report := use.lastReport()
	message := fmt.Sprintf("Volume %q was never seen to be unmounted from node %q", use.Key.ID, s.Node.Name)
	code := verdict.CodeVolumeMounted
	mended := s.Booted.After(seen.At)
	if seen.State == model.VolumeAttached {
		message = fmt.Sprintf("Volume %q may still be attached to node %q", use.Key.ID, s.Node.Name)
		code = verdict.CodeDetachUnconfirmed
		mended = attachedElsewhere(use.Volume, s.Node.ID)
	}
	switch {
	case seen.State == "", seen.State == model.VolumeMounted && report != nil && report.Timestamp.After(seen.At):
		return part, false
	case mended || s.Consent.Of(use.Users[0]).Disposable:
		return judge.Done(subject, ""), true
	case seen.State == model.VolumeMounted && s.mayYetUnmount(use) && s.nextTryDue(use, seen.At):
		return judge.Waiting(code, subject, message+"; Nomad tries again", seen.Why, releasedAnyway).AsNotable().Polled(), true
	default:
		advice := consent.Disposable.Advice("go on once you have seen to that", consent.Addressee(use.Users[0]))
		return judge.Failed(code, subject, message, seen.Why, releasedAnyway, advice[0]), true
	}
}

// nextTryDue reports whether Nomad has yet to have had its time for another unmount.
func (s Snapshot) nextTryDue(use VolumeUse, last time.Time) bool {
	tried := servingSince(s.nodePlugins(use), s.Now.Add(-unmountRetryLag))
	return s.Now.Sub(last) < 2*unmountRetryLag || !tried
}
