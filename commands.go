package main

import (
	"github.com/mitchellh/cli"

	"github.com/nomad-ext/nomad-ext/command"
)

// commands maps each command's name to its factory.
func commands(meta command.Meta) map[string]cli.CommandFactory {
	factories := map[string]cli.CommandFactory{}
	for _, c := range []namedCommand{
		&command.AllocDiskSaveCommand{Meta: meta},
		&command.AllocWaitCommand{Meta: meta},
		&command.CheckCommand{Meta: meta},
		&command.CompletionCommand{Meta: meta},
		&command.EvalMonitorCommand{Meta: meta},
		&command.FreezeCommand{Meta: meta},
		&command.JobRestartCommand{Meta: meta},
		&command.JobWaitCommand{Meta: meta},
		&command.NodeDrainPlanCommand{Meta: meta},
		&command.NodeDrainWaitCommand{Meta: meta},
		&command.NodeRebootCommand{Meta: meta},
		&command.NodeRestoreCommand{Meta: meta},
		&command.NodeRollCommand{Meta: meta},
		&command.NodeWaitCommand{Meta: meta},
		&command.RebalanceCommand{Meta: meta},
		&command.ServerRollCommand{Meta: meta},
		&command.StatusCommand{Meta: meta},
		&command.VersionCommand{Meta: meta},
	} {
		factories[c.Name()] = func() (cli.Command, error) { return c, nil }
	}
	return factories
}

type namedCommand interface {
	cli.Command
	Name() string
}
