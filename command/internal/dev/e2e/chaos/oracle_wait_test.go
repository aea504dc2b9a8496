package chaos

import (
	"fmt"
	"slices"

	"github.com/hashicorp/nomad/api"
)

func (r *run) waitCommands() []*command {
	var commands []*command
	for _, j := range r.scenario.jobs {
		flags := []string{placementGrace, "-namespace=" + j.namespace}
		commands = append(commands, &command{
			args: slices.Concat([]string{"job-wait"}, flags, []string{j.id}), jobs: []*job{j},
			role: readerRole, entry: r.entry(),
			truth: func(a *attempt, s sight) []finding { return r.jobTruth(a, s, j) },
		})

		subject := first(r.originals, func(i *instance) bool { return i.job == j.id })
		if subject == nil {
			continue
		}
		wait := r.scenario.waits[j]
		commands = append(commands, &command{
			args: slices.Concat([]string{"alloc-wait"}, flags,
				[]string{"-until=" + wait.until, fmt.Sprintf("-follow=%t", wait.follow), subject.id}), jobs: []*job{j},
			role: readerRole, entry: r.entry(),
			truth: func(_ *attempt, s sight) []finding { return r.allocTruth(s, find(s.instances, subject.id), wait) },
		})
	}
	return commands
}

func (r *run) jobTruth(a *attempt, s sight, j *job) []finding {
	var findings []finding
	switch {
	case j.isBatch():
		for _, g := range j.groups {
			findings = append(findings, r.batchTruth(s, j, g)...)
		}
	case !s.nomad.wants(j):
		findings = []finding{{standing: failed, kind: "the job is stopped", job: j}}
	case j.kind == api.JobTypeSystem:
		findings = r.systemTruth(a, s, j)
	default:
		for _, g := range j.groups {
			findings = append(findings, r.serviceTruth(s, j, g)...)
		}
	}
	deployment := s.nomad.deployment(j)
	if deployment != nil && deployment.Status == api.DeploymentStatusFailed {
		findings = append(findings, finding{standing: either, kind: "the deployment failed", job: j})
	}
	return findings
}

func (r *run) serviceTruth(s sight, j *job, g *group) []finding {
	current := slices.DeleteFunc(s.of(j, g), func(i *instance) bool { return i.version != s.version(j) })
	serving := count(current, func(i *instance) bool { return r.serves(s, i) })
	awaitsPromotion := slices.ContainsFunc(current, func(i *instance) bool { return s.nomad.canary(i.id) })

	f := finding{
		standing: moving, kind: "a service is short", job: j, detail: fmt.Sprintf("%s has %d of %d", g.name, serving, g.count),
	}
	switch {
	case serving >= g.count && !awaitsPromotion:
		return nil
	case s.nomad.blocked(j, g):
		f.standing = unplaced
		f.kind = "a service has no room"
	case slices.ContainsFunc(current, func(i *instance) bool { return i.alive() && r.ill(i) }):
		f.standing = held
		f.kind = "a check fails"
	case slices.ContainsFunc(current, func(i *instance) bool { return broke(i) && s.nomad.canary(i.id) && s.nomad.healthy(i.id) }):
		f.standing = held
		f.kind = "a canary failed after Nomad had called it healthy"
	case slices.ContainsFunc(current, broke):
		f.standing = failed
		f.kind = "an instance failed"
	case awaitsPromotion:
		f.standing = held
		f.kind = "a canary awaits promotion"
	case g.away == stuck || s.version(j) > 0:
		// Another group's canary holds this one's update back too.
		f.standing = held
	}
	return []finding{f}
}

func (r *run) systemTruth(a *attempt, s sight, j *job) []finding {
	good := func(s sight, i *instance) bool { return i.version == s.version(j) && r.serves(s, i) }
	var findings []finding
	eligible := 0
	for _, node := range s.nomad.nodes {
		if s.nomad.eligible(node.Name) {
			eligible++
			findings = append(findings, r.systemFindings(s, j, node.Name, good)...)
			continue
		}
		here := slices.DeleteFunc(s.of(j, j.groups[0]), func(i *instance) bool { return i.node != node.Name })
		if len(here) == 0 && !j.oversize {
			continue
		}
		if slices.ContainsFunc(here, func(i *instance) bool { return good(s, i) }) {
			continue
		}
		findings = append(findings, finding{standing: either, kind: "a system job is not whole on an ineligible node", job: j})
		stale := slices.ContainsFunc(here, func(i *instance) bool { return i.runs(mainTask) && i.version < s.version(j) })
		if stale && !a.warns(j) {
			findings = append(findings,
				finding{standing: unsaid, kind: "an old version runs on an ineligible node", job: j, detail: node.Name})
		}
		serves := slices.ContainsFunc(s.instances, func(i *instance) bool {
			return i.node == node.Name && i.runs(mainTask) && r.job(i.job).kind == api.JobTypeService
		})
		if len(here) > 0 && serves && !node.Drain && !slices.ContainsFunc(here, (*instance).alive) && !a.warns(j) {
			findings = append(findings,
				finding{standing: unsaid, kind: "a system job is missing from an ineligible node that serves", job: j, detail: node.Name})
		}
	}
	if eligible == 0 {
		findings = append(findings, finding{standing: doubtful, kind: "no node is eligible", job: j})
	}
	return findings
}

// succeeded reports whether an instance's work ended by itself, and well.
func (r *run) succeeded(i *instance) bool {
	for _, p := range i.tasks {
		if p.alive || p.last == crashed {
			return false
		}
	}
	return i.tasks[mainTask].last == finished && (r.group(i).backup == noBackup || i.tasks[backupTask].last == finished)
}

// unfinished says why an instance has not succeeded.
func (r *run) unfinished(i *instance) finding {
	f := finding{standing: failed, kind: "batch work was killed", job: r.job(i.job), detail: i.String()}
	switch {
	case i.alive():
		f.standing = held
		f.kind = "batch work still runs"
	case broke(i) || i.tasks[backupTask].last == crashed:
		f.kind = "batch work failed"
	case i.tasks[mainTask].last == finished:
		f.kind = "a poststop task was cut off"
	}
	return f
}

func (r *run) batchTruth(s sight, j *job, g *group) []finding {
	instances := s.of(j, g)
	var findings []finding
	forgotten := slices.ContainsFunc(instances, func(i *instance) bool { return s.nomad.alloc(i.id) == nil })
	if forgotten || !s.nomad.wants(j) || s.saw(0, j.id, nodeDrained, disconnects) {
		// Nomad cannot tell work that ended just before a stop from work that obeyed it.
		findings = append(findings, finding{standing: either, kind: "the job was stopped, moved or collected", job: j})
	}
	if s.nomad.blocked(j, g) {
		findings = append(findings, finding{standing: unplaced, kind: "batch work has no room", job: j})
	}
	latest := map[string]*instance{}
	for _, i := range instances {
		slot := ""
		if j.onEveryNode() {
			slot = i.node
		}
		if latest[slot] == nil || !r.succeeded(latest[slot]) {
			latest[slot] = i
		}
	}
	for _, i := range latest {
		if !r.succeeded(i) && (s.nomad.alloc(i.id) != nil || !j.onEveryNode()) {
			findings = append(findings, r.unfinished(i))
		}
	}
	return findings
}

func (r *run) allocTruth(s sight, i *instance, wait allocWait) []finding {
	j := r.job(i.job)
	var findings []finding
	alloc := s.nomad.alloc(i.id)
	if alloc == nil {
		findings = append(findings, finding{standing: either, kind: "the allocation is gone", job: j})
	}
	switch wait.until {
	case "stopped":
		if i.alive() {
			findings = append(findings, finding{standing: held, kind: "a task still runs", job: j, detail: i.String()})
		}
		return findings
	case "complete":
		if !r.succeeded(i) {
			return append(findings, r.unfinished(i))
		}
		if alloc != nil && alloc.DesiredStatus != api.AllocDesiredStatusRun {
			findings = append(findings, finding{standing: either, kind: "it ended, and was also stopped", job: j})
		}
		return findings
	}
	return append(findings, r.upTruth(s, i, wait)...)
}

// upTruth is allocTruth for an allocation that must be running or healthy.
func (r *run) upTruth(s sight, i *instance, wait allocWait) []finding {
	j := r.job(i.job)
	g := r.group(i)
	good := r.up
	if wait.until == "healthy" {
		good = r.serves
	}
	f := finding{standing: failed, kind: "the allocation has ended", job: j, detail: i.String()}
	isReplacement := func(other *instance) bool { return find(r.originals, other.id) == nil }
	switch {
	case good(s, i):
		return nil
	case i.alive() && r.ill(i):
		f.standing = held
		f.kind = "a check fails"
	case i.alive():
		f.standing = held
		f.kind = "the allocation is not " + wait.until
	case !wait.follow:
	case len(r.serviceTruth(s, j, g)) == 0:
		return nil
	case slices.ContainsFunc(s.of(j, g), func(other *instance) bool { return isReplacement(other) && good(s, other) }),
		wait.until == "running" && slices.ContainsFunc(s.nomad.allocs, func(a *api.AllocationListStub) bool {
			return a.JobID == j.id && find(r.originals, a.ID) == nil &&
				(s.justStarted(a.ID, mainTask) || g.away == crashes || s.saw(0, j.id, brokenVersion))
		}):
		f.standing = doubtful
		f.kind = "some replacement is " + wait.until
	case s.nomad.blocked(j, g):
		f.standing = unplaced
		f.kind = "the replacement has no room"
	case slices.ContainsFunc(s.of(j, g), func(other *instance) bool { return isReplacement(other) && other.alive() }):
		f.standing = held
		f.kind = "the replacement is not " + wait.until
	}
	return []finding{f}
}
