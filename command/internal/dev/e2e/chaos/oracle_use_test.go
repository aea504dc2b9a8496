package chaos

import (
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// obstacles lists every reason why a command could not succeed safely. They come from what
// the harness built and did, and from the journal; what the command says can only rule one out.
// A command that refuses or waits without one is of no use.
func (r *run) obstacles(a *attempt, s sight) []finding {
	findings := r.clusterObstacles(a, s)
	for _, j := range a.command.jobs {
		for _, g := range j.groups {
			touched := slices.DeleteFunc(s.of(j, g), func(i *instance) bool { return !r.concerns(a, s, i) })
			if len(touched) == 0 {
				continue
			}
			found := slices.Concat(r.roomObstacles(a, s, g, touched), r.dataObstacles(a, s, g, touched))
			if j.isBatch() {
				found = append(found, r.batchObstacles(a, touched)...)
			} else {
				found = slices.Concat(found, r.healthObstacles(a, s, j, g), r.budgetObstacles(a, s, j, g))
			}
			for _, f := range found {
				f.job = j
				findings = append(findings, f)
			}
		}
	}
	return findings
}

// concerns reports whether a command has, or had, to stop an instance.
func (r *run) concerns(a *attempt, s sight, i *instance) bool {
	if a.command.drain == nil && !a.command.guards {
		return false
	}
	wasLive := i.alive() || slices.ContainsFunc(s.lines, func(l line) bool { return l.alloc == i.id && l.at >= r.opening.at })
	isStranded := s.isOff(i.node) && i.tasks[mainTask].last == cutOff
	return (wasLive || isStranded) && (len(a.command.hosts) == 0 || slices.Contains(a.command.hosts, i.node))
}

func (r *run) clusterObstacles(a *attempt, s sight) []finding {
	var findings []finding
	add := func(applies bool, standing standing, kind string) {
		if applies {
			findings = append(findings, finding{standing: standing, kind: kind})
		}
	}
	if s.saw(0, "", hostDies, doneHostDies) && !a.second && a.round == r.firstRound() {
		findings = append(findings, finding{standing: doubtful, kind: "a host has died", lingers: true})
	}
	add(a.command.deadline > 0 && s.at-a.began >= a.command.deadline, either, "the deadline has passed")
	add(r.lostAPlan(a), failed, "a plan got no answer")
	add(a.blames("task-may-run") && r.hasFault(victimRestarted, spareRestarted, agentRestarted), failed, "a driver lost a task")
	add(a.blames("alloc-failed") && failedInSetup(a, s), failed, "a client could not set up an allocation")
	add(a.name() == "job-restart" && a.blames("alloc-failed") && s.nomad.hasFallen(a.command.jobs[0]), failed, "an instance is down")
	isBooting := slices.ContainsFunc(r.rivals(a), func(rival *attempt) bool {
		return rival.name() == "node-restore" && !rival.isOver()
	})
	if a.name() == "node-restore" || isBooting {
		return findings
	}
	return append(findings, r.rivalObstacles(a, s)...)
}

func (r *run) rivalObstacles(a *attempt, s sight) []finding {
	var findings []finding
	add := func(applies bool, standing standing, kind string) {
		if applies {
			findings = append(findings, finding{standing: standing, kind: kind})
		}
	}
	for _, rival := range r.rivals(a) {
		isSame := rival.name() == a.name() && slices.Equal(rival.command.hosts, a.command.hosts)
		add(isSame && a.command.drain == nil, either, "the same command was running")
		add(a.name() == "rebalance", either, "another command was moving instances")

		takesTurns := a.command.reboots || r.scenario.sharedHosts || slices.ContainsFunc(a.command.jobs, (*job).asksToMove)
		isAway := slices.ContainsFunc(rival.command.hosts, func(name string) bool {
			return !s.nomad.eligible(name) && !slices.Contains(a.command.hosts, name)
		})
		add(takesTurns && rival.isOver() && isAway, doubtful, "another host is still away")
		add(a.command.reboots && rival.name() == "node-roll" && rival.isOver() && rival.code != 0, doubtful, "a roll is unfinished")
	}
	return findings
}

// lostAPlan reports whether a fault kept back the answer to a plan, which is never sent twice.
func (r *run) lostAPlan(a *attempt) bool {
	silences := slices.Contains(r.scenario.quirks, idleLimit) || slices.ContainsFunc(r.scenario.faults, func(f fault) bool {
		return f.kind == testcluster.Swallow || f.kind == testcluster.Status504
	})
	return a.troubled && silences && a.planned.Load() && a.blames("api-unreachable")
}

func (r *run) hasFault(kinds ...faultKind) bool {
	return slices.ContainsFunc(r.scenario.faults, func(f fault) bool { return slices.Contains(kinds, f.kind) })
}

// failedInSetup reports whether an allocation that an attempt names failed before it could write
// to the journal, as when its client finds no server with which to register its services.
func failedInSetup(a *attempt, s sight) bool {
	isSetup := func(e *api.TaskEvent) bool { return e.Type == api.TaskSetupFailure }
	return slices.ContainsFunc(s.nomad.allocs, func(alloc *api.AllocationListStub) bool {
		state := alloc.TaskStates[mainTask]
		return state != nil && slices.ContainsFunc(state.Events, isSetup) && strings.Contains(a.stdout.String(), short(alloc.ID))
	})
}

func (r *run) firstRound() time.Duration { return r.launched()[0].round }

// freeNodes are those, but for one, on which an instance of a job could be placed.
func (r *run) freeNodes(s sight, j *job, but string) []string {
	var free []string
	for _, node := range s.nomad.nodes {
		isTaken := j.spread && slices.ContainsFunc(s.instances, func(i *instance) bool {
			return i.job == j.id && i.node == node.Name && (i.alive() || s.isOff(i.node))
		})
		if node.Name != but && s.nomad.eligible(node.Name) && !isTaken && !j.tied {
			free = append(free, node.Name)
		}
	}
	return free
}

// needsRoom reports whether the command must find a place for a group's instances before it stops them.
func (c *command) needsRoom(j *job, g *group) bool {
	switch {
	case c.inPlace || j.onEveryNode():
		return false
	case j.isBatch() && c.guards:
		return j.move == anytime
	case j.move == pinned && len(c.hosts) > 0:
		return c.plans && g.disk && !j.disposable
	default:
		return c.guards || (c.plans && (g.disk || g.sticky))
	}
}

func (r *run) roomObstacles(a *attempt, s sight, g *group, touched []*instance) []finding {
	j := r.job(touched[0].job)
	if !a.command.needsRoom(j, g) {
		return nil
	}
	for _, i := range touched {
		// A restart's replacement can take the place of the instance that it stops.
		if len(a.command.hosts) == 0 && a.before.nomad.eligible(i.node) && len(r.rivals(a)) == 0 {
			continue
		}
		free := slices.DeleteFunc(r.freeNodes(s, j, i.node), func(name string) bool {
			isRivals := slices.ContainsFunc(r.rivals(a), func(rival *attempt) bool {
				return !rival.command.reboots && slices.Contains(rival.command.hosts, name)
			})
			return isRivals || !slices.Contains(r.freeNodes(a.before, j, i.node), name)
		})
		// Two instances that must be apart cannot both have the one node that is left.
		isContested := j.spread && len(r.rivals(a)) > 0 && r.scenario.plot != rebootPlot
		if len(free) == 0 || isContested {
			return []finding{{standing: roomless, kind: "an instance has nowhere to go", detail: i.String()}}
		}
	}
	return nil
}

func (r *run) dataObstacles(a *attempt, s sight, g *group, touched []*instance) []finding {
	j := r.job(touched[0].job)
	var findings []finding
	add := func(applies bool, standing standing, kind string) {
		if applies && !a.command.inPlace {
			findings = append(findings, finding{standing: standing, kind: kind})
		}
	}
	add(j.move == surge && g.disk, failed, "a group with a disk cannot surge")
	if j.disposable {
		return findings
	}
	add(j.move == pinned && g.disk, failed, "a pin is refused for a migrating disk")
	add(j.strands(g) && a.command.plans && a.name() != "rebalance", failed, "a sticky disk would be left behind")
	add(g.disk && s.saw(0, j.id, socketOnDisk, pipeOnDisk), either, "a disk cannot travel")
	add(g.disk && r.mayBreakCopies(s) && a.blames("disk-"), failed, "a disk's copy may have been broken")
	lacksBackup := slices.ContainsFunc(touched, func(i *instance) bool { return i.tasks[backupTask].last == crashed })
	add(lacksBackup, failed, "a backup failed")
	return findings
}

// blames reports whether the code of one of an attempt's reasons begins so.
func (a *attempt) blames(prefix string) bool {
	return a.isOver() &&
		slices.ContainsFunc(a.document.Reasons, func(why reason) bool { return strings.HasPrefix(why.Code, prefix) })
}

// mayBreakCopies reports whether the harness did what can destroy a disk's copy, or the evidence of it.
func (r *run) mayBreakCopies(s sight) bool {
	return s.saw(r.opening.at, "", collected, disconnects) || s.saw(0, "", hostDies, doneHostDies) ||
		slices.ContainsFunc(r.scenario.faults, func(f fault) bool { return !slices.Contains(proxyFaults, f.kind) })
}

func (r *run) batchObstacles(a *attempt, touched []*instance) []finding {
	if slices.ContainsFunc(touched, (*instance).alive) && (a.command.drain == nil || !a.command.drain.flags.hurried()) {
		return []finding{{standing: held, kind: "batch work still runs"}}
	}
	return nil
}

func (r *run) healthObstacles(a *attempt, s sight, j *job, g *group) []finding {
	var findings []finding
	add := func(applies bool, standing standing, kind string) {
		if applies {
			findings = append(findings, finding{standing: standing, kind: kind})
		}
	}
	// Only a move cures an instance whose check fails.
	mustBeWell := a.command.inPlace || a.name() == "rebalance"
	for _, i := range s.of(j, g) {
		isNew := i.tasks[mainTask].since >= r.opening.at
		add(broke(i) && (isNew || mustBeWell), failed, "an instance failed")
		add(r.ill(i) && (isNew || mustBeWell), held, "an instance's check fails")
		add(i.tasks[initTask].alive && g.away == stuck && i.node != r.victim().Name, held, "an instance does not start")
	}
	add(mustBeWell && count(s.of(j, g), r.works) < g.count, failed, "the service is short")
	for _, view := range []view{a.before.nomad, s.nomad} {
		deployment := view.deployment(j)
		isOwners := s.version(j) > 0 || (j.move == surge && len(r.rivals(a)) > 0)
		add(isOwners && deployment != nil && deployment.Status != api.DeploymentStatusSuccessful, doubtful, "a deployment is not done")
	}
	return findings
}

// budgetObstacles finds a service that cannot spare what the command has still to stop.
func (r *run) budgetObstacles(a *attempt, s sight, j *job, g *group) []finding {
	if j.move == anytime || (!a.command.guards && j.move != pinned && a.command.drain != nil && !a.command.drain.flags.regardless) {
		return nil
	}
	members := r.members(s, j, g)
	waiting := slices.DeleteFunc(slices.Clone(members), func(i *instance) bool { return !i.runs(mainTask) || !r.concerns(a, s, i) })
	if len(waiting) == 0 || slices.ContainsFunc(waiting, r.ill) {
		return nil
	}
	up := count(members, func(i *instance) bool { return r.works(i) && !s.nomad.canary(i.id) })
	if up >= j.size(g) || up > j.floor(g, len(a.command.hosts) > 0) {
		return nil
	}
	f := finding{standing: held, kind: "the service can spare nothing"}
	for _, i := range members {
		if i.alive() && r.ill(i) {
			f.blockers = append(f.blockers, short(i.id))
		}
	}
	return []finding{f}
}

// members are the instances of the service that a group belongs to.
func (r *run) members(s sight, j *job, g *group) []*instance {
	var all []*instance
	for _, sibling := range j.service(g) {
		all = append(all, s.of(j, sibling)...)
	}
	return all
}

// works reports whether an instance would answer a request, by the journal alone.
func (r *run) works(i *instance) bool { return i.runs(mainTask) && !r.ill(i) }
