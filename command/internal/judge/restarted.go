package judge

import (
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Restarted judges a full allocation whose tasks we have restarted in place. Nomad gives no
// second health status, so its test is applied here. waited is how long that has taken.
func (j *Judgement) Restarted(a *model.Allocation, waited time.Duration) verdict.Part {
	// The status that it has is about processes that are gone.
	unjudged := *a
	unjudged.DeploymentStatus = model.Health{Healthy: new(true)}
	part := j.HealthNow(&unjudged)
	h, rule, known := j.inPlace(&unjudged)
	switch {
	case part.IsFailure() || !known:
		return h.unlessFailed(part)
	case part.State == verdict.Done && rule.provider != "" && !h.vitals.Report.Read():
		part = Waiting(verdict.CodeChecksUnread, h.subject, h.name+" has checks that cannot be read", h.vitals.Report.Unread)
	case part.State == verdict.Done:
		part = h.byOurselves(rule)
	}
	if part.State == verdict.Done {
		return Done(h.subject, h.name+" is healthy")
	}
	if rule.provider != "" && h.vitals.Report.Red() && TasksUp(a, h.group) {
		// An earlier process may have done some of the waiting.
		waited = max(waited, h.vitals.Up)
	}
	if waited > rule.deadline {
		return Failed(verdict.CodeAllocUnhealthy, h.subject,
			fmt.Sprintf("%s is not healthy %s after its restart, which is its healthy_deadline", h.name, rule.deadline),
			append([]string{part.Message}, part.Details...)...)
	}
	if part.Code == verdict.CodeCheckFailing && h.vitals.Up < startingGrace {
		part = h.notYet()
	}
	part.Lapse = nil
	if rule.provider != "" && h.vitals.Report.Passing() && h.vitals.Steady < rule.minHealthyTime {
		// The grace period only wakes the wait on time.
		part = h.mustLast(rule, "must pass its checks")
		part = part.Lapses(rule.minHealthyTime, verdict.Waiting, "", part.Message)
	}
	return part.Polled()
}

// inPlace gives the rule by which a restart in place is judged. No operator is asked again.
func (j *Judgement) inPlace(a *model.Allocation) (h healthCase, rule healthRule, known bool) {
	h = healthCase{
		Judgement: j, job: j.alone(a), alloc: a, group: a.Group(),
		subject: verdict.AboutAllocation(a), name: j.Names.Allocation(a), vitals: j.Evidence.Vitals[a.ID],
	}
	rule, known = h.rule()
	if rule.manual {
		rule = ruleOf(a, h.group, false)
	}
	return h, rule, known
}

// unlessFailed passes a failure on, and makes any other part wait.
func (h healthCase) unlessFailed(part verdict.Part) verdict.Part {
	if part.IsFailure() {
		return part
	}
	return h.notYet()
}

// RestartDeadline is how long a full allocation has to be healthy again.
func (j *Judgement) RestartDeadline(a *model.Allocation) time.Duration {
	_, rule, _ := j.inPlace(a)
	return rule.deadline
}

// BlindInPlace says why a full allocation could not be judged after a restart in place,
// or is empty.
func (j *Judgement) BlindInPlace(a *model.Allocation) string {
	// This asks for its checks.
	_ = j.HealthNow(a)
	h, rule, _ := j.inPlace(a)
	switch report := h.vitals.Report; {
	case rule.provider == "" || report.Retry:
		return ""
	case report.NotAsked:
		return "Its checks are Consul's, and CONSUL_HTTP_ADDR is not set"
	default:
		return report.Unread
	}
}
