package judge

import (
	"cmp"
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const (
	// unhealthyGrace covers the gap between a client's "unhealthy" and the "failed"
	// that often follows it and brings a reschedule.
	unhealthyGrace = 3 * time.Second
	// unreadGrace is how long checks may stay unread before Nomad's health status
	// stands in for them, and an agent quiet before its allocations count as down.
	unreadGrace = 10 * time.Second
	// startingGrace is how long the checks of a new allocation may fail before that
	// is worth telling.
	startingGrace = 5 * time.Second

	// These are Nomad's defaults.
	defaultMinHealthyTime  = 10 * time.Second
	DefaultHealthyDeadline = 5 * time.Minute
)

// HealthNow judges whether one allocation is healthy at this moment, by the rule
// of every wait. The verdict's one part is Done if it is, and otherwise says why
// not. Its wants must be passed on in every round. A stub's job must be in
// evidence.Jobs.
func HealthNow(evidence *Evidence, a *model.Allocation, goal Goal) verdict.Verdict {
	j := NewJudgement(evidence, goal)
	j.Add(j.HealthNow(a))
	return j.Found
}

// HealthNow is HealthNow within a judgement.
func (j *Judgement) HealthNow(a *model.Allocation) verdict.Part {
	return j.Follow(j.alone(a), a, Following{Until: UntilHealthy, Final: true, ManualOK: true, Discoverable: true})
}

// alone is the view for following an allocation without its siblings.
func (j *Judgement) alone(a *model.Allocation) *JobView {
	state := JobState{Key: a.JobKey(), DeploymentOf: map[Revision]string{RevisionOf(a): a.DeploymentID}}
	if known := j.Evidence.Jobs[a.JobKey()]; known != nil {
		state = *known
	}
	state.Allocations = []*model.Allocation{a}
	if a.Job != nil && a.Job.Version == a.JobVersion {
		state.Specs = map[uint64]*model.Job{a.JobVersion: a.Job}
	}
	return Jobs{state.Key: &state}.View(state.Key)
}

// healthRule is what a group asks of a healthy allocation.
type healthRule struct {
	// provider runs the checks that must pass. It is empty if none must.
	provider model.Provider
	// manual is set if an operator gives the health status.
	manual         bool
	minHealthyTime time.Duration
	deadline       time.Duration
}

// ruleOf gives the update block's rule inside a deployment, and the migrate
// block's outside one. A system job has no migrate block.
func ruleOf(a *model.Allocation, group *model.TaskGroup, deployed bool) healthRule {
	method := model.HealthByChecks
	rule := healthRule{minHealthyTime: defaultMinHealthyTime}
	switch {
	case group.Update.HealthCheck != "" && (deployed || a.JobType == model.System):
		method = group.Update.HealthCheck
		rule.minHealthyTime = group.Update.MinHealthyTime
		rule.deadline = group.Update.HealthyDeadline
	case group.Migrate.HealthCheck != "":
		method = group.Migrate.HealthCheck
		rule.minHealthyTime = group.Migrate.MinHealthyTime
		rule.deadline = group.Migrate.HealthyDeadline
	}
	rule.deadline = cmp.Or(rule.deadline, DefaultHealthyDeadline)
	rule.manual = deployed && method == model.HealthManual
	if method == model.HealthByChecks {
		rule.provider = group.CheckProvider()
	}
	return rule
}

// healthCase is an allocation whose tasks are up, and whose health is in question.
type healthCase struct {
	*Judgement
	job     *JobView
	alloc   *model.Allocation
	group   *model.TaskGroup
	how     Following
	subject verdict.Subject
	name    string
	// provider runs the checks that count under either of the group's rules.
	provider model.Provider
	vitals   Vitals
}

// health judges an allocation whose tasks are up. Nomad sets its health status
// once and never revises it, so the status is only where the question starts.
func (j *Judgement) health(job *JobView, a *model.Allocation, group *model.TaskGroup, how Following) verdict.Part {
	h := healthCase{
		Judgement: j, job: job, alloc: a, group: group, how: how,
		subject: verdict.AboutAllocation(a), name: j.Names.Allocation(a),
		provider: cmp.Or(ruleOf(a, group, true).provider, ruleOf(a, group, false).provider),
	}
	if a.JobType.Finite() {
		return Done(h.subject, h.name+" is running")
	}
	if how.Discoverable {
		h.provider = witnessOf(a, group)
	}
	h.Want(WantVitals{Allocation: a, Group: group, Provider: h.provider})
	var known bool
	h.vitals, known = j.Evidence.Vitals[a.ID]
	switch {
	case !known && a.Unhealthy():
		return h.unhealthy(a, Following{}, nil)
	case !known:
		return h.notYet()
	case h.vitals.Agent.State == AgentQuiet:
		return h.quiet()
	case a.Healthy():
		return h.vouched(h.stillHealthy())
	case a.Unhealthy():
		return h.vouched(h.recovered())
	default:
		return h.vouched(h.withoutStatus())
	}
}

// witnessOf says whom to ask whether clients can use an allocation. That covers the checks
// that neither of its group's rules goes by.
func witnessOf(a *model.Allocation, group *model.TaskGroup) model.Provider {
	if group.CheckProvider() == "" && a.Healthy() && len(group.ConsulNames()) > 0 {
		return model.ProviderCatalog
	}
	return group.CheckProvider()
}

// quiet is the part for an allocation whose agent does not answer. A dead host reads
// "ready", and its allocations "running", until its heartbeat lapses.
func (h healthCase) quiet() verdict.Part {
	message := fmt.Sprintf("%s is on %q, whose agent does not answer", h.name, h.alloc.NodeName)
	deadline := ruleOf(h.alloc, h.group, true).deadline
	return Waiting(verdict.CodeAgentQuiet, h.subject, message, h.vitals.Agent.Fault).AsNotable().Polled().
		Lapses(max(deadline, DefaultHealthyDeadline), verdict.Failed, verdict.CodeAgentQuiet, message)
}

// vouched passes on a part, unless it is Done on evidence that may be out of date. It
// warns of the evidence that cannot be had.
func (h healthCase) vouched(part verdict.Part) verdict.Part {
	switch {
	case part.State != verdict.Done:
		return part
	case h.vitals.Agent.State == AgentAhead:
		message := fmt.Sprintf("%s looks healthy, but %q may have more to report", h.name, h.alloc.NodeName)
		return Waiting(verdict.CodeChecksUnread, h.subject, message).QuietIf(true).Polled()
	case h.how.Discoverable && h.vitals.Report.HiddenBy != "":
		message := fmt.Sprintf("%s is hidden from clients by Consul's check %q", h.name, h.vitals.Report.HiddenBy)
		return Waiting(verdict.CodeNotInConsul, h.subject, message).AsNotable().Polled()
	case h.how.Discoverable && h.vitals.Report.Unlisted:
		return h.red(verdict.CodeNotInConsul)
	}
	if h.vitals.Agent.State == AgentOutOfReach {
		h.Warn(verdict.CodeAgentsOutOfReach, verdict.Subject{},
			"The agents cannot be reached from here, so a host that has just died would not be noticed", h.vitals.Agent.Fault)
	}
	if h.vitals.Report.NotAsked {
		h.Warn(verdict.CodeChecksUnread, verdict.Subject{},
			"Consul is not asked, so a check of its that fails now would not be noticed; set CONSUL_HTTP_ADDR")
	}
	return part
}

// deployed tells whether the allocation is part of a deployment, or asks.
func (h healthCase) deployed() (deployed, known bool) {
	if h.alloc.DeploymentID != "" {
		return true, true
	}
	deployment, known := h.job.State.DeploymentOf[RevisionOf(h.alloc)]
	if job := h.job.State.Specs[h.alloc.JobVersion]; !known && job != nil && !job.Outline && !job.Deploys() {
		return false, true
	}
	if !known {
		h.Want(WantRevision{Allocation: h.alloc})
	}
	return deployment != "", known
}

// rule gives the rule that applies. Finding out takes a request, which is spared
// where it makes no difference.
func (h healthCase) rule() (rule healthRule, known bool) {
	rule = ruleOf(h.alloc, h.group, true)
	if rule == ruleOf(h.alloc, h.group, false) {
		return rule, true
	}
	deployed, known := h.deployed()
	return ruleOf(h.alloc, h.group, deployed), known
}

// notYet is the part for an allocation that is on its way to being healthy.
func (h healthCase) notYet() verdict.Part {
	return Waiting(verdict.CodeHealthPending, h.subject, h.name+" is running, not yet healthy")
}

// stillHealthy judges an allocation that was healthy once.
func (h healthCase) stillHealthy() verdict.Part {
	healthy := Done(h.subject, h.name+" is healthy")
	restarted := startedAnew(h.alloc)
	vitals := h.vitals
	if !restarted && (h.provider == "" || vitals.Report.Passing() || vitals.Report.NotAsked) {
		return healthy
	}
	rule, known := h.rule()
	if !known {
		return h.notYet()
	}
	if part, open := h.checks(rule); open {
		return part
	}
	if restarted && !rule.manual && vitals.Up < rule.minHealthyTime {
		return h.mustLast(rule, "has restarted, and must stay up")
	}
	return healthy
}

// checks gives the part for checks that keep the allocation from being healthy, if
// they do. It warns of checks that stay unread.
func (h healthCase) checks(rule healthRule) (part verdict.Part, open bool) {
	report := h.vitals.Report
	switch {
	case rule.provider == "" || report.Passing() || report.NotAsked:
		return part, false
	case report.Red():
		summary, _ := report.complaint()
		code := verdict.CodeCheckFailing
		if report.Unlisted {
			code = verdict.CodeNotInConsul
		}
		return h.red(code).Lapses(rule.deadline, verdict.Failed, code,
			fmt.Sprintf("%s still %s after %s, its healthy_deadline", h.name, summary, rule.deadline)), true
	case report.Retry && h.vitals.Steady < unreadGrace:
		return Waiting(verdict.CodeChecksUnread, h.subject,
			h.name+" has checks that cannot be read just now", report.Unread).Polled(), true
	default:
		h.warnUnread(report.Unread)
		return part, false
	}
}

// red is the part for checks that do not pass. In an allocation's first seconds
// that is the usual course of things.
func (h healthCase) red(code verdict.Code) verdict.Part {
	summary, details := h.complaint()
	part := Waiting(code, h.subject, h.name+" "+summary, details...).Polled()
	switch {
	case len(details) == 0 && h.alloc.Healthy() && startedAnew(h.alloc):
		part.Message = h.name + " has restarted, and its checks have yet to run again"
		return part
	case len(details) == 0:
		part.Message = h.notYet().Message
		return part
	case !h.alloc.Healthy() && h.vitals.Up < startingGrace:
		part.Message = h.name + " has just started, and " + summary
		return part.QuietIf(true)
	default:
		return part.AsNotable()
	}
}

// complaint is the report's, with a hint for a check that may pass only on a leader.
func (h healthCase) complaint() (summary string, details []string) {
	summary, details = h.vitals.Report.complaint()
	if len(details) > 0 && !h.alloc.Healthy() && h.group.JudgedApart() {
		details = append(details, `If only a leader passes that, set health_check = "task_states" in the group's migrate block too`)
	}
	return summary, details
}

// warnUnread warns once for a whole group.
func (h healthCase) warnUnread(cause string) {
	key := h.alloc.JobKey()
	h.Warn(verdict.CodeChecksUnread, verdict.AboutGroup(key, h.alloc.TaskGroup),
		GroupName(key, h.alloc.TaskGroup)+" is judged without its checks, which cannot be read", cause)
}

func (h healthCase) mustLast(rule healthRule, what string) verdict.Part {
	return Waiting(verdict.CodeHealthPending, h.subject, fmt.Sprintf("%s %s for %s", h.name, what, rule.minHealthyTime)).Polled()
}

// withoutStatus judges an allocation that Nomad has not judged, and may never.
func (h healthCase) withoutStatus() verdict.Part {
	takesPart := h.group.Update.MaxParallel > 0
	if h.alloc.JobType == model.Service && takesPart && !h.group.ManualHealth() {
		return h.statusToCome()
	}
	if detail := h.job.State.Detail; h.alloc.JobType == model.System && detail != nil && detail.ActiveDeployment() == nil {
		// That spares a request for each node.
		return h.byOurselves(ruleOf(h.alloc, h.group, false))
	}
	deployed, known := h.deployed()
	switch {
	case !known:
		return h.notYet()
	case h.alloc.JobType == model.System && !deployed, deployed && !takesPart:
		// A system allocation gets a status only inside a deployment, and has those
		// only from 1.11. A group with max_parallel = 0 gets none inside one.
		return h.byOurselves(ruleOf(h.alloc, h.group, deployed))
	case deployed && h.group.ManualHealth() && h.how.ManualOK:
		h.Warn(verdict.CodeManualHealth, h.subject, h.name+" has manual health checks, so its running tasks count as healthy")
		return Done(h.subject, h.name+" is running")
	case deployed && h.group.ManualHealth():
		return Waiting(verdict.CodeManualHealth, h.subject,
			h.name+" is running, and waits for an operator to set its health").AsNotable()
	default:
		return h.statusToCome()
	}
}

// statusToCome waits for Nomad's status, and names a check that holds it up. No
// task event does.
func (h healthCase) statusToCome() verdict.Part {
	if h.provider == "" || h.vitals.Report.NotAsked {
		return h.notYet()
	}
	return h.red(verdict.CodeHealthPending)
}

// byOurselves applies Nomad's test of health where Nomad does not.
func (h healthCase) byOurselves(rule healthRule) verdict.Part {
	vitals := h.vitals
	if part, open := h.checks(rule); open {
		return part
	}
	checked := rule.provider != "" && vitals.Report.Passing()
	switch {
	case checked && min(vitals.Up, vitals.Steady) < rule.minHealthyTime:
		return h.mustLast(rule, "must pass its checks")
	case checked:
		return Done(h.subject, h.name+" is healthy")
	case vitals.Up < rule.minHealthyTime:
		return h.mustLast(rule, "is running, and must stay up")
	default:
		return Done(h.subject, h.name+" has stayed up")
	}
}

// recovered judges an allocation that missed its healthy_deadline, and runs. Only
// what can be seen overrules Nomad, and nothing overrules an operator.
func (h healthCase) recovered() verdict.Part {
	rule, known := h.rule()
	vitals := h.vitals
	lasted := vitals.Up
	if rule.provider != "" {
		lasted = min(lasted, vitals.Steady)
	}
	switch {
	case !known:
		return h.unhealthy(h.alloc, Following{}, nil)
	case rule.manual:
		return h.unhealthy(h.alloc, h.how, nil)
	case rule.provider != "" && !vitals.Report.Passing():
		_, details := h.complaint()
		return h.unhealthy(h.alloc, h.how, details).Polled()
	case lasted < rule.minHealthyTime:
		// The part keeps the key of an unhealthy one, so an allocation that flaps
		// between the two does not get its grace period anew.
		part := h.unhealthy(h.alloc, Following{}, nil).Polled()
		part.Message = fmt.Sprintf("%s missed its healthy_deadline, and must now stay healthy for %s", h.name, rule.minHealthyTime)
		part.Details = nil
		part.Lapse.After += rule.minHealthyTime + unhealthyGrace
		return part
	default:
		h.Warn(verdict.CodeHealthyLate, h.subject,
			h.name+" missed its healthy_deadline but is healthy now; Nomad still shows it as unhealthy")
		return Done(h.subject, h.name+" is healthy")
	}
}

// Recovering reports whether a part is for a late allocation that is proving itself.
func Recovering(p verdict.Part) bool {
	return p.Code == verdict.CodeAllocUnhealthy && p.Lapse != nil && p.Lapse.After > unhealthyGrace
}

// unhealthy judges an allocation whose bad health status stands. checks are the
// lines about those that fail.
func (j *Judgement) unhealthy(a *model.Allocation, how Following, checks []string) verdict.Part {
	subject := verdict.AboutAllocation(a)
	name := j.Names.Allocation(a)
	details := checks
	if len(details) == 0 {
		details = LastEvents(a)
	}
	message := name + " did not become healthy; check its tasks and health checks"
	if how.Final {
		return Failed(verdict.CodeAllocUnhealthy, subject, message, details...)
	}
	// An active deployment may stay open until its progress deadline, but
	// nothing replaces a running allocation unless the job is reverted, and
	// then it is stopped within the grace period or judged again.
	return Waiting(verdict.CodeAllocUnhealthy, subject, name+" is unhealthy", details...).
		Lapses(unhealthyGrace, verdict.Failed, verdict.CodeAllocUnhealthy, message)
}

// startedAnew reports whether a task has started since the health status was given.
// One that a reboot started anew counts no restart.
func startedAnew(a *model.Allocation) bool {
	given := a.DeploymentStatus.Timestamp
	for _, state := range a.TaskStates {
		if (given.IsZero() && state.Restarts > 0) || (!given.IsZero() && state.StartedAt.After(given)) {
			return true
		}
	}
	return false
}
