package judge_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	. "github.com/nomad-ext/nomad-ext/command/internal/dev/judgetest"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// recordedCase is a question about a recording, which edit may alter first.
type recordedCase struct {
	recording, name string
	ask             Question
	edit            func(*Recording)
	// want is a summary.
	want string
}

func setTask(a *model.Allocation, task string, status model.TaskStatus) {
	state := a.TaskStates[task]
	state.State = status
	a.TaskStates[task] = state
}

var drainCases = []recordedCase{
	{"starting", "healthy", DrainUntil(judge.UntilHealthy), nil, "waiting>waiting alloc-pending"},
	{"starting", "running", DrainUntil(judge.UntilRunning), nil, "waiting>waiting alloc-pending"},
	{"starting", "stopped", DrainUntil(judge.UntilStopped), nil, "done>done"},
	{"starting", "stuck-after", DrainOfN1(drained.Goal{Goal: judge.Goal{Until: judge.UntilHealthy, StuckAfter: time.Minute}}), nil,
		"waiting>failed alloc-stuck"},
	{"running", "healthy", DrainUntil(judge.UntilHealthy), nil, "waiting>waiting health-pending"},
	{"running", "running", DrainUntil(judge.UntilRunning), nil, "done>done"},
	{"forced-stopping", "stopped", DrainUntil(judge.UntilStopped), nil, "waiting>waiting alloc-stopping"},
	{"blocked", "healthy", DrainUntil(judge.UntilHealthy), nil, "waiting>unplaced placement-blocked"},
	{"blocked", "stopped", DrainUntil(judge.UntilStopped), nil, "done>done"},
	{"blocked", "scaled to zero", DrainUntil(judge.UntilHealthy), func(r *Recording) {
		r.Job("web").Detail.Job.TaskGroups[0].Count = 0
	}, "done>done"},
	{"blocked", "purged", DrainUntil(judge.UntilHealthy), func(r *Recording) { r.Job("web").Detail.Job = nil }, "done>done"},
	{"three-blocked", "healthy", DrainUntil(judge.UntilHealthy), nil,
		"waiting>unplaced alloc-running drain-active placement-blocked"},
	{"dropped", "healthy", DrainUntil(judge.UntilHealthy), nil, "waiting>unplaced placement-dropped"},
	{"unlinked-starting", "healthy", DrainUntil(judge.UntilHealthy), nil, "waiting>waiting alloc-pending"},
	{"unlinked-healthy", "healthy", DrainUntil(judge.UntilHealthy), nil, "done>done"},
	{"beyond-help", "healthy", DrainUntil(judge.UntilHealthy), nil, "waiting>failed alloc-failed alloc-unhealthy reschedule-limit"},
	{"deadline", "healthy", DrainOfN1(drained.Goal{Goal: StandardGoal(judge.UntilHealthy), MayKill: true}), nil,
		"done>done !batch-killed"},
	{"manual-health", "healthy", DrainUntil(judge.UntilHealthy), nil, "done>done !manual-health"},
	{"job-stopped", "healthy", DrainUntil(judge.UntilHealthy), nil, "done>done"},
	{"node-down", "stopped", DrainUntil(judge.UntilStopped), nil, "failed>failed alloc-lost node-down"},
	{"system-ignored", "ignored",
		DrainOfN1(drained.Goal{Goal: StandardGoal(judge.UntilHealthy), IgnoreSystem: true}), nil, "done>done"},
	{"system-ignored", "wanted", DrainUntil(judge.UntilHealthy), nil, "waiting>waiting !drain-needed alloc-running drain-needed"},
	{"stuck", "healthy", DrainUntil(judge.UntilHealthy), nil, "waiting>waiting !drain-stuck alloc-running drain-stuck"},

	{"cordoned-failure", "healthy", DrainUntil(judge.UntilHealthy), nil,
		"waiting>waiting !task-failed disk-copying reschedule-pending"},
	{"cordoned-failure", "stopped", DrainUntil(judge.UntilStopped), nil, "waiting>waiting !task-failed disk-copying"},
	{"reschedule-blocked", "healthy", DrainUntil(judge.UntilHealthy), nil, "waiting>unplaced !task-failed placement-blocked"},
	{"reconnected-blocked", "healthy", DrainUntil(judge.UntilHealthy), nil, "waiting>unplaced placement-blocked"},
	{"only-canary", "healthy", DrainUntil(judge.UntilHealthy), nil, "waiting>waiting alloc-pending"},
	{"poststop-failed", "healthy", DrainUntil(judge.UntilHealthy), nil, "failed>failed task-failed"},
	{"poststop-failed", "disposable", DrainOfN1(drained.Goal{
		Goal: StandardGoal(judge.UntilHealthy), Consent: consent.Given{Disposable: consent.Patterns{"*"}},
	}), nil, "done>done !task-failed"},
	{"blocked", "pinned", DrainOfN1(drained.Goal{
		Goal: StandardGoal(judge.UntilHealthy), Consent: consent.Given{Pinned: consent.Patterns{"*"}},
	}), nil, "done>done !downtime"},

	// One change at a time to a drain that is done.
	{"rescheduled", "as it is", DrainUntil(judge.UntilHealthy), nil, "done>done"},
	{"rescheduled", "eligible again", DrainUntil(judge.UntilHealthy), func(r *Recording) {
		r.Node("n1").SchedulingEligibility = model.Eligible
	}, "failed>failed drain-canceled"},
	{"rescheduled", "cancelled", DrainUntil(judge.UntilHealthy), func(r *Recording) {
		r.Node("n1").LastDrain.Status = model.DrainCanceled
	}, "failed>failed drain-canceled"},
	{"rescheduled", "switched off since",
		DrainUntil(judge.UntilHealthy), func(r *Recording) { r.Node("n1").Status = model.NodeDown }, "done>done"},
	{"rescheduled", "a task lives on", DrainUntil(judge.UntilHealthy), func(r *Recording) {
		setTask(r.First(), "main", model.TaskRunning)
	}, "waiting>waiting alloc-stopping"},
	{"rescheduled", "old one unknown", DrainUntil(judge.UntilHealthy), func(r *Recording) {
		r.First().ClientStatus = model.ClientUnknown
	}, "waiting>waiting alloc-stopping"},
	{"rescheduled", "new one restarts", DrainUntil(judge.UntilHealthy), func(r *Recording) {
		setTask(r.Last(), "main", model.TaskPending)
	}, "waiting>waiting alloc-pending"},
	{"rescheduled", "a status from the future",
		DrainUntil(judge.UntilHealthy), func(r *Recording) { r.Last().ClientStatus = "paused" }, "waiting>waiting alloc-unknown"},
	{"rescheduled", "new one unhealthy", DrainUntil(judge.UntilHealthy), func(r *Recording) {
		*r.Last().DeploymentStatus.Healthy = false
	}, "waiting>failed alloc-unhealthy"},
	{"rescheduled", "new node drains",
		DrainUntil(judge.UntilHealthy), func(r *Recording) { r.Node("n2").Drain = true }, "waiting>waiting alloc-pending"},
	{"rescheduled", "new node down", DrainUntil(judge.UntilHealthy), func(r *Recording) { r.Node("n2").Status = model.NodeDown },
		"waiting>waiting alloc-pending"},
}

var allocationCases = []recordedCase{
	{"prestart", "running", FirstAllocation(judge.UntilRunning, "", false), nil, "waiting>waiting alloc-pending"},
	{"prestart", "its prestart task", FirstAllocation(judge.UntilRunning, "init", false), nil, "done>done"},
	{"prestart", "its main task", FirstAllocation(judge.UntilRunning, "main", false), nil, "waiting>waiting alloc-pending"},
	{"prestart", "collected", FirstAllocation(judge.UntilRunning, "", false), func(r *Recording) { r.Job("web").Allocations = nil },
		"failed>failed alloc-gone"},
	{"poststop", "stopped", FirstAllocation(judge.UntilStopped, "", false), nil, "waiting>waiting alloc-stopping"},
	{"poststop", "its main task", FirstAllocation(judge.UntilStopped, "main", false), nil, "done>done"},
	{"poststop", "its last task", FirstAllocation(judge.UntilComplete, "after", false), func(r *Recording) {
		setTask(r.First(), "after", model.TaskRunning)
	}, "waiting>waiting alloc-running"},
	{"poststop", "complete", FirstAllocation(judge.UntilComplete, "", false), nil, "failed>failed alloc-stopped"},
	{"rescheduled", "unfollowed", FirstAllocation(judge.UntilHealthy, "", false), nil, "failed>failed alloc-stopped"},
	{"rescheduled", "followed", FirstAllocation(judge.UntilHealthy, "", true), nil, "done>done"},
	{"running", "followed", FirstAllocation(judge.UntilHealthy, "", true), nil, "waiting>waiting health-pending"},
	{"blocked", "followed", FirstAllocation(judge.UntilRunning, "", true), nil, "waiting>unplaced placement-blocked"},
	{"unlinked-healthy", "followed", FirstAllocation(judge.UntilHealthy, "", true), nil, "done>done"},
	{"manual-health", "followed", FirstAllocation(judge.UntilHealthy, "", true), nil, "waiting>waiting manual-health"},
	{"node-down", "stopped", FirstAllocation(judge.UntilStopped, "", false), nil, "failed>failed alloc-lost"},
	{"node-down", "healthy", FirstAllocation(judge.UntilHealthy, "", false), nil, "failed>failed state-unreachable"},
}

var historyCases = []recordedCase{
	{"reschedule-blocked", "job", JobUntil("web", judge.UntilHealthy), nil, "waiting>unplaced placement-blocked"},
	{"reschedule-blocked", "followed", FirstAllocation(judge.UntilRunning, "", true), nil, "waiting>unplaced placement-blocked"},
	{"reconnected-blocked", "followed", FirstAllocation(judge.UntilRunning, "", true), nil, "waiting>unplaced placement-blocked"},
	{"poststop-failed", "stopped", FirstAllocation(judge.UntilStopped, "", false), nil, "done>done !task-failed"},
	{"task-mixes", "a leading sidecar", JobUntil("leading-sidecar", judge.UntilComplete), nil, "done>done"},
	{"task-mixes", "a leader", JobUntil("leader", judge.UntilComplete), nil, "done>done"},
	{"task-mixes", "a poststart task", JobUntil("poststart", judge.UntilComplete), nil, "done>done"},
	{"task-mixes", "a follower", CompletionOf("leader", "follower"), nil, "done>done"},
	{"task-mixes", "killed under a leading sidecar", CompletionOf("leading-sidecar-killed", ""), nil, "failed>failed alloc-stopped"},
	{"task-mixes", "killed with its leader", CompletionOf("leader-killed", ""), nil, "failed>failed alloc-stopped"},
	{"task-mixes", "a follower killed with its leader",
		CompletionOf("leader-killed", "follower"), nil, "failed>failed alloc-stopped"},
	{"task-mixes", "a killed poststart task", CompletionOf("poststart-killed", ""), nil, "failed>failed alloc-stopped"},
	{"task-mixes", "timed out", CompletionOf("poststart", ""), func(r *Recording) {
		r.Job("poststart").Allocations[0].ClientDescription = "allocation exceeded max_run_duration"
	}, "failed>failed alloc-stopped"},
}

const byDrain = "node-drain"

// withFollowUp gives an evaluation a NextEval that completed without failures.
func withFollowUp(r *Recording, eval *model.Evaluation) {
	detail := r.Job(eval.JobID).Detail
	eval.NextEval = "next"
	detail.Evaluations = append(detail.Evaluations, &model.Evaluation{ID: "next", JobID: eval.JobID, Status: model.EvalComplete})
}

var evaluationCases = []recordedCase{
	{"starting", "placed", EvaluationBy(byDrain, judge.UntilPlaced, 0), nil, "done>done"},
	{"starting", "running", EvaluationBy(byDrain, judge.UntilRunning, 0), nil, "waiting>waiting alloc-pending"},
	{"starting", "pending", EvaluationBy(byDrain, judge.UntilPlaced, 0), func(r *Recording) {
		r.Evaluation(byDrain).Status = model.EvalPending
	}, "waiting>waiting eval-pending"},
	{"starting", "failed alone", EvaluationBy(byDrain, judge.UntilPlaced, 0), func(r *Recording) {
		eval := r.Evaluation(byDrain)
		eval.Status = model.EvalFailed
		r.Job("web").Detail.Evaluations = []*model.Evaluation{eval}
	}, "waiting>failed eval-failed"},
	{"starting", "failed with a follow-up", EvaluationBy(byDrain, judge.UntilPlaced, 0), func(r *Recording) {
		r.Evaluation(byDrain).Status = model.EvalFailed
		withFollowUp(r, r.Evaluation(byDrain))
	}, "done>done"},
	{"starting", "a disconnect's timeout is no follow-up", EvaluationBy(byDrain, judge.UntilPlaced, 0), func(r *Recording) {
		withFollowUp(r, r.Evaluation(byDrain))
		next := r.Job("web").Detail.Evaluation("next")
		next.Status = model.EvalPending
		next.TriggeredBy = model.TriggerDisconnectTimeout
	}, "done>done"},
	{"starting", "a follow-up that is gone", EvaluationBy(byDrain, judge.UntilPlaced, 0), func(r *Recording) {
		r.Evaluation(byDrain).NextEval = "gone"
	}, "waiting>failed eval-gone"},
	{"rescheduled", "healthy", EvaluationBy(byDrain, judge.UntilHealthy, 0), nil, "done>done"},
	{"blocked", "at once", EvaluationBy(byDrain, judge.UntilPlaced, 0), nil, "waiting>unplaced placement-blocked"},
	{"blocked", "a follow-up hides no failure", EvaluationBy(byDrain, judge.UntilPlaced, 0), func(r *Recording) {
		withFollowUp(r, r.Evaluation(byDrain))
	}, "waiting>unplaced placement-blocked"},
	{"blocked", "with grace", EvaluationBy(byDrain, judge.UntilPlaced, time.Minute), nil, "waiting>unplaced placement-blocked"},
	{"dropped", "with grace", EvaluationBy(byDrain, judge.UntilPlaced, time.Minute), nil, "waiting>unplaced placement-blocked"},
	{"unlinked-starting", "with grace", EvaluationBy(byDrain, judge.UntilPlaced, time.Minute), nil, "done>done"},
	{"unlinked-starting", "running", EvaluationBy(byDrain, judge.UntilRunning, time.Minute), nil, "waiting>waiting alloc-pending"},
	{"eval-superseded", "placed", EvaluationBy("queued-allocs", judge.UntilPlaced, 0), nil, "waiting>unplaced placement-blocked"},
	{"system-constrained", "running", EvaluationBy(model.TriggerRegister, judge.UntilRunning, 0), nil, "done>done"},
	{"system-nowhere", "placed",
		EvaluationBy(model.TriggerRegister, judge.UntilPlaced, 0), nil, "waiting>unplaced placement-blocked"},
}

// eachRecordedCase runs a test on every case and version. load gives a fresh
// copy of the evidence, and the function that judges it.
func eachRecordedCase(t *testing.T, test func(t *testing.T, want string, load func() (*Recording, func() verdict.Verdict))) {
	for kind, cases := range map[string][]recordedCase{
		"drain": drainCases, "allocation": allocationCases, "evaluation": evaluationCases, "history": historyCases,
	} {
		for _, c := range cases {
			for _, version := range RecordedVersions {
				t.Run(fmt.Sprintf("%s/%s/%s/%s", kind, c.recording, c.name, version), func(t *testing.T) {
					test(t, c.want, func() (*Recording, func() verdict.Verdict) {
						r := LoadRecording(t, version, c.recording)
						if c.edit != nil {
							c.edit(r)
						}
						return r, c.ask(r)
					})
				})
			}
		}
	}
}

func TestRecordedVerdicts(t *testing.T) {
	eachRecordedCase(t, func(t *testing.T, want string, load func() (*Recording, func() verdict.Verdict)) {
		if _, judge := load(); Summary(judge()) != want {
			t.Errorf("got %q, want %q\n%v", Summary(judge()), want, judge().Reasons())
		}
	})
}

func shuffle[T any](random *rand.Rand, items []T) {
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
}

func TestOrderDoesNotMatter(t *testing.T) {
	eachRecordedCase(t, func(t *testing.T, _ string, load func() (*Recording, func() verdict.Verdict)) {
		r, judge := load()
		want := judge()
		for seed := range uint64(20) {
			random := rand.New(rand.NewPCG(seed, 0))
			for _, key := range slices.SortedFunc(maps.Keys(r.Jobs), model.JobKey.Compare) {
				shuffle(random, r.Jobs[key].Allocations)
				shuffle(random, r.Jobs[key].Detail.Evaluations)
				shuffle(random, r.Jobs[key].Detail.Deployments)
			}
			if got := judge(); !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d: got\n%+v\nwant\n%+v", seed, got, want)
			}
		}
	})
}

// forget removes some of the evidence. It leaves what says something by being
// absent: a nil job was purged, and an allocation that is not owed was never on
// the node. A question has picked its owed allocations by now.
func forget(random *rand.Rand, r *Recording) {
	chance := func() bool { return random.IntN(4) == 0 }
	for _, id := range slices.Sorted(maps.Keys(r.Nodes)) {
		if chance() {
			delete(r.Nodes, id)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(r.Jobs), model.JobKey.Compare) {
		job := r.Jobs[key]
		job.Allocations = judge.Filter(job.Allocations, func(*model.Allocation) bool { return !chance() })
		job.Detail.Evaluations = judge.Filter(job.Detail.Evaluations, func(*model.Evaluation) bool { return !chance() })
		job.Detail.Deployments = judge.Filter(job.Detail.Deployments, func(*model.Deployment) bool { return !chance() })
		for _, remove := range []func(){
			func() { job.Specs = nil }, func() { job.DeploymentOf = nil }, func() { job.Detail = nil }, func() { delete(r.Jobs, key) },
		} {
			if chance() {
				remove()
			}
		}
	}
}

func TestLessEvidenceNeverGivesDone(t *testing.T) {
	eachRecordedCase(t, func(t *testing.T, _ string, load func() (*Recording, func() verdict.Verdict)) {
		if _, judge := load(); AfterGrace(judge()).State(false) == verdict.Done {
			return
		}
		for seed := range uint64(40) {
			r, judge := load()
			forget(rand.New(rand.NewPCG(seed, 0)), r)
			if v := AfterGrace(judge()); v.State(false) == verdict.Done {
				t.Fatalf("seed %d: done, with %+v", seed, v.Parts)
			}
		}
	})
}
