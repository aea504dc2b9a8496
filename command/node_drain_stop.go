package command

import (
	"context"
	"fmt"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// stopFlags are those of a drain that is a systemd unit's stop command.
//
// A shutdown has two: that of nomad-ext-shutdown.service, which comes before any ordinary
// service stops, and the agent's own. By the second, the way to the servers may be gone,
// and it would hold the shutdown up for nothing. So each stop gets one drain.
type stopFlags struct {
	skipOnRestart bool
	aheadOf       string
}

func (s *stopFlags) declare(f *flagSet) {
	f.toggle(&s.skipOnRestart, "skip-on-restart", "Do nothing when the systemd unit that runs this is being restarted.")
	const usage = "Drain only if systemd is about to stop this unit, whose own -skip-on-restart drain then does nothing."
	f.required("ahead-of", "unit", usage, nil, func(unit string) { s.aheadOf = strings.TrimSuffix(unit, ".service") + ".service" })
}

// whySkip says why no drain is needed, and is empty if one is.
func (s *stopFlags) whySkip(ctx context.Context, session wait.Session) (string, error) {
	switch {
	case s.aheadOf != "":
		return s.whySkipAhead(ctx)
	case !s.skipOnRestart:
		return "", nil
	}
	stop, err := host.OwnStop(ctx)
	switch {
	case err != nil:
		session.Monitor.Warn(verdict.Because(verdict.CodeRestartUnknown, verdict.Subject{},
			"Draining, since a restart cannot be told from a stop: "+err.Error()))
	case stop.Restart:
		return "the unit is being restarted, not stopped", nil
	case stop.Drained():
		return "a drain has already run ahead of this stop", nil
	}
	return "", nil
}

// whySkipAhead leaves the drain to the agent's own stop command if systemd cannot be asked.
func (s *stopFlags) whySkipAhead(ctx context.Context) (string, error) {
	stop, err := host.StopOf(ctx, s.aheadOf)
	switch {
	case err != nil:
		return "", verdict.Because(verdict.CodeRestartUnknown, verdict.Subject{},
			fmt.Sprintf("Cannot tell whether %s is being stopped: %s", s.aheadOf, err))
	case stop.Job == "" || stop.Restart:
		return s.aheadOf + " is not being stopped", nil
	}
	// Without the note, the later drain only does the same again.
	_ = stop.NoteDrained()
	return "", nil
}
