package judge

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// history plays out one job's life, a second a step, leaving the fields as Nomad does.
type history struct {
	state *JobState
	spec  *model.Job
	group *model.TaskGroup
	nodes map[string]*model.Node
	now   time.Time
	index uint64
}

func newHistory(jobType model.JobType, count int) *history {
	group := &model.TaskGroup{
		Name: "g", Count: count, Tasks: []*model.Task{{Name: "main"}},
		Update: model.UpdateStrategy{MaxParallel: 1}, Migrate: model.MigrateStrategy{MaxParallel: 1},
		ReschedulePolicy: model.ReschedulePolicy{Unlimited: true},
	}
	spec := &model.Job{ID: "j", Namespace: model.DefaultNamespace, Type: jobType, TaskGroups: []*model.TaskGroup{group}}
	h := &history{
		spec: spec, group: group, nodes: map[string]*model.Node{}, now: time.Unix(1e9, 0),
		state: &JobState{Key: spec.Key(), Specs: map[uint64]*model.Job{0: spec}, DeploymentOf: map[Revision]string{}, Detail: &JobDetail{Job: spec}},
	}
	for _, name := range []string{"n1", "n2", "n3"} {
		h.nodes[name] = &model.Node{ID: name, Name: name, Status: model.NodeReady, SchedulingEligibility: model.Eligible}
	}
	return h
}

func (h *history) touch(a *model.Allocation) {
	h.index++
	h.now = h.now.Add(time.Second)
	a.ModifyIndex = h.index
	a.ModifyTime = h.now.UnixNano()
}

// event adds an event to the main task, and sets its state.
func (h *history) event(a *model.Allocation, status model.TaskStatus, event model.TaskEvent) {
	h.touch(a)
	task := a.TaskStates["main"]
	task.State = status
	event.Time = h.now.UnixNano()
	task.Events = append(task.Events, event)
	if event.Type == model.EventStarted {
		task.StartedAt = h.now
	}
	if status == model.TaskDead {
		task.FinishedAt = h.now
	}
	a.TaskStates["main"] = task
}

// place makes a pending allocation with no link.
func (h *history) place(id string, index int, node string) *model.Allocation {
	a := &model.Allocation{
		ID: id, Name: fmt.Sprintf("j.g[%d]", index), Namespace: h.spec.Namespace, JobID: h.spec.ID, JobType: h.spec.Type, TaskGroup: "g",
		NodeID: node, NodeName: node, DesiredStatus: model.DesiredRun, ClientStatus: model.ClientPending, TaskStates: map[string]model.TaskState{},
	}
	h.touch(a)
	a.CreateIndex = a.ModifyIndex
	a.CreateTime = a.ModifyTime
	h.state.Allocations = append(h.state.Allocations, a)
	h.state.DeploymentOf[RevisionOf(a)] = ""
	return a
}

// start makes an allocation run, and a service healthy.
func (h *history) start(a *model.Allocation) *model.Allocation {
	h.event(a, model.TaskRunning, model.TaskEvent{Type: model.EventStarted})
	a.ClientStatus = model.ClientRunning
	if a.JobType == model.Service {
		a.DeploymentStatus.Healthy = new(true)
	}
	return a
}

func (h *history) run(id string, index int, node string) *model.Allocation {
	return h.start(h.place(id, index, node))
}

// stop is the scheduler's order, and the client's obedience.
func (h *history) stop(a *model.Allocation, description string) {
	h.touch(a)
	a.DesiredStatus = model.DesiredStop
	a.DesiredDescription = description
	if !a.Ended() {
		h.event(a, model.TaskRunning, model.TaskEvent{Type: model.EventKilling})
		h.event(a, model.TaskDead, model.TaskEvent{Type: model.EventTerminated})
		a.ClientStatus = model.ClientComplete
	}
}

// evict is a migration that finds no room at once.
func (h *history) evict(a *model.Allocation) {
	a.DesiredTransition.Migrate = true
	h.stop(a, "alloc is being migrated")
}

func (h *history) link(old *model.Allocation, id, node string) *model.Allocation {
	next := h.place(id, 0, node)
	next.Name = old.Name
	old.NextAllocation = id
	return next
}

func (h *history) migrate(old *model.Allocation, id, node string) *model.Allocation {
	h.evict(old)
	return h.link(old, id, node)
}

func (h *history) fail(a *model.Allocation) *model.Allocation {
	h.event(a, model.TaskDead, model.TaskEvent{Type: model.EventDriverFailure, DisplayMessage: "pull of " + a.ID + " failed"})
	task := a.TaskStates["main"]
	task.Failed = true
	a.TaskStates["main"] = task
	a.ClientStatus = model.ClientFailed
	return a
}

const rescheduledAway = "alloc was rescheduled because it failed"

// standIn is a reschedule that leaves the old allocation as it is.
func (h *history) standIn(old *model.Allocation, id, node string) *model.Allocation {
	next := h.link(old, id, node)
	attempt := model.RescheduleEvent{RescheduleTime: h.now.UnixNano(), PrevAllocID: old.ID}
	next.RescheduleTracker.Events = append(slices.Clone(old.RescheduleTracker.Events), attempt)
	return next
}

func (h *history) reschedule(old *model.Allocation, id, node string) *model.Allocation {
	h.stop(old, rescheduledAway)
	return h.standIn(old, id, node)
}

// reconnect brings an original back, and dismisses its last stand-in.
func (h *history) reconnect(original, standIn *model.Allocation) {
	h.event(original, model.TaskRunning, model.TaskEvent{Type: model.EventReconnected})
	h.stop(standIn, "alloc not needed due to disconnected client reconnect")
}

func (h *history) collect(allocations ...*model.Allocation) {
	h.state.Allocations = filter(h.state.Allocations, func(a *model.Allocation) bool { return !slices.Contains(allocations, a) })
}

func (h *history) evaluation(eval model.Evaluation) {
	h.index++
	eval.ID = fmt.Sprint("eval-", h.index)
	eval.ModifyIndex = h.index
	h.state.Detail.Evaluations = append(h.state.Detail.Evaluations, &eval)
}

func (h *history) block(trigger model.Trigger) {
	h.evaluation(model.Evaluation{Status: model.EvalBlocked, TriggeredBy: trigger, FailedTGAllocs: map[string]*model.Metric{"g": {NodesExhausted: 1}}})
}

func (h *history) delay(trigger model.Trigger) {
	h.evaluation(model.Evaluation{Status: model.EvalPending, TriggeredBy: trigger, WaitUntil: h.now.Add(time.Hour)})
}

func (h *history) wait(d time.Duration) { h.now = h.now.Add(d) }

func (h *history) cordon(node string) {
	h.wait(time.Second)
	h.nodes[node].SchedulingEligibility = model.Ineligible
	h.nodes[node].Events = append(h.nodes[node].Events, model.NodeEvent{Message: eventIneligible, Timestamp: h.now})
}

// drain starts a drain, which Nomad ends once the node has nothing that runs.
func (h *history) drain(node string) {
	h.wait(time.Second)
	h.nodes[node].SchedulingEligibility = model.Ineligible
	h.nodes[node].LastDrain = &model.LastDrain{StartedAt: h.now}
	h.nodes[node].Events = append(h.nodes[node].Events, model.NodeEvent{Message: eventDrainSet, Timestamp: h.now})
}

func (h *history) recording() *recording {
	for _, node := range h.nodes {
		runs := slices.ContainsFunc(h.state.Allocations, func(a *model.Allocation) bool { return a.NodeID == node.ID && a.Live() })
		if node.LastDrain != nil && runs {
			node.DrainStrategy = &model.DrainStrategy{Deadline: time.Hour, ForceDeadline: node.LastDrain.StartedAt.Add(time.Hour)}
		}
	}
	return &recording{nodes: h.nodes, jobs: Jobs{h.state.Key: h.state}, allocations: slices.Clone(h.state.Allocations)}
}

// story is a history, a question about its end, and the summary of the answer.
type story struct {
	name    string
	jobType model.JobType
	count   int
	play    func(*history)
	ask     question
	want    string
	// says is a part of what the answer tells, if that matters.
	says string
}

func (s story) judge() verdict.Verdict {
	h := newHistory(s.jobType, s.count)
	s.play(h)
	return s.ask(h.recording())()
}

func tellStories(t *testing.T, stories []story) {
	t.Helper()
	for _, s := range stories {
		t.Run(s.name, func(t *testing.T) {
			v := s.judge()
			if summary(v) != s.want || !tells(afterGrace(v), s.says) {
				t.Errorf("got %q, want %q and the words %q\n%+v\n%+v", summary(v), s.want, s.says, v.Parts, v.Warnings)
			}
		})
	}
}
