package chaos

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// operation is a command that changes the cluster.
type operation string

const (
	drainVictim   operation = "drain"
	drainSpare    operation = "drain of the spare"
	rollBoth      operation = "roll"
	rollVictim    operation = "roll of one node"
	rebootVictim  operation = "reboot"
	rebootSpare   operation = "reboot of the spare"
	restartLead   operation = "restart"
	rescheduleJob operation = "restart with -reschedule"
	rebalanceAll  operation = "rebalance"
	rollServers   operation = "server roll"
)

func (r *run) command(op operation, before sight) *command {
	switch op {
	case drainVictim:
		return r.drainCommand(r.victim(), before)
	case drainSpare:
		return r.drainCommand(r.spare(), before)
	case rollBoth:
		return r.rollCommand(before, r.victim().Name, r.spare().Name)
	case rollVictim:
		return r.rollCommand(before, r.victim().Name)
	case rebootVictim:
		return r.rebootCommand(r.victim())
	case rebootSpare:
		return r.rebootCommand(r.spare())
	case restartLead, rescheduleJob:
		return r.restartCommand(before, op == rescheduleJob)
	case rebalanceAll:
		return r.rebalanceCommand(before)
	default:
		return r.serverRollCommand()
	}
}

func (r *run) hook(which part, variable string) string {
	return fmt.Sprintf(`-exec=/bin/sh '%s' '%s' %s "$%s"`, filepath.Join(r.scripts, "reboot.sh"), r.journal.path, which, variable)
}

func (r *run) rollCommand(before sight, nodes ...string) *command {
	args := []string{"node-roll", "-yes", placementGrace, "-wait-restart=agent", r.hook(clientPart, "NOMAD_EXT_NODE_NAME")}
	return &command{
		args: slices.Concat(args, r.scenario.rollFlags, nodes), role: rollRole, jobs: r.scenario.jobs,
		hosts: nodes, guards: true, plans: true, reboots: true,
		truth: func(a *attempt, s sight) []finding { return r.rollTruth(a, s, before) },
	}
}

func (r *run) rebootCommand(node *testcluster.Agent) *command {
	isDue := fmt.Sprintf("-if=test ! -e '%s.rebooted-%s'", r.journal.path, node.Name)
	return &command{
		args: []string{"node-reboot", placementGrace, isDue, r.hook(clientPart, "NOMAD_EXT_NODE_NAME")},
		role: hostRole, entry: node, jobs: r.scenario.jobs,
		hosts: []string{node.Name}, guards: true, plans: true, reboots: true, truth: r.rebootTruth,
	}
}

// bootUnit is what a host runs as it boots.
func (r *run) bootUnit(node *testcluster.Agent) *command {
	return &command{
		args: []string{"node-restore", placementGrace, "-self", "-if-ours"}, role: hostRole, entry: node, jobs: r.scenario.jobs,
		truth: func(_ *attempt, s sight) []finding { return r.restoreTruth(s, node.Name) },
	}
}

func (r *run) restoreCommand(node *testcluster.Agent) *command {
	args := []string{"node-restore", placementGrace}
	s := r.scenario
	// Only the product's own drain of an eligible node is undone unasked.
	if s.drain.attach || s.has(cordon) || s.has(drainCanceled) || s.has(disconnects) {
		args = append(args, "-force")
	}
	return &command{
		args: append(args, node.Name), role: s.drainRole(), entry: r.entry(), jobs: s.jobs,
		truth: func(_ *attempt, s sight) []finding { return r.restoreTruth(s, node.Name) },
	}
}

func (r *run) restartCommand(before sight, reschedule bool) *command {
	j := r.scenario.jobs[0]
	c := &command{
		args: []string{
			"job-restart", "-yes", placementGrace, "-namespace=" + j.namespace, fmt.Sprint("-reschedule=", reschedule), j.id,
		},
		role: restartRole, jobs: []*job{j}, guards: true, plans: true, inPlace: !reschedule,
		truth: func(a *attempt, s sight) []finding { return r.restartTruth(a, s, before) },
	}
	// The manual's policy is for one namespace.
	if j.namespace != api.DefaultNamespace {
		c.role = operatorRole
	}
	return c
}

func (r *run) rebalanceCommand(before sight) *command {
	return &command{
		args: []string{"rebalance", "-yes", placementGrace}, role: rollRole, guards: true, plans: true, repeats: true,
		jobs:  slices.DeleteFunc(slices.Clone(r.scenario.jobs), func(j *job) bool { return j.kind != api.JobTypeService }),
		truth: func(a *attempt, s sight) []finding { return r.rebalanceTruth(a, s, before) },
	}
}

// serverRollCommand takes two of the three, as a third would show nothing more.
func (r *run) serverRollCommand() *command {
	names := slices.Delete([]string{"s1", "s2", "s3"}, r.scenario.entry%3, r.scenario.entry%3+1)
	return &command{
		args: slices.Concat([]string{"server-roll", "-yes", r.hook(serverPart, "NOMAD_EXT_SERVER_NAME")}, names),
		role: rollRole, hosts: names, guards: true, reboots: true, truth: r.serverRollTruth,
	}
}
