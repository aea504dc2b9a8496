package roll

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// hooks is what a run does to each node, as it is stored: a resume that did less
// would call nodes done that are not. A command may hold a secret, so only its digest
// is kept.
type hooks struct {
	Exec     string `json:",omitempty"`
	Verify   string `json:",omitempty"`
	Verifies int    `json:",omitempty"`
	Restart  fleet.Restart
}

// unknownDigest stands for a command that the first release ran and did not record.
const unknownDigest = "unknown"

// restarts are in the order of their strength.
var restarts = []fleet.Restart{fleet.RestartNone, fleet.RestartAgent, fleet.RestartHost}

func hooksOf(runID string, options Options) hooks {
	digest := func(commands ...string) string {
		return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q", runID, commands)))
	}
	h := hooks{Restart: options.Restart, Verifies: len(options.Verify)}
	if options.Exec != "" {
		h.Exec = digest(options.Exec)
	}
	if len(options.Verify) > 0 {
		h.Verify = digest(slices.Sorted(slices.Values(options.Verify))...)
	}
	return h
}

// inferHooks gives the least that the records of format 1 prove of their run. It
// took a baseline only for -wait-restart, and without either flag a node never executed.
func inferHooks(records []Record) hooks {
	h := hooks{Restart: fleet.RestartNone}
	executed := false
	for _, record := range records {
		_, timed := record.Seconds[Executing]
		executed = executed || timed || record.Phase == Executing
		if record.Baseline != (fleet.Baseline{}) {
			h.Restart = fleet.RestartAgent
		}
		if record.HookFailed {
			h.Exec = unknownDigest
		}
	}
	if executed && h.Restart == fleet.RestartNone {
		h.Exec = unknownDigest
	}
	return h
}

// dropped says what a resume leaves out of the stored hooks, or is empty.
func (h hooks) dropped(resume hooks) string {
	switch {
	case h.Exec != "" && resume.Exec == "":
		return "-exec"
	case h.Verifies > resume.Verifies:
		return verdict.Plural(h.Verifies, "-verify command")
	case slices.Index(restarts, h.Restart) > slices.Index(restarts, resume.Restart):
		return "-wait-restart=" + string(h.Restart)
	default:
		return ""
	}
}

// changed lists the flags whose commands differ in a resume.
func (h hooks) changed(resume hooks) (flags []string) {
	if h.Exec != resume.Exec && h.Exec != unknownDigest {
		flags = append(flags, "-exec")
	}
	if h.Verify != resume.Verify {
		flags = append(flags, "-verify")
	}
	return flags
}
