package chaos

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
)

// stopDelay is how long before a task hears of it a command may have asked for its stop.
const stopDelay = 4 * time.Second

// harmDone looks for damage that the command could have seen coming, whatever its exit code.
func (r *run) harmDone(a *attempt, settled sight) (finding, bool) {
	var findings []finding
	if o := a.command.drain; o != nil && !*control {
		findings = slices.Concat(o.wrongNode(settled), o.foreseenLosses(a, settled), o.floorBreaches(a, settled))
	}
	if a.command.args[0] == "node-restore" {
		findings = r.reruns(a, settled)
	}
	if len(findings) == 0 {
		return finding{}, false
	}
	return findings[0], true
}

func (o *drainOracle) wrongNode(settled sight) []finding {
	last := o.run.last().Name
	was := o.before.nomad.node(last)
	is := settled.nomad.node(last)
	if is.LastDrain != nil && (was.LastDrain == nil || !was.LastDrain.StartedAt.Equal(is.LastDrain.StartedAt)) {
		return []finding{{kind: "another node was drained", detail: last}}
	}
	return nil
}

// moves gives the positions in the journal at which this attempt stopped a service on
// the node. Stops that something else may have caused are left out.
func (o *drainOracle) moves(a *attempt, s sight) []int {
	var positions []int
	for position, l := range s.lines {
		if l.what != stopping || l.task != mainTask || l.node != o.node.Name ||
			l.at < a.began || o.run.job(l.job).kind != api.JobTypeService {
			continue
		}
		alloc := s.nomad.alloc(l.alloc)
		migrated := alloc != nil && strings.Contains(alloc.DesiredDescription, "migrated")
		if migrated && !o.flags.attach && !s.saw(o.before.at, l.job, disconnects) {
			positions = append(positions, position)
		}
	}
	return positions
}

// foreseenLosses requires that, with a plan, no disk is moved that cannot arrive.
func (o *drainOracle) foreseenLosses(a *attempt, s sight) []finding {
	if !o.flags.preflight {
		return nil
	}
	var findings []finding
	for _, position := range o.moves(a, s) {
		i := find(s.instances, s.lines[position].alloc)
		j := o.run.job(i.job)
		piped := slices.ContainsFunc(s.lines, func(l line) bool { return eventKind(l.task) == pipeOnDisk && l.alloc == i.id })
		noRoom := j.pinned || (o.run.scenario.crowded && !s.saw(0, "", roomComes))
		// A guard plans each move afresh, so only a later event excuses one that found no room.
		if o.flags.guard && s.successor(i) == "" && s.nomad.blocked(j, o.run.group(i)) && len(s.events(o.before.at, j.id)) == 0 {
			noRoom = true
		}
		switch {
		case piped:
			findings = append(findings, finding{kind: "a disk with a named pipe was moved", job: j, detail: i.String()})
		case noRoom && o.run.group(i).disk:
			findings = append(findings, finding{kind: "a disk with nowhere to go was moved", job: j, detail: i.String()})
		case noRoom && o.flags.guard:
			findings = append(findings, finding{kind: "a service with nowhere to go was stopped", job: j, detail: i.String()})
		}
	}
	return findings
}

// floorBreaches replays the journal up to each of a guard's moves, and counts what
// the group had left. That sees every moment, as no sampling could.
func (o *drainOracle) floorBreaches(a *attempt, s sight) []finding {
	if !o.flags.guard {
		return nil
	}
	var findings []finding
	for _, position := range o.moves(a, s) {
		move := s.lines[position]
		then := sight{at: move.at, lines: s.lines[:position+1], instances: replay(s.lines[:position+1])}
		moved := find(then.instances, move.alloc)
		j := o.run.job(move.job)
		g := o.run.group(moved)
		// The group may have been harmed between the guard's decision and the stop.
		recent := slices.ContainsFunc(then.lines, func(l line) bool {
			return l.what == eventKnown && l.at > a.began && move.at-l.at < stopDelay && eventKind(l.task).harms()
		})
		// Taking an instance that does not serve costs the group nothing.
		if recent || then.racing(a.began, j.id) || o.run.ill(moved) {
			continue
		}
		left := count(then.of(j, g), func(i *instance) bool { return i.runs(mainTask) && !o.run.ill(i) })
		if left < g.count-g.maxParallel {
			detail := fmt.Sprintf("stopping %s left %d of %d", moved, left, g.count)
			findings = append(findings, finding{kind: "a group fell below its floor", job: j, detail: detail})
		}
	}
	return findings
}

// reruns looks for killed batch work that ran again because the node came back. Before
// 1.11, Nomad replaces such work once in any case.
//
// Any evaluation does the same while the work is stopping, such as the one that follows
// the last seed's write of node metadata. So only what came after the return counts.
func (r *run) reruns(a *attempt, s sight) []finding {
	returned := r.returnIndex()
	var findings []finding
	for _, j := range r.scenario.jobs {
		for _, g := range j.groups {
			instances := s.of(j, g)
			if j.kind != api.JobTypeBatch || slices.ContainsFunc(instances, broke) ||
				g.backup == failingBackup || s.saw(0, j.id, collected, disconnects) {
				continue
			}
			allowed := g.count
			if !r.cluster.AtLeast("1.11") {
				allowed += count(instances, func(i *instance) bool { return i.tasks[mainTask].last == killed })
			}
			startedNow := slices.ContainsFunc(instances, func(i *instance) bool {
				alloc := s.nomad.alloc(i.id)
				return i.tasks[mainTask].since > a.began && alloc != nil && alloc.CreateIndex > returned
			})
			if len(instances) > allowed && startedNow {
				findings = append(findings, finding{kind: "batch work ran twice", job: j, detail: g.name})
			}
		}
	}
	return findings
}

// returnIndex is the index at which the victim last came back into service, or 0 if
// that cannot be told.
func (r *run) returnIndex() uint64 {
	node, _, err := r.cluster.API.Nodes().Info(r.victim().NodeID, nil)
	if err != nil {
		return 0
	}
	for _, event := range slices.Backward(node.Events) {
		if event.Message == "Node marked as eligible for scheduling" || event.Message == "Node drain disabled" {
			return event.CreateIndex
		}
	}
	return 0
}
