package chaos

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// drainOracle knows what a node held before it was drained.
type drainOracle struct {
	run    *run
	node   *testcluster.Agent
	flags  drainFlags
	before sight
	// saidSafe is set by the first 0.
	saidSafe atomic.Bool
}

func (r *run) drainCommand(node *testcluster.Agent, before sight) *command {
	o := &drainOracle{run: r, node: node, flags: r.scenario.drain, before: before}
	args := []string{"node-drain-wait", placementGrace}
	if o.flags.deadline != "" {
		args = append(args, o.flags.deadline)
	}
	switch {
	case o.flags.regardless:
		args = append(args, "-regardless")
	case !o.flags.guard:
		args = append(args, "-guard=false")
	}
	if !o.flags.preflight {
		args = append(args, "-preflight=off")
	}
	name := map[address]string{
		byName: node.Name, byID: node.NodeID, byPrefix: short(node.NodeID), byShortName: victimShortName,
	}[o.flags.address]
	if r.entry() == node && o.flags.address == byName {
		name = "-self"
	}
	c := &command{
		args: append(args, name), role: r.scenario.drainRole(), entry: r.entry(), jobs: r.scenario.jobs,
		hosts: []string{node.Name}, guards: o.flags.guard, plans: o.flags.preflight, truth: o.truth, drain: o,
	}
	if o.flags.guard && o.flags.deadline != "" {
		c.deadline = guardDeadline
	}
	return c
}

func (o *drainOracle) isHere(i *instance) bool { return i.node == o.node.Name }

func (o *drainOracle) truth(a *attempt, s sight) []finding {
	var findings []finding
	for _, j := range o.run.scenario.jobs {
		for _, g := range j.groups {
			if s.nomad.wants(j) {
				findings = slices.Concat(findings, o.diskFindings(a, s, j, g), o.failureFindings(s, j, g), o.serviceFindings(a, s, j, g))
			}
			findings = append(findings, o.warningFindings(a, s, j, g)...)
		}
	}
	for _, i := range s.instances {
		if o.isHere(i) && i.alive() {
			findings = append(findings, o.remainder(s, i, findings))
		}
	}
	return slices.Concat(findings, o.nodeFindings(a, s), o.run.countFindings(a, s))
}

func (o *drainOracle) nodeFindings(a *attempt, s sight) []finding {
	var findings []finding
	node := s.nomad.node(o.node.Name)
	switch {
	case s.nomad.eligible(node.Name) && s.saw(a.began, "", drainCanceled):
		findings = append(findings, finding{standing: failed, kind: "the drain was cancelled"})
	case s.nomad.eligible(node.Name):
		findings = append(findings, finding{standing: moving, kind: "the node is eligible"})
	case node.Drain:
		findings = append(findings, finding{standing: moving, kind: "the node is draining"})
	}
	if o.flags.address == byShortName {
		findings = append(findings, finding{standing: either, kind: "no node has exactly that name"})
	}
	if s.saw(o.before.at, "", disconnects) {
		findings = append(findings, finding{standing: either, kind: "the node was out of reach"})
	}
	return findings
}

// remainder explains an instance that still has a process on the node.
func (o *drainOracle) remainder(s sight, i *instance, others []finding) finding {
	j := o.run.job(i.job)
	f := finding{standing: moving, kind: "a task still runs on the node", job: j, detail: i.String()}
	switch {
	case s.nomad.alloc(i.id) == nil:
		f.standing = failed
		f.kind = "a purged task still runs on the node"
	case o.flags.hurried():
		f.kind = "a task outlives the deadline"
	case j.isBatch():
		f.standing = held
	case j.kind == api.JobTypeService && !o.flags.guard && !o.flags.regardless &&
		!slices.ContainsFunc(others, func(f finding) bool { return f.job == j && f.standing == unplaced }):
		o.holdByGroup(s, i, &f)
	}
	return f
}

// holdByGroup marks the finding of an instance that its group cannot spare.
func (o *drainOracle) holdByGroup(s sight, i *instance, f *finding) {
	j := f.job
	// Nomad moves an instance only while enough of its group is healthy.
	for _, other := range s.of(j, o.run.group(i)) {
		counted := other.alive() || (broke(other) && s.successor(other) == "")
		if !counted || o.run.serves(s, other) {
			continue
		}
		f.standing = held
		if !o.isHere(other) && s.nomad.alloc(other.id) != nil && (s.nomad.health(other.id) == nil || broke(other)) {
			f.blockers = append(f.blockers, short(other.id))
		}
	}
	if o.run.group(i).noUpdates && s.nomad.health(i.id) == nil {
		// It was placed beside another group's deployment, and never gets a status.
		f.standing = held
	}
}

// broke reports whether an instance's main task ended in failure, not at Nomad's bidding.
func broke(i *instance) bool { return i.tasks[mainTask].last == crashed }

// successor is the allocation that Nomad made for an instance, if it says so.
func (s sight) successor(i *instance) string {
	alloc := s.nomad.alloc(i.id)
	if alloc == nil {
		return ""
	}
	return alloc.NextAllocation
}

// failedHere gives the group's failures on the node that had no successor before the drain.
func (o *drainOracle) failedHere(s sight, j *job, g *group) []*instance {
	return slices.DeleteFunc(s.of(j, g), func(i *instance) bool {
		return !o.isHere(i) || !broke(i) || o.before.successor(i) != "" || s.nomad.alloc(i.id) == nil
	})
}

// failureFindings covers what failed on the node, and Nomad has yet to replace.
func (o *drainOracle) failureFindings(s sight, j *job, g *group) []finding {
	stands := func(i *instance) bool { return !o.isHere(i) && !s.nomad.canary(i.id) && o.run.serves(s, i) }
	if j.onEveryNode() || count(s.of(j, g), stands) >= g.count {
		return nil
	}
	deployment := s.nomad.deployment(j)
	var findings []finding
	for _, i := range o.failedHere(s, j, g) {
		f := finding{job: j, detail: i.String()}
		unreplaced := s.successor(i) == ""
		retried := unreplaced && g.retry != never
		awaitsRollout := unreplaced && isRunning(deployment)
		switch {
		case !unreplaced && j.kind == api.JobTypeService:
			continue
		case retried && s.nomad.blocked(j, g):
			f.standing = unplaced
			f.kind = "a failed allocation's replacement has no room"
		case retried && s.nomad.rescheduling(j):
			f.standing = moving
			f.kind = "a failed allocation is still to be replaced"
		case awaitsRollout && g.disk && int(deployment.JobVersion) > i.version:
			f.standing = held
			f.kind = "a rollout is still to fetch a disk"
		case g.retry == never && o.endedLongBefore(s, i):
			continue
		case awaitsRollout:
			f.standing = doubtful
			f.kind = "a deployment may hold a reschedule back"
		default:
			f.standing = either
			f.kind = "an allocation failed on the node"
		}
		findings = append(findings, f)
	}
	return findings
}

func isRunning(d *api.Deployment) bool { return d != nil && d.Status == api.DeploymentStatusRunning }

// endedLongBefore allows for Nomad keeping the start of a drain to the second.
func (o *drainOracle) endedLongBefore(s sight, i *instance) bool {
	return !slices.ContainsFunc(s.lines, func(l line) bool { return l.alloc == i.id && l.at > o.before.at-2*time.Second })
}

// serviceFindings requires a group to be whole, or else to have gained elsewhere all
// that it lost here.
func (o *drainOracle) serviceFindings(a *attempt, s sight, j *job, g *group) []finding {
	if o.mayBeShort(a, s, j, g) {
		return nil
	}
	instances := s.of(j, g)
	owed := count(o.failedHere(s, j, g), func(i *instance) bool { return s.successor(i) != "" })
	canaries := 0
	for _, i := range o.before.of(j, g) {
		switch {
		case !o.isHere(i) || !i.runs(mainTask) || broke(find(instances, i.id)):
		case o.before.nomad.canary(i.id):
			canaries++
		default:
			owed++
		}
	}
	serving := count(instances, func(i *instance) bool { return !o.isHere(i) && o.run.serves(s, i) })
	arrived := count(instances, func(i *instance) bool {
		standsForAnother := slices.ContainsFunc(o.before.of(j, g), func(old *instance) bool {
			return !o.isHere(old) && s.successor(old) == i.id
		})
		return o.isNew(i) && !standsForAnother && o.run.serves(s, i)
	})

	f := finding{
		standing: moving, kind: "a service is short", job: j,
		detail: fmt.Sprintf("%s has %d of %d, and %d of %d replacements", g.name, serving, g.count, arrived, owed),
	}
	switch {
	case owed == 0 && canaries > 0 && serving == 0:
		f.kind = "a canary was all that the group had"
	case serving >= g.count || arrived >= owed:
		if slices.ContainsFunc(instances, func(i *instance) bool {
			return o.isNew(i) && (s.nomad.unhealthy(i.id) || broke(i) || o.run.ill(i))
		}) {
			return []finding{{standing: either, kind: "a replacement had trouble", job: j}}
		}
		return nil
	}
	return o.whyShort(s, g, f)
}

// mayBeShort is true of what is no service, of a pinned job that waits for its node, and beside a
// rival, which may stop a replacement at any time and is held to the floor.
func (o *drainOracle) mayBeShort(a *attempt, s sight, j *job, g *group) bool {
	isShared := o.run.scenario.plot == rivalPlot && len(o.run.rivals(a)) > 0
	return j.kind != api.JobTypeService || isShared ||
		(j.move == pinned && (s.nomad.blocked(j, g) || len(o.run.freeNodes(s, j, o.node.Name)) == 0))
}

func (o *drainOracle) isNew(i *instance) bool {
	return !o.isHere(i) && find(o.before.instances, i.id) == nil
}

// whyShort gives the finding for a service that is short its cause.
func (o *drainOracle) whyShort(s sight, g *group, f finding) []finding {
	j := f.job
	instances := s.of(j, g)
	deployment := s.nomad.deployment(j)
	switch {
	case s.nomad.blocked(j, g):
		f.standing = unplaced
		f.kind = "a replacement has no room"
	case slices.ContainsFunc(instances, func(i *instance) bool { return o.isNew(i) && i.red && i.alive() }):
		f.standing = held
		f.kind = "a replacement's check fails"
	case slices.ContainsFunc(instances, func(i *instance) bool { return o.isNew(i) && (broke(i) || s.nomad.unhealthy(i.id)) }):
		f.standing = failed
		f.kind = "a replacement failed"
	case slices.ContainsFunc(instances, func(i *instance) bool { return i.alive() && !o.run.serves(s, i) }):
		f.standing = held
	case deployment != nil && deployment.Status != api.DeploymentStatusSuccessful:
		// Nomad holds back placements for a deployment that has failed or awaits promotion.
		f.standing = held
	}
	return []finding{f}
}

// heir gives the instance that started with all that another left on its disk.
func heir(s sight, old *instance) *instance {
	return first(s.instances, func(i *instance) bool { return i.id != old.id && strings.Contains(i.found, old.id+":ended") })
}

// diskFindings looks for data that was on the node, and that its group went on without.
func (o *drainOracle) diskFindings(a *attempt, s sight, j *job, g *group) []finding {
	if !g.disk || j.disposable {
		return nil
	}
	var findings []finding
	for _, old := range o.before.of(j, g) {
		wanted := old.runs(mainTask) || (broke(old) && o.before.successor(old) == "" && o.before.nomad.alloc(old.id) != nil)
		if !o.isHere(old) || !wanted || find(s.instances, old.id).tasks[mainTask].last == finished {
			continue
		}
		f := o.diskFinding(s, j, g, old)
		// Once the old directory is collected, there is nothing left to stay up for.
		if a.second && s.nomad.alloc(old.id) == nil {
			f.standing = either
		}
		if f.detail != "" {
			findings = append(findings, f)
		}
	}
	return findings
}

// diskFinding has no detail if nothing is wrong with the disk.
func (o *drainOracle) diskFinding(s sight, j *job, g *group, old *instance) finding {
	fresh := first(s.of(j, g), func(i *instance) bool {
		isCanary := g.canary && i.version > 0
		return !o.isHere(i) && i.found == blank && !isCanary && find(o.before.instances, i.id) == nil
	})
	f := finding{standing: failed, job: j}
	next := heir(s, old)
	switch {
	case next != nil && next.alive() && find(o.run.originals, old.id) != nil:
		f.kind = "a file was damaged"
		f.detail = o.damage(j, next)
	case next == nil && o.before.nomad.canary(old.id):
		f.standing = either
		f.kind = "Nomad copies no canary's disk"
		f.detail = old.String()
	case next == nil && fresh != nil:
		f.kind = "a disk was lost"
		f.detail = fmt.Sprintf("%s started without the data of %s", fresh, old)
	case next == nil && g.canary && s.version(j) > 0 && !find(s.instances, old.id).alive():
		// What started without the data may be a canary, which never gets any.
		f.standing = either
		f.kind = "a new version started without a disk"
		f.detail = old.String()
	}
	return f
}

// damage names a file that differs from what the harness put on the job's disks.
func (o *drainOracle) damage(j *job, i *instance) string {
	for name, want := range j.files() {
		got, err := os.ReadFile(filepath.Join(o.run.agent(i.node).AllocDir(i.id), name))
		if (err != nil || !bytes.Equal(got, want)) && i.owns(i.tasks[mainTask].pid) {
			return name + " of " + i.String()
		}
	}
	return ""
}

// warningFindings requires a word about what this run killed, or saw fail as it stopped.
func (o *drainOracle) warningFindings(a *attempt, s sight, j *job, g *group) []finding {
	if s.saw(0, j.id, jobPurged) {
		f := finding{standing: either, kind: "the job was purged", job: j}
		// A poststop task that nobody can see is given five minutes.
		if g.backup != noBackup {
			f.standing = doubtful
		}
		return []finding{f}
	}
	if s.saw(0, j.id, jobStopped) || s.saw(a.began, j.id, collected, newVersion, brokenVersion) {
		return nil
	}
	var findings []finding
	for _, i := range s.of(j, g) {
		main := i.tasks[mainTask]
		stoppedNow := slices.ContainsFunc(s.lines, func(l line) bool { return l.alloc == i.id && l.what == stopping && l.at > a.began })
		if !o.isHere(i) || main.last != killed || !stoppedNow {
			continue
		}
		if j.isBatch() && !a.warns(j) && s.successor(i) == "" && !o.run.isCapped(j) {
			findings = append(findings, finding{standing: unsaid, kind: "batch work was killed in silence", job: j, detail: i.String()})
		}
		named := slices.ContainsFunc(a.warnings(), func(w reason) bool {
			return w.Task == backupTask || strings.Contains(w.Message, backupTask)
		})
		if i.tasks[backupTask].last == crashed && !named {
			findings = append(findings, finding{standing: unsaid, kind: "a poststop task failed in silence", job: j, detail: i.String()})
		}
	}
	return findings
}

// aftermath lists what switching the node off has cost, once the cluster is at rest.
func (o *drainOracle) aftermath(a *attempt, settled sight) []finding {
	var findings []finding
	for _, j := range o.run.scenario.jobs {
		for _, g := range j.groups {
			if settled.nomad.wants(j) && !slices.ContainsFunc(settled.events(a.exit.at, j.id), eventKind.harms) {
				findings = append(findings, o.diskFindings(a, settled, j, g)...)
			}
		}
	}
	return findings
}

// checkRows requires that a replacement stands for one allocation, among the rows of
// drains that ran side by side.
func (r *run) checkRows(attempts []*attempt) {
	replaced := map[string]string{}
	for _, a := range attempts {
		for _, row := range a.document.Allocations {
			if row.NewID == "" || find(r.originals, row.OldID) == nil {
				continue
			}
			if other, taken := replaced[row.NewID]; taken && other != row.OldID {
				f := finding{kind: "one replacement stands for two allocations", detail: short(row.NewID)}
				r.rulings = append(r.rulings, ruling{a, disagreement, f})
			}
			replaced[row.NewID] = row.OldID
		}
	}
}
