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

func RunStarting(run string) Event {
	return heading("Starting; the same line resumes, as does -run-id=%s", run)
}

func RunUndoing(run string) Event { return heading("Undoing run %q", run) }

func HowToResume(run, failed string) Event {
	return notice("To resume run %q, repeat this command; -retry-failed runs -exec for %q again, and -skip passes it over",
		run, failed)
}

func RunUnstoppable(cause verdict.Reason) Event {
	return notice("This run cannot be asked to stop with -stop: %s", cause.Message)
}

func ClearanceLapsed(target string) Event {
	return detail("%s was found safe too long ago, so that is checked again before its hook", target)
}
