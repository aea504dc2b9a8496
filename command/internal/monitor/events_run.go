package monitor

import (
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// In these, noun is what a run calls its targets, and target names one with that noun.

func RunResumes(run string, left, targets int, noun string) Event {
	return heading("Resuming run %q, with %d of %s left", run, left, verdict.Plural(targets, noun))
}

func RunKeeps(flags string) Event { return detail("The run keeps what it was started with: %s", flags) }

func TargetDone(target string) Event { return heading("%s is done", target) }

func SkipChangesNothing(target string) Event {
	return notice("%s is done already, so -skip changes nothing for it", target)
}

func LimitLeaves(targets int, noun string) Event {
	return detail("-limit leaves %s for later", verdict.Plural(targets, noun))
}

func RunWindsDown(noun string) Event {
	return notice("Finishing the %ss in hand, then stopping; press Ctrl-C again to stop at once", noun)
}

func RunAskedToStop(noun, by string) Event {
	return notice("Finishing the %ss in hand, then stopping, as %s asks", noun, by)
}
