package chaos

import (
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"
)

// rebootFindings requires that a part of each host was rebooted, and is back.
func rebootFindings(s sight, hosts []string, which part) []finding {
	var findings []finding
	for _, name := range hosts {
		asked := lastIndex(s.lines, func(l line) bool { return l.what == hooked && l.alloc == name })
		back := lastIndex(s.lines, func(l line) bool { return l.what == cameOn && l.alloc == name && part(l.task) == which })
		switch {
		case asked < 0:
			findings = append(findings, finding{standing: moving, kind: "a hook has not run", detail: name})
		case back < asked:
			findings = append(findings, finding{standing: moving, kind: "a host has not rebooted", detail: name})
		case isDown(s.lines, name, which) || isDown(s.lines, name, serverPart):
			findings = append(findings, finding{standing: moving, kind: "a host is down", detail: name})
		}
	}
	return findings
}

func lastIndex(lines []line, matches func(line) bool) int {
	for position, l := range slices.Backward(lines) {
		if matches(l) {
			return position
		}
	}
	return -1
}

func (r *run) rollTruth(a *attempt, s, before sight) []finding {
	findings := slices.Concat(rebootFindings(s, a.command.hosts, clientPart), r.lossFindings(a, s), r.countFindings(a, s))
	for _, name := range a.command.hosts {
		if before.nomad.eligible(name) {
			findings = append(findings, r.restoreTruth(s, name)...)
		}
	}
	return findings
}

func (r *run) rebootTruth(a *attempt, s sight) []finding {
	findings := slices.Concat(r.lossFindings(a, s), r.countFindings(a, s))
	if !slices.ContainsFunc(hooks(s.lines), func(l line) bool { return l.alloc == a.command.hosts[0] }) {
		findings = append(findings, finding{standing: moving, kind: "a host that was due has not rebooted"})
	}
	return findings
}

func (r *run) serverRollTruth(a *attempt, s sight) []finding {
	return rebootFindings(s, a.command.hosts, serverPart)
}

// judgeHook holds the moment at which a host is told to reboot to the promise of a drain.
func (r *run) judgeHook(a *attempt, name string) {
	s := r.glance()
	for _, i := range s.instances {
		if i.node == name && i.alive() {
			a.charge(finding{kind: "a host was rebooted under a running task", job: r.job(i.job), detail: i.String()})
		}
	}
	if slices.Contains(r.scenario.rollFlags, twoAtATime) {
		return
	}
	for _, other := range r.cluster.Clients {
		wasHooked := slices.ContainsFunc(hooks(s.lines), func(l line) bool { return l.alloc == other.Name })
		if other.Name != name && wasHooked && s.isOff(other.Name) && !s.saw(0, "", hostDies, doneHostDies) {
			a.charge(finding{kind: "two hosts were away at once", detail: name + " and " + other.Name})
		}
	}
	for _, moved := range r.stops(s) {
		j := r.job(moved.instance.job)
		g := r.group(moved.instance)
		wasHarmed := slices.ContainsFunc(s.events(0, j.id), eventKind.harms)
		if moved.by != a || j.kind != api.JobTypeService || j.move == pinned || wasHarmed {
			continue
		}
		if up := count(s.of(j, g), r.works); up < g.count {
			a.charge(finding{kind: "a host was rebooted before its work was up elsewhere", job: j, detail: fmt.Sprint(up, " up")})
		}
	}
}

// lossFindings lists the disks that a command's 0 would pass over in silence.
func (r *run) lossFindings(a *attempt, s sight) []finding {
	var findings []finding
	for _, moved := range r.stops(s) {
		if moved.by.command == a.command && r.lostItsDisk(s, moved) {
			i := moved.instance
			findings = append(findings, finding{standing: failed, kind: "a disk was lost", job: r.job(i.job), detail: i.String()})
		}
	}
	return findings
}

// lostItsDisk reports whether a group went on without data that it needs.
func (r *run) lostItsDisk(s sight, moved stop) bool {
	i := moved.instance
	j := r.job(i.job)
	if !r.group(i).disk || j.disposable || moved.cause.verb == restartAlloc || heir(s, i) != nil || s.version(j) > 0 {
		return false
	}
	return slices.ContainsFunc(s.lines[moved.position:], func(l line) bool {
		return l.what == started && l.task == mainTask && l.job == i.job && l.group == i.group && l.found == blank
	})
}

// countFindings requires that every count is its owner's, unless another command may have raised it.
func (r *run) countFindings(a *attempt, s sight) []finding {
	if len(r.rivals(a)) > 0 {
		return nil
	}
	var findings []finding
	for _, j := range r.raised(s) {
		f := finding{standing: moving, kind: "a count is still raised", job: j}
		if a.command.drain != nil && a.command.drain.flags.regardless && a.warns(j, "surge-left") && s.nomad.hasFallen(j) {
			// A lower count would stop a healthy instance and keep the failed one, and the host goes anyway.
			f.standing = either
		}
		findings = append(findings, f)
	}
	return findings
}

func (r *run) raised(s sight) []*job {
	return slices.DeleteFunc(slices.Clone(r.scenario.jobs), func(j *job) bool {
		return !s.nomad.wants(j) || !slices.ContainsFunc(j.groups, func(g *group) bool {
			now, known := s.nomad.counts[g]
			return known && now != g.count
		})
	})
}

func (r *run) restartTruth(a *attempt, s, before sight) []finding {
	j := a.command.jobs[0]
	findings := r.lossFindings(a, s)
	for _, old := range before.instances {
		now := find(s.instances, old.id)
		if old.job == j.id && old.runs(mainTask) && now.runs(mainTask) && now.tasks[mainTask].pid == old.tasks[mainTask].pid {
			findings = append(findings, finding{standing: moving, kind: "an instance was not restarted", job: j, detail: old.String()})
		}
	}
	for _, moved := range r.stops(s) {
		now := moved.instance
		if moved.by == a && a.command.inPlace && !r.works(now) && len(r.rivals(a)) == 0 {
			findings = append(findings, finding{standing: moving, kind: "a restarted instance is not well", job: j, detail: now.String()})
		}
	}
	return append(findings, r.shortFindings(a, s, before, j)...)
}

// shortFindings requires that as many of a job's instances work as did before.
func (r *run) shortFindings(a *attempt, s, before sight, j *job) []finding {
	var findings []finding
	for _, g := range j.groups {
		was := count(before.of(j, g), r.works)
		is := count(s.of(j, g), r.works)
		if is < was && len(r.rivals(a)) == 0 && !slices.ContainsFunc(s.events(before.at, j.id), eventKind.harms) {
			findings = append(findings, finding{standing: moving, kind: "a service is short", job: j, detail: fmt.Sprint(is, " of ", was)})
		}
	}
	return findings
}

func (r *run) rebalanceTruth(a *attempt, s, before sight) []finding {
	findings := r.lossFindings(a, s)
	if len(r.rivals(a)) > 0 {
		return findings
	}
	for _, node := range before.nomad.nodes {
		_, closed := a.lastAct(s.at, node.ID, closeNode)
		isOurs := closed || r.scenario.plot == rebalancePlot
		if isOurs && before.nomad.eligible(node.Name) && !s.nomad.eligible(node.Name) {
			findings = append(findings, finding{standing: moving, kind: "a node is still closed", detail: node.Name})
		}
	}
	for _, j := range a.command.jobs {
		if r.scenario.plot == rebalancePlot {
			findings = append(findings, r.shortFindings(a, s, before, j)...)
		} else {
			// It does not answer for what a rival left behind before it began.
			findings = append(findings, r.shortFindings(a, s, a.before, j)...)
		}
		for _, g := range j.groups {
			if node := r.bunchedOn(s, j, g); node != "" {
				findings = append(findings, finding{standing: moving, kind: "a group lies on one node", job: j, detail: node})
			}
		}
	}
	return findings
}

// bunchedOn names the node that has all of a group which could be on more.
func (r *run) bunchedOn(s sight, j *job, g *group) string {
	live := slices.DeleteFunc(s.of(j, g), func(i *instance) bool { return !i.runs(mainTask) })
	if len(live) < 2 || j.tied || j.move == surge || j.strands(g) || s.saw(0, "", hostDies) {
		return ""
	}
	node := live[0].node
	if slices.ContainsFunc(live, func(i *instance) bool { return i.node != node }) || len(r.freeNodes(s, j, node)) == 0 {
		return ""
	}
	return node
}

// needlessStops finds work that an operation did twice: an instance that was restarted again after
// a kill, or a move by a rebalance that follows one which was done.
func (r *run) needlessStops(a *attempt, s sight) []finding {
	if len(r.rivals(a)) > 0 || slices.ContainsFunc(s.events(0, ""), eventKind.harms) {
		return nil
	}
	var findings []finding
	all := r.stops(s)
	for n, moved := range all {
		again := slices.ContainsFunc(all[:n], func(earlier stop) bool {
			// A rival may have finished what was cut off, and a later run then starts afresh.
			finished := slices.ContainsFunc(r.rivals(earlier.by), func(rival *attempt) bool {
				return rival.name() == a.name() && rival.code == 0
			})
			return earlier.instance == moved.instance && (earlier.by == a || (earlier.by.wasCutOff() && !finished))
		})
		wasDone := a.name() == "rebalance" && slices.ContainsFunc(r.launched(), func(earlier *attempt) bool {
			return earlier.command == a.command && earlier.round < a.round && earlier.code == 0 && len(r.rivals(earlier)) == 0
		})
		if moved.by == a && (again || wasDone) {
			i := moved.instance
			findings = append(findings, finding{kind: "work was done twice", job: r.job(i.job), detail: i.String()})
		}
	}
	return findings
}

// rivals are the other commands of an attempt's round that change the cluster.
func (r *run) rivals(a *attempt) []*attempt {
	return slices.DeleteFunc(r.launched(), func(other *attempt) bool {
		return other == a || other.round != a.round || other.command.role == readerRole
	})
}
