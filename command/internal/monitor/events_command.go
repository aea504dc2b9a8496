package monitor

import "github.com/nomad-ext/nomad-ext/command/internal/verdict"

var (
	NomadAnswers     = detail("Nomad answers again")
	SignalWithoutPID = notice("-signal does nothing without -pid")
)

func NomadSilent(cause error) Event {
	return notice("Nomad is not answering properly (%s); retrying", cause)
}

func IgnoredInput(lines []string) Event {
	return notice("Ignoring %s of standard input, such as %.60q", verdict.Plural(len(lines), "line"), lines[0])
}

func ProcessGone(pid int) Event {
	return notice("Process %d has already exited, and will not be signalled", pid)
}

func ProcessExited(pid int) Event { return detail("Process %d has exited", pid) }
