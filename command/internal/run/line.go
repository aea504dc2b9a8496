package run

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// hookFlag is the flag whose command is a run's hook.
const hookFlag = "exec"

// Line is what a command line says about its run.
type Line struct {
	Command string
	// RunID is empty if none was given.
	RunID string
	// Selection is the same for the same targets, however they were spelled out. It is
	// empty if none were asked for.
	Selection string
	Mode      string
	// Commands holds the shell commands of each flag.
	Commands map[string][]string
	// Choices is what the run is to remember of the other flags.
	Choices map[string][]string
}

func (l Line) selection() string { return fmt.Sprintf("%x", sha256.Sum256([]byte(l.Selection))) }

// digests salts with the run's name, so that two runs do not show that they share a secret.
func (l Line) digests(runID string) map[string]model.Commands {
	digests := map[string]model.Commands{}
	for flag, commands := range l.Commands {
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", runID, slices.Sorted(slices.Values(commands))))
		digests[flag] = model.Commands{Count: len(commands), Digest: fmt.Sprintf("%x", sum)}
	}
	return digests
}

// started reports whether a run was started by this line: for the same targets, with the same hook.
func (l Line) started(s Stored) bool {
	sameHook := s.guessed() || s.Commands[hookFlag] == l.digests(s.ID)[hookFlag]
	return s.Command == l.Command && s.Mode == l.Mode && s.Selection == l.selection() && sameHook
}

// guessed reports whether a run is from a release that did not record its commands.
func (s Stored) guessed() bool { return s.Inherited != nil && s.Inherited.Guessed }

// Find gives the run that a line goes on with: the one that it names, or else the last
// that it started and did not finish. The result does not exist if the line starts a run.
func Find(ctx context.Context, s wait.Session, line Line) (Stored, error) {
	if line.RunID != "" {
		stored, err := Read(ctx, s.Client, line.RunID)
		if err == nil && stored.Exists() {
			err = line.checkSameRun(stored)
		}
		return stored, err
	}
	claimant, err := hold.ReadClaim(ctx, s.Client)
	if err != nil {
		return Stored{}, err
	}
	all, err := readAll(ctx, s.Client, s.Monitor.Warn)
	for _, stored := range slices.Backward(all) {
		// A process that left its claim behind never got to say that it was done.
		unfinished := !stored.Closed || (claimant != nil && claimant.RunID == stored.ID)
		if unfinished && line.started(stored) {
			return stored, err
		}
	}
	return Stored{}, err
}

func (l Line) checkCommand(s Stored) error {
	if s.Command == l.Command {
		return nil
	}
	return verdict.Because(verdict.CodeUsage, verdict.Subject{}, fmt.Sprintf("Run %q belongs to %s", s.ID, s.Command))
}

func (l Line) checkSameRun(s Stored) error {
	if err := l.checkCommand(s); err != nil {
		return err
	}
	switch {
	case s.Mode != l.Mode:
		return verdict.Because(verdict.CodeUsage, verdict.Subject{},
			fmt.Sprintf("Run %q differs in -%s; use a new -run-id, or the same arguments", s.ID, s.Mode+l.Mode))
	case l.Selection != "" && s.Selection != l.selection():
		return verdict.Because(verdict.CodeUsage, verdict.Subject{},
			fmt.Sprintf("Run %q was started with another selection; use a new -run-id, or the same arguments", s.ID))
	default:
		return nil
	}
}

// Weakened refuses a resume that would do less to a target than the run has so far.
func Weakened(runID, dropped string) error {
	return verdict.Because(verdict.CodeResumeWeakened, verdict.Subject{},
		fmt.Sprintf("Run %q was started with %s, and cannot resume with less", runID, dropped),
		"Give it again; a different command is allowed")
}

// checkCommands refuses a resume that leaves a command out, and gives a warning if one differs.
func (l Line) checkCommands(s Stored) ([]verdict.Reason, error) {
	now := l.digests(s.ID)
	var changed []string
	for _, flag := range slices.Sorted(maps.Keys(s.Commands)) {
		before := s.Commands[flag]
		switch {
		case now[flag].Count < before.Count:
			return nil, Weakened(s.ID, verdict.Plural(before.Count, "-"+flag+" command"))
		case before.Digest != "" && before != now[flag]:
			changed = append(changed, "-"+flag)
		}
	}
	if !s.guessed() && s.Commands[hookFlag].Count < now[hookFlag].Count {
		changed = append(changed, "-"+hookFlag)
	}
	var message string
	switch {
	case len(changed) > 0:
		message = fmt.Sprintf("Run %q goes on with a different %s; what it has finished is not done again",
			s.ID, strings.Join(changed, " and "))
	case s.guessed() && now[hookFlag].Count == 0:
		message = fmt.Sprintf("Run %q is from a release that did not record its -exec; this resume has none", s.ID)
	default:
		return nil, nil
	}
	return []verdict.Reason{verdict.Because(verdict.CodeHookChanged, verdict.Subject{}, message)}, nil
}
