package restart

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/restart"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/replace"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

var nothingRestarted = verdict.Because(verdict.CodePreflightRefused, verdict.Subject{}, "Nothing was restarted")

// admit finds the targets, and all that refuses their restart. It writes nothing.
func (r *restarter) admit(ctx context.Context, record model.JobRecord) (v verdict.Verdict, err error) {
	detail, err := r.readJob(ctx)
	if err != nil {
		return v, err
	}
	job := detail.Job
	live, err := replace.Instances(ctx, r.session.Client, job)
	if err != nil {
		return v, err
	}
	instances := judge.Filter(live, func(a *model.Allocation) bool { return restart.Covers(r.options.Scope, a.Group()) })
	r.fallen, err = r.readFallen(ctx, job)
	if err != nil {
		return v, err
	}
	if refusal := restart.BeyondRestart(detail, r.fallen, live, r.options.Goal.Names); refusal.Outcome() != verdict.Done {
		return refusal.Abort(nothingRestarted), nil
	}
	if !r.resume(record.Restart, job) {
		if len(instances) == 0 && (len(r.fallen) == 0 || job.Type != model.System) {
			return v, verdict.Because(verdict.CodeAllocGone, verdict.AboutGroup(r.key, ""),
				fmt.Sprintf("Job %q has no instance running that could be restarted", r.key))
		}
		r.begin(job, slices.Concat(instances, r.fallen))
	}
	r.noteVacancies()
	r.targets = judge.Filter(instances, func(a *model.Allocation) bool {
		sent, told := r.seen.Restart.Sent[a.ID]
		return a.CreateIndex <= r.seen.Restart.Index && (!told || len(sent.Before) > 0 || sent.NodeID != "")
	})
	r.seen.Targets = r.targets
	if r.options.Scope.Reschedule {
		r.losses, err = r.options.Losses(ctx, r.session)
	}
	lost := r.options.Unaccepted(r.losses, r.key)
	if err != nil || len(r.targets) == 0 {
		return lost, err
	}
	if slices.ContainsFunc(r.targets, func(a *model.Allocation) bool { return a.ID == host.Of(ctx).Getenv("NOMAD_ALLOC_ID") }) {
		return v, verdict.Because(verdict.CodeInsideAllocation, verdict.AboutGroup(r.key, ""),
			fmt.Sprintf("This command runs inside job %q, and would restart itself", r.key))
	}
	// The budget counts an instance only on a node that can be read.
	if _, err := r.session.Client.Node(ctx, r.targets[0].NodeID); err != nil {
		return v, err
	}

	if r.options.Scope.Reschedule {
		v, err = r.mayReplace(ctx)
	} else {
		v, err = r.mayRestartInPlace(ctx)
	}
	v = v.Join(lost)
	if err == nil && v.Outcome() != verdict.Done {
		return v.Abort(nothingRestarted), nil
	}
	r.session.Monitor.Warn(slices.Concat(v.Warnings, r.downtime(job))...)
	return v, err
}

func (r *restarter) readJob(ctx context.Context) (judge.JobDetail, error) {
	details, err := r.session.Client.NewView().WatchJobDetails(ctx, []model.JobKey{r.key})
	if err != nil {
		return judge.JobDetail{}, err
	}
	detail := judge.JobDetail(details[r.key])
	if detail.Job == nil {
		return detail, verdict.Because(verdict.CodeJobGone, verdict.AboutGroup(r.key, ""), fmt.Sprintf("Job %q was purged", r.key))
	}
	r.jobType = detail.Job.Type
	return detail, restart.Refusal(detail.Job, detail.ActiveDeployment(), r.options.Scope, r.options.Goal.Names)
}

// begin describes a new restart.
func (r *restarter) begin(job *model.Job, instances []*model.Allocation) {
	r.seen.Restart = model.Restart{
		Scope: r.options.Scope, JobCreated: job.CreateIndex, Version: job.Version,
		Index: slices.MaxFunc(instances, judge.ByAge).CreateIndex,
		By:    r.options.Holder, Since: r.session.Client.Now().UTC().Truncate(time.Second),
		Counts: map[string]int{}, Sent: map[string]model.SentRestart{},
	}
	for _, a := range instances {
		r.seen.Restart.Counts[a.TaskGroup]++
	}
}

// resumeWithin is for how long the same command counts as a retry. Later it has a cause of its
// own, such as a new certificate, which every instance needs.
const resumeWithin = time.Hour

// resume takes up a recent restart, if there is one that asked for the same of the same job.
func (r *restarter) resume(earlier *model.Restart, job *model.Job) bool {
	clear(r.began)
	clear(r.doubted)
	if earlier == nil || r.options.FromScratch || !earlier.Scope.Equal(r.options.Scope) {
		return false
	}
	changed := earlier.JobCreated != job.CreateIndex || earlier.Version != job.Version
	if changed || r.session.Client.Now().Sub(earlier.Stored) > resumeWithin {
		return false
	}
	r.seen.Restart = *earlier
	r.seen.Restart.Sent = map[string]model.SentRestart{}
	for id, sent := range earlier.Sent {
		r.seen.Restart.Sent[id] = sent
		r.began[id] = time.Now()
		r.doubted[id] = time.Now()
	}
	r.session.Monitor.Warn(verdict.Because(verdict.CodeRestartResumed, verdict.AboutGroup(r.key, ""),
		fmt.Sprintf("Going on with the restart that %s@%s began on %s; what that has restarted is not restarted again",
			earlier.By.User, earlier.By.Host, earlier.Since.Format("Jan 2 15:04 MST")),
		"To restart every instance, pass -from-scratch"))
	return true
}

func (r *restarter) mayRestartInPlace(ctx context.Context) (verdict.Verdict, error) {
	v, err := r.options.MayStop(ctx, r.session.Client, r.targets)
	if err != nil {
		return v, err
	}
	blind, err := r.session.Once(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		if _, err := o.JobsOf(ctx, r.targets); err != nil {
			return verdict.Verdict{}, err
		}
		return o.Judge(ctx, func(evidence *judge.Evidence) verdict.Verdict {
			return restart.Blind(evidence, r.targets, r.options.Goal)
		})
	})
	return v.Join(blind), err
}

func (r *restarter) mayReplace(ctx context.Context) (v verdict.Verdict, err error) {
	if r.jobType == model.System {
		v, err = r.options.MayStop(ctx, r.session.Client, r.targets)
		v.Add(r.stickyDisks()...)
	} else {
		v, err = r.options.MayReplace(ctx, r.session, r.targets)
	}
	if err != nil {
		return v, err
	}
	v.Warnings = append(v.Warnings, fit.VolumesLeftBehind(r.targets)...)
	lines, err := r.room(ctx, r.targets)
	for _, line := range lines {
		if line.Status == fit.DoesNotFit || (line.Status == fit.Unsure && !r.options.AllowUnsure) {
			v.Add(verdict.Part{State: verdict.Unplaced, Reason: verdict.Because(verdict.CodeDoesNotFit, line.Subject(), fmt.Sprintf(
				"%s has no sure room for the replacement of %s",
				judge.GroupName(r.key, line.TaskGroup), verdict.Plural(line.Count, "instance")), line.Reasons...)})
		}
	}
	return v, err
}

// stickyDisks refuses to replace a system job's sticky disk. The client may collect it
// between the stop and the new placement, and nothing would show that.
func (r *restarter) stickyDisks() (parts []verdict.Part) {
	refused := map[string]bool{}
	for _, a := range r.targets {
		if a.Group().EphemeralDisk.Lasts() && !r.options.Consent.Of(a).Disposable && !refused[a.TaskGroup] {
			refused[a.TaskGroup] = true
			parts = append(parts, judge.Failed(verdict.CodeDiskLeftBehind, judge.GroupOf(a),
				judge.GroupName(r.key, a.TaskGroup)+" has a sticky disk, which only a restart in place is sure to keep",
				consent.Disposable.Advice("risk its data", r.key)...))
		}
	}
	return parts
}

// room plans the replacements of some allocations. A stop frees the room for one that is
// the same as the old, if the node still takes it. A system job has no other place.
func (r *restarter) room(ctx context.Context, allocations []*model.Allocation) ([]fit.Group, error) {
	client := r.session.Client
	job, err := client.Job(ctx, r.key)
	if err != nil || job == nil {
		return nil, err
	}
	hosts, err := replace.Hosts(ctx, client, allocations)
	if err != nil {
		return nil, err
	}
	left := map[string]*model.Node{}
	var leaving []*model.Allocation
	for _, a := range allocations {
		if node := hosts[a.NodeID]; node != nil && !keepsRoom(job, a, node) {
			leaving = append(leaving, a)
			left[node.ID] = node
		}
	}
	switch {
	case len(leaving) == 0:
		return nil, nil
	case job.Type == model.System:
		return stranded(leaving), nil
	}
	closed := slices.SortedFunc(maps.Values(left), func(a, b *model.Node) int { return cmp.Compare(a.ID, b.ID) })
	return r.options.Room(ctx, client, leaving, closed)
}

func keepsRoom(job *model.Job, a *model.Allocation, node *model.Node) bool {
	if a.JobVersion != job.Version || !node.Eligible() || node.Status != model.NodeReady {
		return false
	}
	plugins := slices.Collect(maps.Values(node.CSINodePlugins))
	mounts := slices.ContainsFunc(plugins, func(plugin model.CSIPlugin) bool { return plugin.Healthy })
	suits, _ := fleet.Suits(job, job.Group(a.TaskGroup), node)
	return suits && (mounts || len(a.CSIVolumes()) == 0)
}

// stranded gives the lines for system allocations that Nomad might not put back.
func stranded(allocations []*model.Allocation) (lines []fit.Group) {
	for _, a := range allocations {
		i := slices.IndexFunc(lines, func(line fit.Group) bool { return line.TaskGroup == a.TaskGroup })
		if i < 0 {
			i = len(lines)
			lines = append(lines, fit.Group{Namespace: a.Namespace, JobID: a.JobID, TaskGroup: a.TaskGroup, Status: fit.DoesNotFit})
		}
		lines[i].Count++
		lines[i].Reasons = append(lines[i].Reasons,
			fmt.Sprintf("Node %q is out of service, or does not run the job as it is now", a.NodeName))
	}
	return lines
}

// downtime warns of the services that the budget lets go wholly.
func (r *restarter) downtime(job *model.Job) (warnings []verdict.Reason) {
	for _, group := range slices.Sorted(maps.Keys(r.seen.Restart.Counts)) {
		service := r.options.Rules().ServiceOf(job, r.key, group)
		count := r.seen.Restart.Counts[group]
		switch {
		case service.Floor > 0 || (service.Away > 0 && count > service.Away):
		case count == 1:
			warnings = append(warnings, verdict.Because(verdict.CodeDowntime, service.Subject(),
				service.Name+" has a single instance, and will be down until that is back"))
		default:
			warnings = append(warnings, verdict.Because(verdict.CodeDowntime, service.Subject(),
				fmt.Sprintf("%s lets all its %d instances go together, and will be down until one is back", service.Name, count)))
		}
	}
	return warnings
}
