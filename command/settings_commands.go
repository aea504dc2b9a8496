package command

import (
	"cmp"
	"errors"

	"github.com/nomad-ext/nomad-ext/command/internal/host"
)

// The commands that take -settings.

func (c *NodeDrainWaitCommand) ownSettings() []ownSetting { return []ownSetting{drainOptions} }

func (c *NodeDrainWaitCommand) try(args []string) (urgent bool, err error) {
	trial := &NodeDrainWaitCommand{Meta: Meta{Context: c.Context}}
	rest, err := trial.tryFlags(trial, args)
	_, conflict := trial.drain.options(&trial.Meta)
	urgent = trial.drain.regardless || host.Of(c.Context).Getenv("SERVICE_RESULT") != ""
	return urgent, cmp.Or(err, trial.checkExclusive(), conflict, refuseStrayWords(trial.self, rest))
}

func (c *NodeRestoreCommand) ownSettings() []ownSetting {
	return []ownSetting{notifyCommand, restoreOptions}
}

func (c *NodeRestoreCommand) try(args []string) (urgent bool, err error) {
	trial := &NodeRestoreCommand{Meta: Meta{Context: c.Context}}
	rest, err := trial.tryFlags(trial, args)
	return trial.options.IfOurs, cmp.Or(err, trial.checkExclusive(), refuseStrayWords(trial.self, rest))
}

func (c *NodeRebootCommand) ownSettings() []ownSetting {
	return []ownSetting{rebootWindow, rebootIf, notifyCommand, rebootOptions}
}

func (c *NodeRebootCommand) try(args []string) (urgent bool, err error) {
	trial := &NodeRebootCommand{Meta: Meta{Context: c.Context}}
	rest, err := trial.tryFlags(trial, args)
	_, conflict := trial.drain.options(&trial.Meta)
	return trial.abort, cmp.Or(err, conflict, refuseStrayWords(true, rest))
}

func refuseStrayWords(self bool, words []string) error {
	if self && len(words) > 0 {
		return errors.New("it has a word that is no flag; values are split at spaces, so put a command with arguments in a script")
	}
	return nil
}
