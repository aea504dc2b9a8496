package judge

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// recordedCase is a question about a recording, which edit may alter first.
type recordedCase struct {
	recording, name string
	ask             question
	edit            func(*recording)
	// want is a summary.
	want string
}

func setTask(a *model.Allocation, task string, status model.TaskStatus) {
	state := a.TaskStates[task]
	state.State = status
	a.TaskStates[task] = state
}

var drainCases = []recordedCase{
	{"starting", "healthy", drainUntil(UntilHealthy), nil, "waiting>waiting alloc-pending"},
	{"starting", "running", drainUntil(UntilRunning), nil, "waiting>waiting alloc-pending"},
	{"starting", "stopped", drainUntil(UntilStopped), nil, "done>done"},
	{"starting", "stuck-after", drainOfN1(DrainGoal{Goal: Goal{Until: UntilHealthy, StuckAfter: time.Minute}}), nil, "waiting>failed alloc-stuck"},
	{"running", "healthy", drainUntil(UntilHealthy), nil, "waiting>waiting health-pending"},
	{"running", "running", drainUntil(UntilRunning), nil, "done>done"},
	{"forced-stopping", "stopped", drainUntil(UntilStopped), nil, "waiting>waiting alloc-stopping"},
	{"blocked", "healthy", drainUntil(UntilHealthy), nil, "waiting>unplaced placement-blocked"},
	{"blocked", "stopped", drainUntil(UntilStopped), nil, "done>done"},
	{"blocked", "scaled to zero", drainUntil(UntilHealthy), func(r *recording) { r.job("web").Detail.Job.TaskGroups[0].Count = 0 }, "done>done"},
	{"blocked", "purged", drainUntil(UntilHealthy), func(r *recording) { r.job("web").Detail.Job = nil }, "done>done"},
	{"three-blocked", "healthy", drainUntil(UntilHealthy), nil, "waiting>unplaced alloc-running drain-active placement-blocked"},
	{"dropped", "healthy", drainUntil(UntilHealthy), nil, "waiting>unplaced placement-dropped"},
	{"unlinked-starting", "healthy", drainUntil(UntilHealthy), nil, "waiting>waiting alloc-pending"},
	{"unlinked-healthy", "healthy", drainUntil(UntilHealthy), nil, "done>done"},
	{"beyond-help", "healthy", drainUntil(UntilHealthy), nil, "waiting>failed alloc-failed alloc-unhealthy reschedule-limit"},
	{"deadline", "healthy", drainUntil(UntilHealthy), nil, "done>done !batch-killed"},
	{"manual-health", "healthy", drainUntil(UntilHealthy), nil, "done>done !manual-health"},
	{"job-stopped", "healthy", drainUntil(UntilHealthy), nil, "done>done"},
	{"node-down", "stopped", drainUntil(UntilStopped), nil, "failed>failed alloc-lost node-down"},
	{"system-ignored", "ignored", drainOfN1(DrainGoal{Goal: standardGoal(UntilHealthy), IgnoreSystem: true}), nil, "done>done"},
	{"system-ignored", "wanted", drainUntil(UntilHealthy), nil, "waiting>waiting !drain-needed alloc-running drain-needed"},
	{"stuck", "healthy", drainUntil(UntilHealthy), nil, "waiting>waiting !drain-stuck alloc-running drain-stuck"},

	{"cordoned-failure", "healthy", drainUntil(UntilHealthy), nil, "waiting>waiting !task-failed disk-copying reschedule-pending"},
	{"cordoned-failure", "stopped", drainUntil(UntilStopped), nil, "waiting>waiting !task-failed disk-copying"},
	{"reschedule-blocked", "healthy", drainUntil(UntilHealthy), nil, "waiting>unplaced !task-failed placement-blocked"},
	{"reconnected-blocked", "healthy", drainUntil(UntilHealthy), nil, "waiting>unplaced placement-blocked"},
	{"only-canary", "healthy", drainUntil(UntilHealthy), nil, "waiting>waiting alloc-pending"},
	{"poststop-failed", "healthy", drainUntil(UntilHealthy), nil, "done>done !task-failed"},
	{"blocked", "pinned", drainOfN1(DrainGoal{Goal: standardGoal(UntilHealthy), Pinned: func(model.JobKey) bool { return true }}), nil, "done>done !downtime"},

	// One change at a time to a drain that is done.
	{"rescheduled", "as it is", drainUntil(UntilHealthy), nil, "done>done"},
	{"rescheduled", "eligible again", drainUntil(UntilHealthy), func(r *recording) { r.node("n1").SchedulingEligibility = model.Eligible }, "failed>failed drain-canceled"},
	{"rescheduled", "cancelled", drainUntil(UntilHealthy), func(r *recording) { r.node("n1").LastDrain.Status = model.DrainCanceled }, "failed>failed drain-canceled"},
	{"rescheduled", "switched off since", drainUntil(UntilHealthy), func(r *recording) { r.node("n1").Status = model.NodeDown }, "done>done"},
	{"rescheduled", "a task lives on", drainUntil(UntilHealthy), func(r *recording) { setTask(r.first(), "main", model.TaskRunning) }, "waiting>waiting alloc-stopping"},
	{"rescheduled", "old one unknown", drainUntil(UntilHealthy), func(r *recording) { r.first().ClientStatus = model.ClientUnknown }, "waiting>waiting alloc-stopping"},
	{"rescheduled", "new one restarts", drainUntil(UntilHealthy), func(r *recording) { setTask(r.last(), "main", model.TaskPending) }, "waiting>waiting alloc-pending"},
	{"rescheduled", "a status from the future", drainUntil(UntilHealthy), func(r *recording) { r.last().ClientStatus = "paused" }, "waiting>waiting alloc-unknown"},
	{"rescheduled", "new one unhealthy", drainUntil(UntilHealthy), func(r *recording) { *r.last().DeploymentStatus.Healthy = false }, "waiting>failed alloc-unhealthy"},
	{"rescheduled", "new node drains", drainUntil(UntilHealthy), func(r *recording) { r.node("n2").Drain = true }, "waiting>waiting alloc-pending"},
	{"rescheduled", "new node down", drainUntil(UntilHealthy), func(r *recording) { r.node("n2").Status = model.NodeDown }, "waiting>waiting alloc-pending"},
}

var allocationCases = []recordedCase{
	{"prestart", "running", firstAllocation(UntilRunning, "", false), nil, "waiting>waiting alloc-pending"},
	{"prestart", "its prestart task", firstAllocation(UntilRunning, "init", false), nil, "done>done"},
	{"prestart", "its main task", firstAllocation(UntilRunning, "main", false), nil, "waiting>waiting alloc-pending"},
	{"prestart", "collected", firstAllocation(UntilRunning, "", false), func(r *recording) { r.job("web").Allocations = nil }, "failed>failed alloc-gone"},
	{"poststop", "stopped", firstAllocation(UntilStopped, "", false), nil, "waiting>waiting alloc-stopping"},
	{"poststop", "its main task", firstAllocation(UntilStopped, "main", false), nil, "done>done"},
	{"poststop", "its last task", firstAllocation(UntilComplete, "after", false), func(r *recording) { setTask(r.first(), "after", model.TaskRunning) }, "waiting>waiting alloc-running"},
	{"poststop", "complete", firstAllocation(UntilComplete, "", false), nil, "failed>failed alloc-stopped"},
	{"rescheduled", "unfollowed", firstAllocation(UntilHealthy, "", false), nil, "failed>failed alloc-stopped"},
	{"rescheduled", "followed", firstAllocation(UntilHealthy, "", true), nil, "done>done"},
	{"running", "followed", firstAllocation(UntilHealthy, "", true), nil, "waiting>waiting health-pending"},
	{"blocked", "followed", firstAllocation(UntilRunning, "", true), nil, "waiting>unplaced placement-blocked"},
	{"unlinked-healthy", "followed", firstAllocation(UntilHealthy, "", true), nil, "done>done"},
	{"manual-health", "followed", firstAllocation(UntilHealthy, "", true), nil, "waiting>waiting manual-health"},
	{"node-down", "stopped", firstAllocation(UntilStopped, "", false), nil, "failed>failed alloc-lost"},
	{"node-down", "healthy", firstAllocation(UntilHealthy, "", false), nil, "failed>failed state-unreachable"},
}

var historyCases = []recordedCase{
	{"reschedule-blocked", "job", jobUntil("web", UntilHealthy), nil, "waiting>unplaced placement-blocked"},
	{"reschedule-blocked", "followed", firstAllocation(UntilRunning, "", true), nil, "waiting>unplaced placement-blocked"},
	{"reconnected-blocked", "followed", firstAllocation(UntilRunning, "", true), nil, "waiting>unplaced placement-blocked"},
	{"poststop-failed", "stopped", firstAllocation(UntilStopped, "", false), nil, "done>done !task-failed"},
	{"task-mixes", "a leading sidecar", jobUntil("leading-sidecar", UntilComplete), nil, "done>done"},
	{"task-mixes", "a leader", jobUntil("leader", UntilComplete), nil, "done>done"},
	{"task-mixes", "a poststart task", jobUntil("poststart", UntilComplete), nil, "done>done"},
	{"task-mixes", "a follower", completionOf("leader", "follower"), nil, "done>done"},
	{"task-mixes", "killed under a leading sidecar", completionOf("leading-sidecar-killed", ""), nil, "failed>failed alloc-stopped"},
	{"task-mixes", "killed with its leader", completionOf("leader-killed", ""), nil, "failed>failed alloc-stopped"},
	{"task-mixes", "a follower killed with its leader", completionOf("leader-killed", "follower"), nil, "failed>failed alloc-stopped"},
	{"task-mixes", "a killed poststart task", completionOf("poststart-killed", ""), nil, "failed>failed alloc-stopped"},
	{"task-mixes", "timed out", completionOf("poststart", ""), func(r *recording) {
		r.job("poststart").Allocations[0].ClientDescription = "allocation exceeded max_run_duration"
	}, "failed>failed alloc-stopped"},
}

const byDrain = "node-drain"

// withFollowUp gives an evaluation a NextEval that completed without failures.
func withFollowUp(r *recording, eval *model.Evaluation) {
	detail := r.job(eval.JobID).Detail
	eval.NextEval = "next"
	detail.Evaluations = append(detail.Evaluations, &model.Evaluation{ID: "next", JobID: eval.JobID, Status: model.EvalComplete})
}

var evaluationCases = []recordedCase{
	{"starting", "placed", evaluationBy(byDrain, UntilPlaced, 0), nil, "done>done"},
	{"starting", "running", evaluationBy(byDrain, UntilRunning, 0), nil, "waiting>waiting alloc-pending"},
	{"starting", "pending", evaluationBy(byDrain, UntilPlaced, 0), func(r *recording) { r.evaluation(byDrain).Status = model.EvalPending }, "waiting>waiting eval-pending"},
	{"starting", "failed alone", evaluationBy(byDrain, UntilPlaced, 0), func(r *recording) {
		eval := r.evaluation(byDrain)
		eval.Status = model.EvalFailed
		r.job("web").Detail.Evaluations = []*model.Evaluation{eval}
	}, "waiting>failed eval-failed"},
	{"starting", "failed with a follow-up", evaluationBy(byDrain, UntilPlaced, 0), func(r *recording) {
		r.evaluation(byDrain).Status = model.EvalFailed
		withFollowUp(r, r.evaluation(byDrain))
	}, "done>done"},
	{"starting", "a disconnect's timeout is no follow-up", evaluationBy(byDrain, UntilPlaced, 0), func(r *recording) {
		withFollowUp(r, r.evaluation(byDrain))
		next := r.job("web").Detail.evaluation("next")
		next.Status = model.EvalPending
		next.TriggeredBy = model.TriggerDisconnectTimeout
	}, "done>done"},
	{"starting", "a follow-up that is gone", evaluationBy(byDrain, UntilPlaced, 0), func(r *recording) { r.evaluation(byDrain).NextEval = "gone" }, "waiting>failed eval-gone"},
	{"rescheduled", "healthy", evaluationBy(byDrain, UntilHealthy, 0), nil, "done>done"},
	{"blocked", "at once", evaluationBy(byDrain, UntilPlaced, 0), nil, "waiting>unplaced placement-blocked"},
	{"blocked", "a follow-up hides no failure", evaluationBy(byDrain, UntilPlaced, 0), func(r *recording) { withFollowUp(r, r.evaluation(byDrain)) }, "waiting>unplaced placement-blocked"},
	{"blocked", "with grace", evaluationBy(byDrain, UntilPlaced, time.Minute), nil, "waiting>unplaced placement-blocked"},
	{"dropped", "with grace", evaluationBy(byDrain, UntilPlaced, time.Minute), nil, "waiting>unplaced placement-blocked"},
	{"unlinked-starting", "with grace", evaluationBy(byDrain, UntilPlaced, time.Minute), nil, "done>done"},
	{"unlinked-starting", "running", evaluationBy(byDrain, UntilRunning, time.Minute), nil, "waiting>waiting alloc-pending"},
	{"eval-superseded", "placed", evaluationBy("queued-allocs", UntilPlaced, 0), nil, "waiting>unplaced placement-blocked"},
	{"system-constrained", "running", evaluationBy(model.TriggerRegister, UntilRunning, 0), nil, "done>done"},
	{"system-nowhere", "placed", evaluationBy(model.TriggerRegister, UntilPlaced, 0), nil, "waiting>unplaced placement-blocked"},
}

// eachRecordedCase runs a test on every case and version. load gives a fresh
// copy of the evidence, and the function that judges it.
func eachRecordedCase(t *testing.T, test func(t *testing.T, want string, load func() (*recording, func() verdict.Verdict))) {
	for kind, cases := range map[string][]recordedCase{"drain": drainCases, "allocation": allocationCases, "evaluation": evaluationCases, "history": historyCases} {
		for _, c := range cases {
			for _, version := range recordedVersions {
				t.Run(fmt.Sprintf("%s/%s/%s/%s", kind, c.recording, c.name, version), func(t *testing.T) {
					test(t, c.want, func() (*recording, func() verdict.Verdict) {
						r := loadRecording(t, version, c.recording)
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
	eachRecordedCase(t, func(t *testing.T, want string, load func() (*recording, func() verdict.Verdict)) {
		if _, judge := load(); summary(judge()) != want {
			t.Errorf("got %q, want %q\n%v", summary(judge()), want, judge().Reasons())
		}
	})
}

func shuffle[T any](random *rand.Rand, items []T) {
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
}

func TestOrderDoesNotMatter(t *testing.T) {
	eachRecordedCase(t, func(t *testing.T, _ string, load func() (*recording, func() verdict.Verdict)) {
		r, judge := load()
		want := judge()
		for seed := range uint64(20) {
			random := rand.New(rand.NewPCG(seed, 0))
			for _, key := range slices.SortedFunc(maps.Keys(r.jobs), model.JobKey.Compare) {
				shuffle(random, r.jobs[key].Allocations)
				shuffle(random, r.jobs[key].Detail.Evaluations)
				shuffle(random, r.jobs[key].Detail.Deployments)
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
func forget(random *rand.Rand, r *recording) {
	chance := func() bool { return random.IntN(4) == 0 }
	for _, id := range slices.Sorted(maps.Keys(r.nodes)) {
		if chance() {
			delete(r.nodes, id)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(r.jobs), model.JobKey.Compare) {
		job := r.jobs[key]
		job.Allocations = filter(job.Allocations, func(*model.Allocation) bool { return !chance() })
		job.Detail.Evaluations = filter(job.Detail.Evaluations, func(*model.Evaluation) bool { return !chance() })
		job.Detail.Deployments = filter(job.Detail.Deployments, func(*model.Deployment) bool { return !chance() })
		for _, remove := range []func(){
			func() { job.Specs = nil }, func() { job.DeploymentOf = nil }, func() { job.Detail = nil }, func() { delete(r.jobs, key) },
		} {
			if chance() {
				remove()
			}
		}
	}
}

func TestLessEvidenceNeverGivesDone(t *testing.T) {
	eachRecordedCase(t, func(t *testing.T, _ string, load func() (*recording, func() verdict.Verdict)) {
		if _, judge := load(); afterGrace(judge()).State(false) == verdict.Done {
			return
		}
		for seed := range uint64(40) {
			r, judge := load()
			forget(rand.New(rand.NewPCG(seed, 0)), r)
			if v := afterGrace(judge()); v.State(false) == verdict.Done {
				t.Fatalf("seed %d: done, with %+v", seed, v.Parts)
			}
		}
	})
}
