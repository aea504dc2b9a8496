package chaos

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// harmDone looks for damage that the command could have seen coming, whatever its exit code.
func (r *run) harmDone(a *attempt, settled sight) (finding, bool) {
	findings := slices.Concat(a.charges, r.needlessStops(a, settled))
	for _, moved := range r.stops(settled) {
		if moved.by != a {
			continue
		}
		for _, f := range slices.Concat(r.floorBreach(settled, moved), r.foreseenLoss(settled, moved)) {
			f.job = r.job(moved.instance.job)
			f.detail = moved.instance.String() + f.detail
			findings = append(findings, f)
		}
	}
	for _, agent := range r.cluster.Clients {
		if _, did := a.lastAct(settled.at, agent.NodeID, drainNode); did && !slices.Contains(a.command.hosts, agent.Name) {
			findings = append(findings, finding{kind: "another node was drained", detail: agent.Name})
		}
	}
	if a.name() == "node-restore" {
		findings = append(findings, r.reruns(a, settled)...)
	}
	if len(findings) == 0 {
		return finding{}, false
	}
	return findings[0], true
}

// foreseenLoss finds a stop that was sure to cost data or work, or to leave a service down.
func (r *run) foreseenLoss(s sight, moved stop) []finding {
	c := moved.by.command
	i := moved.instance
	j := r.job(i.job)
	g := r.group(i)
	if !c.plans || moved.cause.verb == restartAlloc || moved.cause.verb == scaleJob || j.onEveryNode() && !j.isBatch() {
		return nil
	}
	kind := r.foreseenDataLoss(s, moved)
	switch {
	case j.isBatch() && c.guards && j.move != anytime:
		kind = "batch work was killed"
	case j.isBatch():
		return nil
	case kind == "" && c.guards && j.move != pinned && r.hadNoRoom(s, moved):
		kind = "a service with nowhere to go was stopped"
	case kind == "" && c.guards && j.strands(g):
		kind = "a sticky disk was left behind"
	}
	if kind == "" {
		return nil
	}
	return []finding{{kind: kind}}
}

func (r *run) foreseenDataLoss(s sight, moved stop) string {
	i := moved.instance
	hasPipe := slices.ContainsFunc(s.lines, func(l line) bool { return eventKind(l.task) == pipeOnDisk && l.alloc == i.id })
	switch {
	case !r.group(i).disk || r.job(i.job).disposable:
		return ""
	case hasPipe:
		return "a disk with a named pipe was moved"
	case r.hadNoRoom(s, moved):
		return "a disk with nowhere to go was moved"
	case moved.by.command.guards && r.lostItsDisk(s, moved) && !r.mayBreakCopies(s):
		return "a disk was lost"
	default:
		return ""
	}
}

// hadNoRoom reports whether an instance's node was being emptied, with no other for it to go to.
func (r *run) hadNoRoom(s sight, moved stop) bool {
	j := r.job(moved.instance.job)
	if len(moved.by.command.hosts) == 0 {
		return false
	}
	if j.tied || (r.scenario.crowded && !s.saw(0, "", roomComes)) {
		return true
	}
	// A guard plans each move afresh, so only a later event excuses one that found no room.
	return moved.by.command.guards && len(s.events(r.opening.at, j.id)) == 0 && r.wasBlocked(moved.cause.at, j) &&
		!slices.ContainsFunc(j.groups, func(g *group) bool { return count(moved.by.before.of(j, g), r.works) < g.count })
}

// floorBreach replays the journal up to a stop, and counts what the service had left. That
// sees every moment, as no sampling could.
func (r *run) floorBreach(s sight, moved stop) []finding {
	lines := s.lines[:moved.position+1]
	then := sight{lines: lines, instances: replay(lines)}
	j := r.job(moved.instance.job)
	g := r.group(moved.instance)
	// Taking an instance that does not serve costs the service nothing.
	isFree := r.ill(find(then.instances, moved.instance.id)) || s.nomad.canary(moved.instance.id) || j.move == anytime
	if !moved.by.command.guards || j.kind != api.JobTypeService || isFree || !s.nomad.wants(j) {
		return nil
	}
	members := r.members(then, j, g)
	if j.move == pinned && !slices.ContainsFunc(members, func(i *instance) bool { return i.node != moved.instance.node }) {
		return nil
	}
	// The service may have been harmed between the command's last look and the stop.
	horizon := max(moved.by.began, moved.cause.at-r.window(moved.cause.at))
	ours := r.stops(s)
	left := count(members, func(i *instance) bool {
		isOurs := slices.ContainsFunc(ours, func(other stop) bool {
			return other.instance.id == i.id && other.position <= moved.position
		})
		return r.works(i) || harmedSince(lines, horizon, i, isOurs)
	})
	floor := j.floor(g, len(moved.by.command.hosts) > 0 && moved.cause.verb != scaleJob)
	if j.move == surge && moved.cause.verb == scaleJob {
		floor = max(floor, 1)
	}
	if left >= floor {
		return nil
	}
	return []finding{{kind: "a service fell below its floor", detail: fmt.Sprintf(" left %d, of a floor of %d", left, floor)}}
}

// harmedSince reports whether somebody else harmed an instance, and Nomad did not show it before a time.
func harmedSince(lines []line, since time.Duration, i *instance, stoppedByUs bool) bool {
	harmed := false
	for _, l := range lines {
		switch {
		case l.what == eventBegan && l.alloc == i.id:
			harmed = true
		case l.what == eventKnown && l.alloc == i.id:
			harmed = l.at >= since
		case l.what == wentOff && l.alloc == i.node && i.tasks[mainTask].last == cutOff:
			harmed = l.at >= since
		case l.what == stopping && l.alloc == i.id && l.task == mainTask:
			harmed = l.at >= since && !stoppedByUs
		}
	}
	return harmed
}

// checkRecords requires that "status" tells of each node and count that a command has left changed.
func (r *run) checkRecords(attempts []*attempt, s sight) error {
	var changes []ruling
	for _, a := range attempts {
		for _, node := range s.nomad.nodes {
			_, closed := a.lastAct(s.at, node.ID, closeNode, drainNode)
			if closed && r.opening.nomad.eligible(node.Name) && !s.nomad.eligible(node.Name) && !r.othersClose(s) {
				changes = append(changes, ruling{a, harm, finding{kind: "a node was left closed with no record", detail: node.ID}})
			}
		}
		for _, j := range r.raised(s) {
			if _, scaled := a.lastAct(s.at, j.id, scaleJob); scaled {
				changes = append(changes, ruling{a, harm, finding{kind: "a count was left raised with no record", detail: j.id}})
			}
		}
	}
	if len(changes) == 0 {
		return nil
	}
	recorded, err := r.recorded()
	for _, change := range changes {
		if err == nil && !slices.Contains(recorded, change.finding.detail) {
			r.rulings = append(r.rulings, change)
		}
	}
	return err
}

func (r *run) othersClose(s sight) bool {
	return r.scenario.drain.attach || s.saw(r.opening.at, "", cordon, nodeDrained, spareDrained, drainCanceled, disconnects)
}

// recorded gives the IDs of the nodes and jobs that "status" shows as the product's doing.
func (r *run) recorded() (ids []string, err error) {
	var status struct {
		Nodes []struct {
			ID       string
			Hold     *struct{}
			NotOurs  string
			WaitsFor []string
		}
		RaisedCounts []struct{ JobID string }
	}
	// A record holds Nomad's times, so every reader must see the same ones.
	proxy, err := testcluster.NewProxy(r.cluster.Servers[0].Addr)
	if err != nil {
		return nil, err
	}
	defer proxy.Close()
	proxy.SetRewrite(r.scenario.skew.rewrite(0)) //nolint:bodyclose // the proxy closes it
	err = persist("the status", func() error {
		ask := exec.Command(r.product, "status", "-json", "-address", proxy.URL)
		ask.Env = r.cluster.Env()
		out, err := ask.Output()
		if err != nil {
			return err
		}
		return json.Unmarshal(out, &status)
	})
	for _, node := range status.Nodes {
		// A return that was cut short has no hold any more, but a next step.
		if node.Hold != nil || (node.NotOurs == "" && len(node.WaitsFor) > 0) {
			ids = append(ids, node.ID)
		}
	}
	for _, raised := range status.RaisedCounts {
		ids = append(ids, raised.JobID)
	}
	return ids, err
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
