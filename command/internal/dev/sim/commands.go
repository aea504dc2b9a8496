package sim

import "github.com/nomad-ext/nomad-ext/command"

type runner interface {
	Name() string
	Run(args []string) int
}

// commands lists those that talk to Nomad. The program's own list is in package main.
func commands(meta command.Meta) []runner {
	return []runner{
		&command.AllocDiskSaveCommand{Meta: meta},
		&command.AllocWaitCommand{Meta: meta},
		&command.CheckCommand{Meta: meta},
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
		&command.ServerRollCommand{Meta: meta},
		&command.RebalanceCommand{Meta: meta},
		&command.StatusCommand{Meta: meta},
	}
}
