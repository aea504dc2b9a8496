package chaos

import (
	"slices"

	"github.com/hashicorp/nomad/api"
)

func (r *run) restoreTruth(s sight, node string) []finding {
	var findings []finding
	if !s.nomad.eligible(node) || s.nomad.node(node).Drain {
		findings = append(findings, finding{standing: moving, kind: "the node is out of service", detail: node})
	}
	if isDown(s.lines, node, serverPart) {
		findings = append(findings, finding{standing: moving, kind: "the node's server is down", detail: node})
	}
	for _, j := range r.scenario.jobs {
		if j.kind == api.JobTypeSystem && s.nomad.wants(j) {
			findings = append(findings, r.systemFindings(s, j, node, r.up)...)
		}
		if j.move == pinned && s.nomad.wants(j) {
			findings = append(findings, r.pinnedFindings(s, j, node)...)
		}
	}
	return findings
}

// pinnedFindings requires a job that waited for its node to be up again.
func (r *run) pinnedFindings(s sight, j *job, node string) []finding {
	var findings []finding
	for _, g := range j.groups {
		wasHere := slices.ContainsFunc(s.of(j, g), func(i *instance) bool { return i.node == node })
		serves := func(i *instance) bool { return r.works(i) && !s.nomad.canary(i.id) }
		if !wasHere || count(s.of(j, g), serves) >= g.count {
			continue
		}
		f := finding{standing: moving, kind: "a pinned job is not back", job: j}
		isTroubled := slices.ContainsFunc(s.events(0, j.id), eventKind.harms) || g.away != well
		for _, i := range s.of(j, g) {
			if i.alive() && s.nomad.canary(i.id) {
				isTroubled = true
				f.blockers = append(f.blockers, short(i.id))
			}
		}
		if isTroubled || len(r.scenario.operations) > 1 || !r.scenario.drain.guard {
			f.standing = doubtful
		}
		findings = append(findings, f)
	}
	return findings
}

// systemFindings requires a system job to have an instance on a node that is good by
// some measure.
func (r *run) systemFindings(s sight, j *job, node string, good func(sight, *instance) bool) []finding {
	here := slices.DeleteFunc(s.of(j, j.groups[0]), func(i *instance) bool { return i.node != node })
	// An allocation is in no journal until its first task has written.
	starting := slices.ContainsFunc(s.nomad.allocs, func(a *api.AllocationListStub) bool {
		return a.JobID == j.id && a.NodeName == node && find(here, a.ID) == nil &&
			good(s, &instance{id: a.ID, job: j.id, group: a.TaskGroup, version: -1})
	})
	ill := slices.ContainsFunc(here, func(i *instance) bool { return i.alive() && r.ill(i) })
	deployment := s.nomad.deployment(j)

	f := finding{standing: moving, kind: "a system job is missing", job: j, detail: "on " + node}
	switch {
	case starting || slices.ContainsFunc(here, func(i *instance) bool { return good(s, i) }):
		if !ill {
			return nil
		}
		f.standing = doubtful
		f.kind = "a system job runs, but its check fails"
	case j.oversize && node != r.last().Name:
		f.standing = unplaced
		f.kind = "a system job has no room"
	case ill:
		f.standing = held
		f.kind = "a check fails"
	case slices.ContainsFunc(here, broke):
		f.standing = failed
		f.kind = "a system job failed"
	case deployment != nil && deployment.Status == api.DeploymentStatusFailed:
		f.standing = failed
	}
	return []finding{f}
}
