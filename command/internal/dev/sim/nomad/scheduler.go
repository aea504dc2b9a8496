package nomad

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/hashicorp/nomad/api"
)

// schedule works out what would bring a job's allocations in line with a version of it.
func (c *Cluster) schedule(key jobKey, job *api.Job) *plan {
	p := &plan{
		cluster: c, job: job, existing: c.allocationsOf(key),
		failures: map[string]*metric{}, rollout: map[string]*deploymentGroup{},
	}
	slices.SortStableFunc(p.existing, func(a, b *allocation) int { return cmp.Compare(a.number, b.number) })
	stopped := job == nil || *job.Stop
	for _, a := range p.existing {
		switch {
		case !a.ended() && find(c.nodes, a.NodeID).gone():
			p.stop(a, lost)
		case !a.terminal() && (stopped || job.LookupTaskGroup(a.TaskGroup) == nil):
			p.stop(a, notNeeded)
		}
	}
	if stopped {
		return p
	}
	if d := c.latestDeployment(key); (d.active() || d.failed()) && d.JobVersion == *job.Version {
		p.deployment = d
	}
	for _, group := range job.TaskGroups {
		own := where(p.existing, func(a *allocation) bool { return a.TaskGroup == *group.Name })
		if *job.Type == api.JobTypeSystem {
			p.scheduleSystem(group, own)
		} else {
			p.scheduleGroup(group, where(own, p.holdsPlace))
		}
	}
	return p
}

// holdsPlace reports whether an allocation counts towards its group.
func (p *plan) holdsPlace(a *allocation) bool {
	switch {
	case a.NextAllocation != "":
		return false
	case *p.job.Type == api.JobTypeService:
		return !a.terminal() || (a.failed() && !a.dismissed())
	case a.terminal() && *a.Job.Version != *p.job.Version:
		return false
	default:
		// Batch work that a drain has stopped is run again only by an evaluation
		// that comes while it is still ending.
		return !a.dismissed() || (a.DesiredTransition.MigrateDisablePlacement && a.ended())
	}
}

// scheduleGroup does so for a group of a service or batch job.
func (p *plan) scheduleGroup(group *api.TaskGroup, members []*allocation) {
	hadRunning := slices.ContainsFunc(members, func(a *allocation) bool { return *a.Job.Version == *p.job.Version })
	members = p.dropExcess(members, *group.Count)
	var wanted []*placement
	var outdated []*allocation
	for _, a := range members {
		next := &placement{group: group, number: a.number, previous: a}
		switch {
		case p.stopping(a):
			wanted = append(wanted, next)
		case a.DesiredTransition.Migrate && !a.ended():
			// The old one stops whether or not the new one fits.
			p.stop(a, migrating)
			if !a.DesiredTransition.MigrateDisablePlacement {
				wanted = append(wanted, next)
			}
		case a.failed() && p.rescheduleDue(a):
			next.rescheduled = true
			wanted = append(wanted, next)
		case !a.ended() && *a.Job.Version != *p.job.Version:
			outdated = append(outdated, a)
		}
	}
	// What was not placed at its first try has no link to what it replaces.
	for number, missing := 0, *group.Count-len(members); missing > 0 && !p.deployment.failed(); number++ {
		if !slices.ContainsFunc(members, func(a *allocation) bool { return a.number == number }) {
			wanted = append(wanted, &placement{group: group, number: number})
			missing--
		}
	}
	for _, next := range wanted {
		p.placeNew(next)
	}
	p.update(group, members, outdated)
	p.trackRollout(group, len(wanted)+len(outdated), len(outdated) > 0 || !hadRunning)
}

// dropExcess stops what a count has no place for: first what is leaving anyway,
// then the highest numbers, whatever their health.
func (p *plan) dropExcess(members []*allocation, count int) []*allocation {
	leaving := func(a *allocation) bool { return p.stopping(a) || a.DesiredTransition.Migrate }
	ranked := slices.Concat(where(members, func(a *allocation) bool { return !leaving(a) }), where(members, leaving))
	excess := ranked[min(count, len(ranked)):]
	for _, a := range excess {
		if !p.stopping(a) && !a.dismissed() {
			p.stop(a, notNeeded)
		}
	}
	return where(members, func(a *allocation) bool { return !slices.Contains(excess, a) })
}

func (p *plan) placeNew(next *placement) {
	placed := p.place(next)
	switch {
	case !next.rescheduled:
	case placed:
		p.stop(next.previous, rescheduled)
	case valueOf(next.previous.RescheduleTracker).LastReschedule != noPlacement:
		p.unplaced = append(p.unplaced, next.previous)
	}
}

// update brings allocations to the job's version: in place if it can, and otherwise
// as many at a time as the deployment allows.
func (p *plan) update(group *api.TaskGroup, members, outdated []*allocation) {
	allowed := len(outdated)
	if deploys(p.job, group) {
		allowed = *group.Update.MaxParallel
		for _, a := range members {
			if p.deployment != nil && a.DeploymentID == p.deployment.ID && !a.healthy() {
				allowed--
			}
		}
	}
	for _, a := range outdated {
		switch {
		case p.fitsInPlace(a, group):
			p.inPlace = append(p.inPlace, a)
		case allowed > 0 && !p.deployment.failed():
			allowed--
			p.replace(a, &placement{group: group, number: a.number, previous: a})
		}
	}
}

// replace stops an outdated allocation only if its successor has room.
func (p *plan) replace(a *allocation, next *placement) {
	p.stop(a, updating)
	if !p.place(next) {
		p.stops = p.stops[:len(p.stops)-1]
	}
}

func (p *plan) fitsInPlace(a *allocation, group *api.TaskGroup) bool {
	old := a.group()
	same := reflect.DeepEqual(
		[]any{a.Job.Meta, old.Meta, old.Tasks, old.EphemeralDisk, old.Networks, old.Volumes},
		[]any{p.job.Meta, group.Meta, group.Tasks, group.EphemeralDisk, group.Networks, group.Volumes})
	n := find(p.cluster.nodes, a.NodeID)
	return same && inScope(p.job, n) && p.unmetConstraint(group, n) == ""
}

// trackRollout starts a deployment for a group that has changed, or that has nothing
// running at its version. It also notes whether one under way is done.
func (p *plan) trackRollout(group *api.TaskGroup, changes int, anew bool) {
	if p.deployment != nil {
		if state := p.deployment.TaskGroups[*group.Name]; state != nil {
			p.unfinished = p.unfinished || changes > 0 || state.HealthyAllocs < state.DesiredTotal
		}
		return
	}
	if deploys(p.job, group) && anew && changes > 0 {
		p.rollout[*group.Name] = &deploymentGroup{
			AutoRevert: *group.Update.AutoRevert, ProgressDeadline: *group.Update.ProgressDeadline, DesiredTotal: changes,
		}
	}
}

// scheduleSystem wants one allocation of a group on each node that suits it.
func (p *plan) scheduleSystem(group *api.TaskGroup, own []*allocation) {
	for _, n := range p.cluster.nodes {
		var latest *allocation
		for _, a := range own {
			if a.NodeID == n.ID && (latest == nil || a.CreateIndex > latest.CreateIndex) {
				latest = a
			}
		}
		next := &placement{group: group, previous: latest, node: n}
		suits := *group.Count > 0 && inScope(p.job, n) && p.unmetConstraint(group, n) == ""
		switch {
		case n.gone():
		case latest == nil || latest.terminal():
			if suits && n.takesWork() {
				p.place(next)
			}
		case latest.DesiredTransition.Migrate:
			p.stop(latest, tainted)
		case *latest.Job.Version == *p.job.Version:
		case !suits || !n.eligible():
			// An update stops a system job on every ineligible node.
			p.stop(latest, notNeeded)
		case p.fitsInPlace(latest, group):
			p.inPlace = append(p.inPlace, latest)
		default:
			p.replace(latest, next)
		}
	}
}
