package budget

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// queue is one service's targets.
type queue struct {
	job     *judge.JobView
	service Service
	// waiting have yet to move, and left have begun to.
	waiting, left []*model.Allocation
}

// queuesOf sorts a job's targets by service, as a version of the job has them. It leaves
// out the services that have nothing waiting.
func (m *moveJudge) queuesOf(job *judge.JobView, spec *model.Job, targets []*model.Allocation) []*queue {
	var queues []*queue
	for _, a := range targets {
		i := slices.IndexFunc(queues, func(q *queue) bool { return q.service.Has(a.TaskGroup) })
		if i < 0 {
			i = len(queues)
			queues = append(queues, &queue{job: job, service: m.goal.Rules.ServiceOf(spec, a.JobKey(), a.TaskGroup)})
		}
		if m.seen.Stages[a.ID] == Waiting {
			queues[i].waiting = append(queues[i].waiting, a)
		} else {
			queues[i].left = append(queues[i].left, a)
		}
	}
	return judge.Filter(queues, func(q *queue) bool { return len(q.waiting) > 0 })
}

// queueJob adds a part for each of a job's services that has targets waiting, and puts
// into the wave those that may go.
func (m *moveJudge) queueJob(job *judge.JobView, targets []*model.Allocation, paused bool) {
	// The job is read only when it could make a difference: most rounds find most
	// services waiting for their last move.
	known := m.queuesOf(job, targets[0].Job, targets)
	hopeful := func(q *queue) bool { return !m.underWay(q) || len(m.spare(q, m.budgetOf(q))) > 0 }
	var detail *judge.JobDetail
	if !paused && len(m.wave)+m.unread < maxWave && slices.ContainsFunc(known, hopeful) {
		detail = m.Detail(job)
		if detail == nil {
			m.unread++
		}
	}
	if detail == nil {
		for _, q := range known {
			m.addQueued(m.queued(q, paused))
		}
		return
	}
	for _, q := range m.queuesOf(job, detail.Job, targets) {
		m.addQueued(m.turn(q, detail))
	}
}

// addQueued adds the part of a service that waits. Only a move's success would move it.
func (m *moveJudge) addQueued(part verdict.Part) {
	m.Add(part.DependentIf(part.State == verdict.Waiting && !m.goal.Regardless))
}

// underWay reports whether a service has a move of ours that may still end well.
func (m *moveJudge) underWay(q *queue) bool {
	return len(q.left) > 0 && slices.ContainsFunc(m.Found.Parts, func(p verdict.Part) bool {
		ofService := p.JobKey() == q.service.Job && q.service.Has(p.TaskGroup)
		return ofService && p.State == verdict.Waiting && !p.Dependent && !troubled(p) && p.Code != verdict.CodeMoveWaiting
	})
}

// budgetOf gives a service's budget for its waiting targets.
func (m *moveJudge) budgetOf(q *queue) Budget {
	service := q.service
	if service.Pinned && m.goal.Empties && len(q.waiting)+len(q.left) >= service.Count {
		// It lies wholly on the node, and comes back only after the last has left.
		stranded := judge.Filter(q.left, func(a *model.Allocation) bool { return !a.Live() && q.job.Next(a) == nil })
		service.Floor = max(service.Floor-len(stranded), 0)
	}
	if !slices.ContainsFunc(q.waiting, isRegular) {
		// Nomad may never replace a canary, so it must not be all that is running.
		service.Floor = max(service.Floor, min(service.Count, 1))
	}
	if service.Floor == 0 && service.Away == 0 {
		return Budget{}
	}
	budget := m.goal.Rules.Of(m.Judgement, q.job, service)
	for i, instance := range budget.Instances {
		// A target that stays alive through its move counts again when that is complete.
		if part, open := m.open[instance.ID]; open && instance.Counts() {
			budget.Instances[i] = Instance{ID: instance.ID, Why: part}
		}
	}
	return budget
}

func isRegular(a *model.Allocation) bool { return !a.DeploymentStatus.Canary }

// candidates lists the waiting targets that could go next. Canaries go last.
func (m *moveJudge) candidates(q *queue) []*model.Allocation {
	candidates := judge.Filter(q.waiting, isRegular)
	if len(candidates) == 0 {
		candidates = q.waiting
	}
	return judge.Filter(candidates, func(a *model.Allocation) bool {
		_, reserved := m.goal.Rules.Reserved[a.ID]
		_, misfit := m.seen.NoRoom[judge.GroupOf(a)]
		return !reserved && !awaitsDisk(a) && (!misfit || !m.goal.Regardless)
	})
}

// awaitsDisk reports whether an allocation may still be fetching its disk. Its own
// replacement would copy only what had arrived.
func awaitsDisk(a *model.Allocation) bool { return judge.Migrates(a) && !a.CopyOver() }

// spare gives the waiting targets that a budget lets go.
func (m *moveJudge) spare(q *queue, budget Budget) []*model.Allocation {
	byID := map[string]*model.Allocation{}
	var ids []string
	for _, a := range m.candidates(q) {
		byID[a.ID] = a
		ids = append(ids, a.ID)
	}
	var spare []*model.Allocation
	// What may be serving after all goes singly, so that a bad replacement stops the rest.
	busy := m.underWay(q)
	for _, id := range budget.Spare(ids) {
		presumed := slices.ContainsFunc(budget.Instances, func(i Instance) bool {
			return i.ID == id && (i.Presumed || i.Standing == Partial)
		})
		if !presumed || !busy {
			spare = append(spare, byID[id])
		}
		busy = busy || presumed
	}
	return spare
}

// turn judges whether a service can spare an instance, by its job as it is now.
func (m *moveJudge) turn(q *queue, detail *judge.JobDetail) verdict.Part {
	subject := q.service.Subject()
	if detail.Job.Wants(subject.TaskGroup) == 0 {
		return judge.Waiting(verdict.CodeMoveWaiting, subject, q.service.Name+" is being stopped by its job")
	}
	if part, held := m.heldBack(q, detail); held && !m.goal.Regardless {
		return part
	}
	budget := m.budgetOf(q)
	stop := m.spare(q, budget)
	if candidates := m.candidates(q); len(stop) == 0 && m.goal.Regardless && !m.underWay(q) {
		// Nothing will get better before the host goes.
		stop = candidates[:min(len(candidates), max(q.service.Count-q.service.Floor, 1))]
	}
	if len(stop) == 0 {
		return m.short(q, budget)
	}
	m.wave = append(m.wave, stop[:min(len(stop), max(maxWave-len(m.wave), 0))]...)
	return m.queued(q, true)
}

// heldBack gives the part for a service that must not move whatever its budget says.
func (m *moveJudge) heldBack(q *queue, detail *judge.JobDetail) (part verdict.Part, held bool) {
	for _, a := range q.waiting {
		if obstacle := m.goal.Rules.Obstacle(a, detail.Job); obstacle != nil {
			return verdict.Part{Reason: *obstacle, State: verdict.Failed}, true
		}
	}
	if len(q.left) == 0 && m.goal.Replaces {
		// At the admission its checks may have had no result yet.
		if obstacle := m.goal.Rules.leaderOnlyCheck(m.Judgement, q.waiting[0], q.service); obstacle != nil {
			return verdict.Part{Reason: *obstacle, State: verdict.Failed}, true
		}
	}
	deployment := rollingOver(q, detail)
	if deployment == nil {
		return part, false
	}
	subject := q.service.Subject()
	subject.DeploymentID = deployment.ID
	message := fmt.Sprintf("%s waits for deployment %q, which is replacing its instances too",
		q.service.Name, m.Names.ID(deployment.ID))
	return judge.Waiting(verdict.CodeDeploymentActive, subject, message).AsNotable(), true
}

// rollingOver gives a deployment that may stop instances of the service at any moment,
// by its own max_parallel and without regard to ours.
func rollingOver(q *queue, detail *judge.JobDetail) *model.Deployment {
	deployment := detail.ActiveDeployment()
	outdated := func(a *model.Allocation) bool { return q.service.Has(a.TaskGroup) && deployment.Replaces(a) }
	if !slices.ContainsFunc(q.job.Allocations, outdated) {
		return nil
	}
	return deployment
}

// queued is the part for a service that waits for the moves before it, or for room.
func (m *moveJudge) queued(q *queue, briefly bool) verdict.Part {
	if part, lacking := m.withoutRoom(q); lacking {
		return part
	}
	if !briefly && m.underWay(q) {
		return m.short(q, m.budgetOf(q))
	}
	message := fmt.Sprintf("%s has %s to move", q.service.Name, verdict.Plural(len(q.waiting), "allocation"))
	return judge.Waiting(verdict.CodeMoveWaiting, q.service.Subject(), message).QuietIf(true)
}

// withoutRoom gives the part for a service whose next move has no room, if that is so.
func (m *moveJudge) withoutRoom(q *queue) (part verdict.Part, lacking bool) {
	misfits := judge.Filter(q.waiting, func(a *model.Allocation) bool {
		_, misfit := m.seen.NoRoom[judge.GroupOf(a)]
		return misfit
	})
	switch {
	case len(misfits) == 0 || (m.goal.Regardless && len(misfits) < len(q.waiting)):
		return part, false
	case m.goal.Regardless:
		return judge.Done(q.service.Subject(), ""), true
	}
	subject := judge.GroupOf(misfits[0])
	name := judge.GroupName(subject.JobKey(), subject.TaskGroup)
	misfit := m.seen.NoRoom[subject]
	code := verdict.CodeDoesNotFit
	outcome := " does not fit on the other nodes, and stays running; add capacity"
	if misfit.Unsure {
		code = verdict.CodeFitUnsure
		outcome = " may not fit on the other nodes, and stays running; -allow-unsure moves it"
	}
	part = judge.Waiting(code, subject, name+" has no room to move to yet", misfit.Reasons...).AsNotable().Polled()
	return part.Lapses(m.Goal.PlacementGrace, verdict.Unplaced, code, name+outcome), true
}

// short is the part for a service that can spare no instance, which names the cause.
func (m *moveJudge) short(q *queue, budget Budget) verdict.Part {
	subject := q.service.Subject()
	if len(m.candidates(q)) == 0 {
		if part, lacking := m.withoutRoom(q); lacking {
			return part
		}
		a := q.waiting[0]
		why := " must have its disk before it can move again"
		if by, reserved := m.goal.Rules.Reserved[a.ID]; reserved {
			why = " is about to be stopped by " + by
		}
		return judge.Waiting(verdict.CodeMoveWaiting, subject, m.Names.Allocation(a)+why).Polled()
	}

	message, details := budget.Explain(q.service)
	explained := len(details)
	if absent := judge.Filter(budget.Instances, func(i Instance) bool { return !i.Counts() }); len(absent) > 0 {
		first := q.job.ByID[absent[0].ID]
		message += fmt.Sprintf("; it waits for %q (%s)", m.Names.ID(first.ID), first.Name)
	} else {
		message += "; it waits for its missing instances"
	}
	if !slices.ContainsFunc(q.waiting, isRegular) {
		details = append(details, "Its canary does not count, and Nomad may never replace that; promote or fail its deployment")
		details = append(details, consent.Anytime.Advice("interrupt it", subject.JobKey())...)
	}
	part := judge.Waiting(verdict.CodeMoveWaiting, subject, message, details...)
	part.Poll = budget.polls() || len(m.goal.Rules.Reserved) > 0
	if m.underWay(q) {
		// The move that it waits for has lines of its own.
		return part.QuietIf(explained <= 1)
	}
	untold := func(i Instance) bool { return i.Why.Code == verdict.CodeChecksUnread && i.Why.Quiet }
	if slices.ContainsFunc(budget.Instances, untold) {
		// In a process's first second no instance counts, since its agent may have more to report.
		return part.QuietIf(true)
	}
	part.Code = verdict.CodeGroupShort
	return m.withFailed(q, budget, part.AsNotable())
}

// withFailed names the instances that a service lacks because they have failed. If Nomad will
// run none of them again, and nothing else can get better, the wait ends.
func (m *moveJudge) withFailed(q *queue, budget Budget, part verdict.Part) verdict.Part {
	spec := q.waiting[0].Job
	detail := m.Detail(q.job)
	advice := judge.RunAgainAdvice(spec.Key(), q.waiting[0].Group())
	forGood := 0
	for _, a := range q.job.Allocations {
		if !q.service.Has(a.TaskGroup) || !a.FailedInPlace() || q.job.Replaced(a) {
			continue
		}
		state := " has failed, and awaits its reschedule"
		switch {
		case detail != nil && detail.GaveUpOn(a):
			forGood++
			state = " has failed with its deployment, so Nomad will not reschedule it"
			advice = judge.ResubmitAdvice
		case a.JobVersion != spec.Version:
			continue
		case !judge.MayRunAgain(a, spec.Group(a.TaskGroup)):
			forGood++
			state = " has failed, and Nomad will not reschedule it"
		}
		part.Details = append(part.Details, m.Names.Allocation(a)+state)
	}
	if forGood == 0 || q.service.Count-forGood > q.service.Floor {
		return part
	}
	part.Details = append(part.Details, advice)
	message, _ := budget.Explain(q.service)
	return part.Lapses(m.Goal.PlacementGrace, verdict.Failed, verdict.CodeGroupShort, message+", and that will not get better")
}
