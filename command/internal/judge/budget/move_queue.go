package budget

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// shownAbsent bounds the instances that a message explains.
const shownAbsent = 5

// moveQueue is one group's targets that have yet to move.
type moveQueue struct {
	job     *judge.JobView
	subject verdict.Subject
	name    string
	staying []*model.Allocation
	// left are the group's targets that have begun to move.
	left []*model.Allocation
}

// strength is how many of a group's instances can be counted on.
type strength struct {
	healthy []*model.Allocation
	// absent says what is wrong with each of the other live instances.
	absent []verdict.Part
}

// queue adds the part for a group's waiting targets, and puts into the wave those
// that may go.
func (m *moveJudge) queue(job *judge.JobView, targets []*model.Allocation, paused bool) {
	q := moveQueue{job: job, subject: judge.GroupOf(targets[0]), name: judge.GroupName(job.State.Key, targets[0].TaskGroup)}
	for _, a := range targets {
		if judge.Staying(a) {
			q.staying = append(q.staying, a)
		} else {
			q.left = append(q.left, a)
		}
	}
	if len(q.staying) == 0 {
		return
	}
	part := m.turn(q, paused)
	m.Add(part.DependentIf(part.State == verdict.Waiting))
}

// queued is the part for a group that waits only for the moves before it.
func (m *moveJudge) queued(q moveQueue) verdict.Part {
	misfit, planned := m.seen.NoRoom[q.subject]
	if !planned {
		return judge.Waiting(verdict.CodeMoveWaiting, q.subject, fmt.Sprintf("%s has %s to move", q.name, verdict.Plural(len(q.staying), "allocation"))).QuietIf(true)
	}
	code := verdict.CodeDoesNotFit
	outcome := " does not fit on the other nodes, and stays running; add capacity"
	if misfit.Unsure {
		code = verdict.CodeFitUnsure
		outcome = " may not fit on the other nodes, and stays running; -allow-unsure moves it"
	}
	return judge.Waiting(code, q.subject, q.name+" has no room to move to yet", misfit.Reasons...).AsNotable().Polled().
		Lapses(m.Goal.PlacementGrace, verdict.Unplaced, code, q.name+outcome)
}

// turn judges whether a group can spare an instance.
func (m *moveJudge) turn(q moveQueue, paused bool) verdict.Part {
	// The job itself is read only when it could make a difference: most rounds
	// find most groups waiting for their last move.
	known := q.staying[0].Group()
	if m.floor(q, known) > 0 {
		counted := m.strength(q)
		if awaitsOwnMove(q, counted) && len(choose(q, counted, m.floor(q, known))) == 0 {
			return m.queued(q)
		}
	}
	if paused || m.places <= 0 {
		return m.queued(q)
	}
	detail := m.Detail(q.job)
	if detail == nil {
		m.places--
		return m.queued(q)
	}
	if detail.Job.Wants(q.subject.TaskGroup) == 0 {
		return judge.Waiting(verdict.CodeMoveWaiting, q.subject, q.name+" is being stopped by its job")
	}
	group := detail.Job.Group(q.subject.TaskGroup)
	_, raised := m.moveGoal.Raised[q.subject]
	for _, a := range q.staying {
		if obstacle := MoveObstacle(a, group, raised); obstacle != "" {
			return verdict.Part{Reason: RefuseMove(a, obstacle), State: verdict.Failed}
		}
	}
	if deployment := rollingOver(q, detail); deployment != nil {
		subject := q.subject
		subject.DeploymentID = deployment.ID
		return judge.Waiting(verdict.CodeDeploymentActive, subject, fmt.Sprintf("%s waits for deployment %q, which is replacing its instances too",
			q.name, m.Names.ID(deployment.ID))).AsNotable()
	}

	floor := m.floor(q, group)
	var counted strength
	if floor > 0 {
		counted = m.strength(q)
	}
	stop := choose(q, counted, floor)
	if len(stop) == 0 {
		return m.short(q, counted, floor)
	}
	stop = stop[:min(len(stop), m.places)]
	m.places -= len(stop)
	siblings := q.job.Where(func(a *model.Allocation) bool { return a.TaskGroup == q.subject.TaskGroup && a.Live() })
	m.wave = append(m.wave, WaveGroup{Subject: q.subject, Stop: stop, Siblings: siblings})
	return m.queued(q)
}

// floor is how many of a group's instances must stay healthy.
func (m *moveJudge) floor(q moveQueue, group *model.TaskGroup) int {
	floor := group.Count - group.Migrate.MaxParallel
	if usual, raised := m.moveGoal.Raised[q.subject]; raised {
		floor = min(usual, group.Count)
	}
	if m.moveGoal.pins(q.subject.JobKey()) {
		// Those that wait for their node come back only after the last has left.
		floor -= len(judge.Filter(q.left, func(a *model.Allocation) bool { return !a.Live() && q.job.Next(a) == nil }))
	}
	if !slices.ContainsFunc(q.staying, func(a *model.Allocation) bool { return !a.DeploymentStatus.Canary }) {
		// Nomad may never replace a canary, so it must not be all that is running.
		return max(floor, 1)
	}
	return max(floor, 0)
}

// rollingOver gives a deployment that may stop instances of the group at any
// moment, by its own max_parallel and without regard to ours.
func rollingOver(q moveQueue, detail *judge.JobDetail) *model.Deployment {
	deployment := detail.ActiveDeployment()
	if deployment == nil || deployment.Status == model.DeploymentPaused {
		return nil
	}
	share := deployment.TaskGroups[q.subject.TaskGroup]
	if share.AwaitsPromotion() && !share.AutoPromote {
		return nil
	}
	outdated := q.job.Where(func(a *model.Allocation) bool {
		return a.TaskGroup == q.subject.TaskGroup && a.Live() && a.JobVersion < deployment.JobVersion
	})
	if len(outdated) == 0 {
		return nil
	}
	return deployment
}

// strength counts a group's instances anywhere in the cluster. A canary is not one.
func (m *moveJudge) strength(q moveQueue) strength {
	var counted strength
	for _, a := range q.job.Allocations {
		if a.TaskGroup != q.subject.TaskGroup || !judge.Staying(a) || a.DeploymentStatus.Canary {
			continue
		}
		part := m.dependable(a)
		if part.State == verdict.Done {
			counted.healthy = append(counted.healthy, a)
		} else {
			counted.absent = append(counted.absent, part)
		}
	}
	return counted
}

// dependable judges whether an instance is healthy now, and not about to go.
func (m *moveJudge) dependable(a *model.Allocation) verdict.Part {
	health := judge.HealthNow(m.Evidence, a, m.Goal)
	m.Found.Wants = append(m.Found.Wants, health.Wants...)
	m.Found.Warnings = append(m.Found.Warnings, health.Warnings...)
	part := health.Parts[0]
	name := m.Names.Allocation(a)
	host := m.Host(a)
	switch {
	case part.State != verdict.Done:
		return part
	case host == nil || host.Status != model.NodeReady:
		return judge.Waiting(verdict.CodeAllocUnknown, part.Subject, fmt.Sprintf("%s is on %q, which is not ready", name, a.NodeName))
	case host.Draining():
		// Nomad's drainer takes an instance whenever the group can spare one.
		return judge.Waiting(verdict.CodeAllocRunning, part.Subject, fmt.Sprintf("%s is on %q, which Nomad is draining", name, a.NodeName))
	default:
		return part
	}
}

// choose picks the targets that can go and leave floor healthy instances. Those
// that do not count go first, since they cost nothing; canaries go last.
func choose(q moveQueue, counted strength, floor int) []*model.Allocation {
	spare := len(counted.healthy) - floor
	if floor == 0 {
		spare = len(q.staying)
	}
	if spare < 0 {
		return nil
	}
	candidates := judge.Filter(q.staying, func(a *model.Allocation) bool { return !a.DeploymentStatus.Canary })
	if len(candidates) == 0 {
		candidates = q.staying
	}
	var free, costly []*model.Allocation
	for _, a := range candidates {
		switch {
		case awaitsDisk(a):
		case slices.ContainsFunc(counted.healthy, func(b *model.Allocation) bool { return b.ID == a.ID }):
			costly = append(costly, a)
		default:
			free = append(free, a)
		}
	}
	return append(free, costly[:min(spare, len(costly))]...)
}

// awaitsDisk reports whether an allocation may still be fetching its disk. Its own
// replacement would copy only what had arrived.
func awaitsDisk(a *model.Allocation) bool { return judge.Migrates(a) && !a.CopyOver() }

// awaitsOwnMove reports whether a replacement of ours is among what the group lacks.
func awaitsOwnMove(q moveQueue, counted strength) bool {
	return slices.ContainsFunc(q.left, func(old *model.Allocation) bool {
		tip := q.job.Tip(old)
		starting := func(p verdict.Part) bool { return p.AllocID == tip.ID }
		return old.Live() || (!tip.Healthy() && slices.ContainsFunc(counted.absent, starting))
	})
}

// short is the part for a group that can spare no instance, which names the cause.
func (m *moveJudge) short(q moveQueue, counted strength, floor int) verdict.Part {
	if len(counted.healthy) > floor || floor == 0 {
		return judge.Waiting(verdict.CodeMoveWaiting, q.subject, fmt.Sprintf("%s must have its disk before it can move again", m.Names.Allocation(q.staying[0])))
	}
	message := fmt.Sprintf("%s has %d healthy and must keep %d", q.name, len(counted.healthy), floor)
	if len(counted.absent) == 0 {
		return judge.Waiting(verdict.CodeGroupShort, q.subject, message+"; it waits for its missing instances").AsNotable()
	}
	var details []string
	for _, absent := range counted.absent[:min(len(counted.absent), shownAbsent)] {
		details = append(details, absent.Message)
		details = append(details, absent.Details...)
	}
	sick := q.job.ByID[counted.absent[0].AllocID]
	message += fmt.Sprintf("; it waits for %q (%s)", m.Names.ID(sick.ID), sick.Name)
	part := judge.Waiting(verdict.CodeGroupShort, q.subject, message, details...).AsNotable()
	part.Poll = slices.ContainsFunc(counted.absent, func(p verdict.Part) bool { return p.Poll })
	return part
}
