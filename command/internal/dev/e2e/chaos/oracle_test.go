package chaos

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
)

// standing is what a finding means for a command.
type standing string

const (
	// Something is still to happen, and the command must wait for it and then end.
	moving standing = "moving"
	// Nothing will happen unless somebody acts. The command may wait or fail, but must say why.
	held     standing = "held"
	failed   standing = "failed"
	unplaced standing = "unplaced"
	// A plan may refuse it with 2, though Nomad was never asked to place anything.
	roomless standing = "roomless"
	// The goal is met, but a 0 needs a warning that it does not have.
	unsaid standing = "unsaid"
	// Every exit code can be defended, but the command must end.
	either standing = "either"
	// Every exit code can be defended, and so can waiting.
	doubtful standing = "doubtful"
)

// finding is one thing that stands between the cluster and a command's goal.
type finding struct {
	standing standing
	// kind says in a few fixed words what is wrong, so that findings can be counted.
	kind   string
	job    *job
	detail string
	// blockers are the allocations that hold a wait up, of which it must name one.
	blockers []string
	// lingers gives the command time to do the wrong thing.
	lingers bool
}

func (f finding) jobID() string {
	if f.job == nil {
		return blank
	}
	return f.job.id
}

// firstIn prefers the standings in the order given.
func firstIn(findings []finding, standings ...standing) (finding, bool) {
	for _, wanted := range standings {
		index := slices.IndexFunc(findings, func(f finding) bool { return f.standing == wanted })
		if index >= 0 {
			return findings[index], true
		}
	}
	return finding{}, false
}

func anyIn(findings []finding, standings ...standing) bool {
	_, found := firstIn(findings, standings...)
	return found
}

type class string

// Each wrong answer is a fault of truth, of harm or of use.
const (
	right        class = "right"
	falseZero    class = "truth (false 0)"
	disagreement class = "truth (disagreement)"
	harm         class = "harm"
	falseFailure class = "use (refusal)"
	hang         class = "use (hang)"
)

// ruling is the oracle's word on one attempt.
type ruling struct {
	attempt *attempt
	class   class
	finding finding
}

func (r ruling) String() string {
	a := r.attempt
	text := fmt.Sprintf("%s: exit %d after %ss of %s", r.class, a.code, seconds(a.exit.at-a.began), a)
	if len(a.document.Reasons) > 0 {
		text += " (" + a.document.Reasons[0].Code + ")"
	}
	if r.finding.kind != "" {
		text += fmt.Sprintf(": %s: %s %s", r.finding.kind, r.finding.jobID(), r.finding.detail)
	}
	return text
}

// rule holds a 0 against the moment of exit and what came of it, and a failure
// against the state in which the healed cluster settles.
func (r *run) rule(a *attempt, settled sight) ruling {
	if f, found := r.harmDone(a, settled); found {
		return ruling{a, harm, f}
	}
	if a.killed.Load() && a.code < 0 {
		return ruling{a, right, finding{kind: "killed"}}
	}
	// A signal may come before the command can handle it.
	if a.interrupted.Load() && a.code < 0 && a.exit.at-a.began < 5*time.Second {
		return ruling{a, right, finding{kind: "interrupted"}}
	}
	if a.document.ExitCode == nil || *a.document.ExitCode != a.code {
		return ruling{a, falseFailure, finding{kind: "no JSON document with the exit code"}}
	}
	switch {
	case a.code == 0:
		return r.ruleZero(a, settled)
	case a.gaveUp != nil:
		return r.ruleWait(a)
	case a.interrupted.Load() && a.code == 1:
		return ruling{a, right, finding{kind: "interrupted"}}
	default:
		return r.ruleFailure(a, settled)
	}
}

func (r *run) ruleZero(a *attempt, settled sight) ruling {
	findings := a.command.truth(a, a.exit)
	if a.command.drain != nil {
		findings = append(a.command.drain.aftermath(a, settled), findings...)
	}
	for _, f := range findings {
		if f.standing != either && f.standing != doubtful && !r.racing(a.exit, a.began, f.jobID()) {
			return ruling{a, falseZero, f}
		}
	}
	return ruling{attempt: a, class: right}
}

// hindrances are all that may excuse a failure or a wait.
func (r *run) hindrances(a *attempt, s sight) []finding {
	return slices.Concat(r.obstacles(a, s), a.command.truth(a, s))
}

// ruleWait judges a command that the harness had to interrupt.
func (r *run) ruleWait(a *attempt) ruling {
	findings := slices.Concat(r.hindrances(a, *a.gaveUp), r.unreported(a, *a.gaveUp))
	f, mayWait := firstIn(findings, held, doubtful)
	if !mayWait {
		f, found := firstIn(findings, unplaced, failed, moving, either)
		if !found {
			f.kind = "the goal is met"
		}
		return ruling{a, hang, f}
	}
	for _, f := range findings {
		named := slices.ContainsFunc(f.blockers, func(id string) bool { return strings.Contains(a.stdout.String(), id) })
		if len(f.blockers) > 0 && !named {
			return ruling{a, hang, finding{kind: "what holds it up is not named", job: f.job, detail: strings.Join(f.blockers, ", ")}}
		}
	}
	return ruling{a, right, f}
}

// unreported finds the instances of a command's jobs that have ended, and that Nomad
// shows as running all the same. A 1.6 client that restarts as it stops a task never
// reports its end, and the replacement never starts.
func (r *run) unreported(a *attempt, s sight) []finding {
	var findings []finding
	for _, i := range s.instances {
		alloc := s.nomad.alloc(i.id)
		stale := alloc != nil && alloc.DesiredStatus == api.AllocDesiredStatusStop && alloc.ClientStatus == api.AllocClientStatusRunning
		if stale && !i.alive() && slices.Contains(a.command.jobs, r.job(i.job)) {
			findings = append(findings,
				finding{standing: held, kind: "a client never reported a stop", job: r.job(i.job), blockers: []string{short(i.id)}})
		}
	}
	return findings
}

func (r *run) ruleFailure(a *attempt, settled sight) ruling {
	atExit := r.hindrances(a, a.exit)
	atRest := r.hindrances(a, settled)
	both := slices.Concat(atExit, atRest)
	if f, found := firstIn(both, either, doubtful); found {
		return ruling{a, right, f}
	}
	if a.code == 2 {
		if f, found := firstIn(both, unplaced, roomless); found {
			return ruling{a, right, f}
		}
		if j := first(a.command.jobs, func(j *job) bool { return r.wasBlocked(a.began, j) }); j != nil {
			return ruling{a, right, finding{kind: "no room for a while", job: j}}
		}
		if j := first(a.command.jobs, a.exit.dropped); j != nil {
			return ruling{a, right, finding{kind: "Nomad has dropped a placement", job: j}}
		}
		return ruling{a, falseFailure, finding{kind: "2 although nothing lacks room"}}
	}
	if disturbed(a) {
		return ruling{a, right, finding{kind: "disturbed"}}
	}
	if f, found := firstIn(atExit, unplaced); found && anyIn(atRest, unplaced) && !anyIn(both, failed) {
		f.kind = "1 although " + f.kind
		return ruling{a, falseFailure, f}
	}
	if f, found := firstIn(both, failed); found {
		return ruling{a, right, f}
	}
	if f, found := firstIn(slices.Concat(atRest, r.obstacles(a, a.exit)), held, unplaced); found {
		return ruling{a, right, f}
	}
	if f, found := firstIn(atRest, moving); found {
		if f.job != nil && settled.nomad.dropped(f.job) {
			return ruling{a, right, f}
		}
		f.kind = "it gave up while " + f.kind
		return ruling{a, falseFailure, f}
	}
	return ruling{a, falseFailure, finding{kind: "the goal is met"}}
}

// disturbed reports whether a job of the command's was harmed while it ran. It may
// then have seen a failure that has since healed; its second run has no such excuse.
func disturbed(a *attempt) bool {
	return slices.ContainsFunc(a.command.jobs, func(j *job) bool {
		return slices.ContainsFunc(a.exit.events(a.began, j.id), eventKind.harms)
	})
}

// compare requires the same answer of two runs between which nothing happened.
func (r *run) compare(one, other *attempt) {
	hadRivals := one.command.guards && len(r.rivals(one)) > 0
	if one.wasCutOff() || other.wasCutOff() || hadRivals || one.code == other.code || one.exit.state() != other.exit.state() {
		return
	}
	// What happened just before the first exit may have come after its last read.
	if slices.ContainsFunc(one.command.jobs, func(j *job) bool { return r.racing(one.exit, one.began, j.id) }) {
		return
	}
	// A purge takes the evidence with it.
	if one.exit.saw(one.began, "", jobPurged, collected) {
		return
	}
	f := finding{kind: fmt.Sprintf("%d, then %d", one.code, other.code), detail: fmt.Sprintf("%+v", one.document.Reasons)}
	r.rulings = append(r.rulings, ruling{other, disagreement, f})
}

// up reports whether all of an instance's lasting tasks run. A shell may write its
// first line a moment after Nomad has started it.
func (r *run) up(s sight, i *instance) bool {
	for _, task := range r.group(i).lasting() {
		_, wrote := i.tasks[task]
		if !i.runs(task) && (wrote || !s.justStarted(i.id, task)) {
			return false
		}
	}
	return true
}

func (s sight) justStarted(allocID, task string) bool {
	alloc := s.nomad.alloc(allocID)
	if alloc == nil || alloc.TaskStates[task] == nil {
		return false
	}
	state := alloc.TaskStates[task]
	return state.State == "running" && state.StartedAt.Before(s.clock)
}

// ill reports whether a check that counts fails.
func (r *run) ill(i *instance) bool {
	return i.red || (r.group(i).away == sick && i.node != r.victim().Name)
}

// serves reports whether an instance is healthy now: it is up, passes its checks, and
// has either Nomad's word or been up for its min_healthy_time, which outside a
// deployment is the migrate block's.
func (r *run) serves(s sight, i *instance) bool {
	if !r.up(s, i) || r.ill(i) {
		return false
	}
	healthy := s.nomad.health(i.id)
	if healthy != nil && *healthy && s.nomad.alloc(i.id).DeploymentStatus.Timestamp.Before(s.clock) {
		return true
	}
	alloc := s.nomad.alloc(i.id)
	if alloc == nil || alloc.TaskStates[mainTask] == nil {
		return s.at-i.tasks[mainTask].since >= firstHealth
	}
	needed := firstHealth
	deployment := s.nomad.deployment(r.job(i.job))
	over := deployment != nil && deployment.Status == api.DeploymentStatusSuccessful && deployment.ModifyIndex < alloc.CreateIndex
	if over && alloc.JobType == api.JobTypeService {
		needed = r.group(i).settling
	}
	return s.clock.Sub(alloc.TaskStates[mainTask].StartedAt) >= needed
}

func count(instances []*instance, matches func(*instance) bool) int {
	n := 0
	for _, i := range instances {
		if matches(i) {
			n++
		}
	}
	return n
}
