package judge

import (
	"cmp"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// JobState is what is known of one job.
type JobState struct {
	Key         model.JobKey
	Allocations []*model.Allocation
	// Specs holds job versions by number. It is fetched on demand.
	Specs map[uint64]*model.Job
	// DeploymentOf gives an allocation's deployment, which stubs lack. It is fetched on demand.
	DeploymentOf map[Revision]string
	// Detail is nil until a judgement asks for it. It is fetched on demand.
	Detail *JobDetail
	// History holds the versions that Nomad keeps, the newest first. It is fetched on demand.
	History []*model.Job
	// Summary is by group. It is fetched on demand.
	Summary map[string]model.GroupSummary
}

// Revision is an allocation at one job version. An in-place update moves an
// allocation to a new version, and into that version's deployment.
type Revision struct {
	AllocID    string
	JobVersion uint64
}

// RevisionOf identifies an allocation at its present version.
func RevisionOf(a *model.Allocation) Revision { return Revision{a.ID, a.JobVersion} }

// JobDetail is the scheduler's side of a job.
type JobDetail struct {
	// Job is the current version, or nil if the job was purged.
	Job         *model.Job
	Evaluations []*model.Evaluation
	Deployments []*model.Deployment
}

// Jobs holds the states of the jobs that a judgement covers.
type Jobs map[model.JobKey]*JobState

// JobView is a JobState with its allocations ordered and indexed.
type JobView struct {
	State       *JobState
	Allocations []*model.Allocation
	ByID        map[string]*model.Allocation
	// Gone holds allocations that have left the job's list, as they were last seen.
	Gone []*model.Allocation
	// matched is worked out when it is first needed: see Lineage.
	matched *Lineage
}

// View indexes a job. One that was not read is treated as having no evidence.
func (jobs Jobs) View(key model.JobKey) *JobView {
	state := jobs[key]
	if state == nil {
		state = &JobState{Key: key}
	}
	view := &JobView{
		State:       state,
		Allocations: slices.SortedFunc(slices.Values(state.Allocations), ByAge),
		ByID:        make(map[string]*model.Allocation, len(state.Allocations)),
	}
	for _, a := range view.Allocations {
		view.ByID[a.ID] = a
	}
	return view
}

// ByAge orders allocations, oldest first.
func ByAge(a, b *model.Allocation) int {
	return cmp.Or(cmp.Compare(a.CreateIndex, b.CreateIndex), cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
}

// Where lists the job's allocations that pass the test, oldest first.
func (j *JobView) Where(keep func(*model.Allocation) bool) []*model.Allocation {
	return Filter(j.Allocations, keep)
}

// Detail gives the job's Detail, or asks for it.
func (j *Judgement) Detail(job *JobView) *JobDetail {
	if job.State.Detail == nil {
		j.Want(WantDetail{job.State.Key})
	}
	return job.State.Detail
}

// Spec gives the group that an allocation runs, or asks for it.
func (j *Judgement) Spec(job *JobView, a *model.Allocation) *model.TaskGroup {
	group := job.State.Specs[a.JobVersion].Group(a.TaskGroup)
	if group == nil {
		j.Want(WantRevision{Allocation: a, SpecOnly: true})
	}
	return group
}

// NewestEvaluation is the last changed evaluation that passes the test, or nil.
func (d *JobDetail) NewestEvaluation(keep func(*model.Evaluation) bool) *model.Evaluation {
	matches := Filter(d.Evaluations, keep)
	if len(matches) == 0 {
		return nil
	}
	return slices.MaxFunc(matches, func(a, b *model.Evaluation) int {
		return cmp.Or(cmp.Compare(a.ModifyIndex, b.ModifyIndex), cmp.Compare(a.ID, b.ID))
	})
}

// Due is an evaluation that the scheduler has yet to run, or nil.
func (d *JobDetail) Due() *model.Evaluation { return d.NewestEvaluation((*model.Evaluation).Due) }

// rescheduling is the evaluation that will reschedule a failed allocation, or nil.
// FollowupEvalID stays empty on an ineligible node, so any open evaluation of the
// job may be the one, and a delayed one most likely is.
func (d *JobDetail) rescheduling(a *model.Allocation) *model.Evaluation {
	own := d.Evaluation(a.FollowupEvalID)
	if own != nil && own.Due() {
		return own
	}
	delayed := d.NewestEvaluation(func(e *model.Evaluation) bool { return e.Due() && !e.WaitUntil.IsZero() })
	return cmp.Or(delayed, d.Due())
}

// Imminent is like due, but leaves out evaluations that wait for a set time.
func (d *JobDetail) Imminent() *model.Evaluation {
	return d.NewestEvaluation(func(e *model.Evaluation) bool { return e.Due() && e.WaitUntil.IsZero() })
}

// LastRun is the evaluation that the scheduler finished last, or nil.
func (d *JobDetail) LastRun() *model.Evaluation {
	return d.NewestEvaluation(func(e *model.Evaluation) bool { return e.Status == model.EvalComplete })
}

// Blocked is the evaluation that waits for room for a group, with the
// scheduler's reasons. Finished evaluations keep their FailedTGAllocs after the
// problem is gone, so they count only as the parent of a blocked one.
func (d *JobDetail) Blocked(group string) (*model.Evaluation, *model.Metric) {
	reasons := func(e *model.Evaluation) *model.Metric {
		if len(e.FailedTGAllocs) == 0 {
			if parent := d.Evaluation(e.PreviousEval); parent != nil {
				return parent.FailedTGAllocs[group]
			}
		}
		return e.FailedTGAllocs[group]
	}
	eval := d.NewestEvaluation(func(e *model.Evaluation) bool { return e.LacksRoom() && reasons(e) != nil })
	if eval == nil {
		return nil, nil
	}
	return eval, reasons(eval)
}

func (d *JobDetail) Evaluation(id string) *model.Evaluation {
	if i := slices.IndexFunc(d.Evaluations, func(e *model.Evaluation) bool { return e.ID == id }); i >= 0 {
		return d.Evaluations[i]
	}
	return nil
}

// Deployment is the newest deployment of a version of the current job, or nil.
// Nomad lists deployments in no order, and keeps those of a purged namesake.
func (d *JobDetail) Deployment(version uint64) *model.Deployment {
	matches := Filter(d.Deployments, func(dep *model.Deployment) bool {
		return d.Job != nil && dep.JobCreateIndex == d.Job.CreateIndex && dep.JobVersion == version
	})
	if len(matches) == 0 {
		return nil
	}
	return slices.MaxFunc(matches, func(a, b *model.Deployment) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
}

// ActiveDeployment is the current version's deployment if it has not ended.
func (d *JobDetail) ActiveDeployment() *model.Deployment {
	if d.Job == nil {
		return nil
	}
	if deployment := d.Deployment(d.Job.Version); deployment.Active() {
		return deployment
	}
	return nil
}

// GaveUpOn reports whether an allocation belongs to the job's failed deployment, whose failures
// Nomad leaves where they are. What it has placed since is no part of that, and is rescheduled.
func (d *JobDetail) GaveUpOn(a *model.Allocation) bool {
	if d.Job == nil {
		return false
	}
	deployment := d.Deployment(d.Job.Version)
	if deployment == nil || deployment.Status != model.DeploymentFailed {
		return false
	}
	if a.DeploymentID != "" {
		return a.DeploymentID == deployment.ID
	}
	// A list stub names no deployment.
	_, deployed := deployment.TaskGroups[a.TaskGroup]
	return deployed && a.JobVersion == deployment.JobVersion && a.CreateIndex < deployment.ModifyIndex
}

// withholding is the active deployment that keeps a failed allocation from being
// rescheduled, or nil. A deployment lets only the unhealthy go, and one that was
// healthy before it failed keeps that status.
func (d *JobDetail) withholding(a *model.Allocation) *model.Deployment {
	deployment := d.ActiveDeployment()
	if deployment == nil || deployment.JobVersion != a.JobVersion || !a.Healthy() {
		return nil
	}
	return deployment
}

// DeadCanary reports whether a failed allocation is a canary that its deployment
// will neither replace nor be promoted without. No progress deadline ends that.
func (d *JobDetail) DeadCanary(a *model.Allocation) bool {
	deployment := d.withholding(a)
	return deployment != nil && a.DeploymentStatus.Canary && deployment.TaskGroups[a.TaskGroup].AwaitsPromotion()
}

// Updating reports whether a rollout under way has yet to reach a failed allocation.
// It replaces one whatever its reschedule policy says, and copies its disk, though
// not before its canaries are promoted.
func (d *JobDetail) Updating(a *model.Allocation) bool {
	deployment := d.ActiveDeployment()
	return deployment != nil && deployment.JobVersion > a.JobVersion
}

// Members lists the allocations that hold a group's places, whatever their state.
// Canaries come on top of those.
func (j *JobView) Members(group string) []*model.Allocation {
	return j.Where(func(a *model.Allocation) bool {
		holds := a.DesiredStatus == model.DesiredRun || a.FailedInPlace()
		return a.TaskGroup == group && holds && !a.DeploymentStatus.Canary && j.Next(a) == nil && !j.Replaced(a)
	})
}

// PlacesTaken counts the members of a group that run, or have done their work at
// the job's current version. current is nil if the job was purged.
func (j *JobView) PlacesTaken(group string, current *model.Job) int {
	return len(Filter(j.Members(group), func(a *model.Allocation) bool { return a.Live() || WorkedAt(current, a) }))
}

// WorkedAt reports whether an allocation is batch work that has ended, well or
// badly, at a version of its job.
func WorkedAt(version *model.Job, a *model.Allocation) bool {
	return a.JobType.Finite() && a.Ended() && version != nil &&
		a.JobVersion == version.Version && a.CreateIndex >= version.CreateIndex
}
