// Package judgetest builds the evidence that the tests of the rules ask about.
package judgetest

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// History plays out one job's life, a second a step, leaving the fields as Nomad does.
type History struct {
	State *judge.JobState
	Spec  *model.Job
	Group *model.TaskGroup
	Nodes map[string]*model.Node
	now   time.Time
	index uint64
}

func NewHistory(jobType model.JobType, count int) *History {
	group := &model.TaskGroup{
		Name: "g", Count: count, Tasks: []*model.Task{{Name: "main"}},
		Update: model.UpdateStrategy{MaxParallel: 1}, Migrate: model.MigrateStrategy{MaxParallel: 1},
		ReschedulePolicy: model.ReschedulePolicy{Unlimited: true},
	}
	spec := &model.Job{ID: "j", Namespace: model.DefaultNamespace, Type: jobType, TaskGroups: []*model.TaskGroup{group}}
	h := &History{
		Spec: spec, Group: group, Nodes: map[string]*model.Node{}, now: time.Unix(1e9, 0),
		State: &judge.JobState{
			Key: spec.Key(), Specs: map[uint64]*model.Job{0: spec},
			DeploymentOf: map[judge.Revision]string{}, Detail: &judge.JobDetail{Job: spec},
		},
	}
	for _, name := range []string{"n1", "n2", "n3"} {
		h.Nodes[name] = &model.Node{ID: name, Name: name, Status: model.NodeReady, SchedulingEligibility: model.Eligible}
	}
	return h
}

func (h *History) Touch(a *model.Allocation) {
	h.index++
	h.now = h.now.Add(time.Second)
	a.ModifyIndex = h.index
	a.ModifyTime = h.now.UnixNano()
}

// Event adds an event to the main task, and sets its state.
func (h *History) Event(a *model.Allocation, status model.TaskStatus, event model.TaskEvent) {
	h.Touch(a)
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

// Place makes a pending allocation with no link.
func (h *History) Place(id string, index int, node string) *model.Allocation {
	a := &model.Allocation{
		ID: id, Name: fmt.Sprintf("j.g[%d]", index),
		Namespace: h.Spec.Namespace, JobID: h.Spec.ID, JobType: h.Spec.Type, TaskGroup: "g",
		NodeID: node, NodeName: node, DesiredStatus: model.DesiredRun,
		ClientStatus: model.ClientPending, TaskStates: map[string]model.TaskState{},
	}
	h.Touch(a)
	a.CreateIndex = a.ModifyIndex
	a.CreateTime = a.ModifyTime
	h.State.Allocations = append(h.State.Allocations, a)
	h.State.DeploymentOf[judge.RevisionOf(a)] = ""
	return a
}

// Start makes an allocation run, and a service healthy.
func (h *History) Start(a *model.Allocation) *model.Allocation {
	h.Event(a, model.TaskRunning, model.TaskEvent{Type: model.EventStarted})
	a.ClientStatus = model.ClientRunning
	if a.JobType == model.Service {
		a.DeploymentStatus.Healthy = new(true)
	}
	return a
}

func (h *History) Run(id string, index int, node string) *model.Allocation {
	return h.Start(h.Place(id, index, node))
}

// Stop is the scheduler's order, and the client's obedience.
func (h *History) Stop(a *model.Allocation, description string) {
	h.Touch(a)
	a.DesiredStatus = model.DesiredStop
	a.DesiredDescription = description
	if !a.Ended() {
		h.Event(a, model.TaskRunning, model.TaskEvent{Type: model.EventKilling})
		h.Event(a, model.TaskDead, model.TaskEvent{Type: model.EventTerminated})
		a.ClientStatus = model.ClientComplete
	}
}

// Evict is a migration that finds no room at once.
func (h *History) Evict(a *model.Allocation) {
	a.DesiredTransition.Migrate = true
	h.Stop(a, "alloc is being migrated")
}

func (h *History) Link(old *model.Allocation, id, node string) *model.Allocation {
	next := h.Place(id, 0, node)
	next.Name = old.Name
	old.NextAllocation = id
	return next
}

func (h *History) Migrate(old *model.Allocation, id, node string) *model.Allocation {
	h.Evict(old)
	return h.Link(old, id, node)
}

func (h *History) Fail(a *model.Allocation) *model.Allocation {
	h.Event(a, model.TaskDead, model.TaskEvent{Type: model.EventDriverFailure, DisplayMessage: "pull of " + a.ID + " failed"})
	task := a.TaskStates["main"]
	task.Failed = true
	a.TaskStates["main"] = task
	a.ClientStatus = model.ClientFailed
	return a
}

const RescheduledAway = "alloc was rescheduled because it failed"

// StandIn is a reschedule that leaves the old allocation as it is.
func (h *History) StandIn(old *model.Allocation, id, node string) *model.Allocation {
	next := h.Link(old, id, node)
	attempt := model.RescheduleEvent{RescheduleTime: h.now.UnixNano(), PrevAllocID: old.ID}
	next.RescheduleTracker.Events = append(slices.Clone(old.RescheduleTracker.Events), attempt)
	return next
}

func (h *History) Reschedule(old *model.Allocation, id, node string) *model.Allocation {
	h.Stop(old, RescheduledAway)
	return h.StandIn(old, id, node)
}

// Reconnect brings an original back, and dismisses its last stand-in.
func (h *History) Reconnect(original, standIn *model.Allocation) {
	h.Event(original, model.TaskRunning, model.TaskEvent{Type: model.EventReconnected})
	h.Stop(standIn, "alloc not needed due to disconnected client reconnect")
}

func (h *History) Collect(allocations ...*model.Allocation) {
	h.State.Allocations = judge.Filter(h.State.Allocations, func(a *model.Allocation) bool {
		return !slices.Contains(allocations, a)
	})
}

func (h *History) Evaluation(eval model.Evaluation) {
	h.index++
	eval.ID = fmt.Sprint("eval-", h.index)
	eval.ModifyIndex = h.index
	h.State.Detail.Evaluations = append(h.State.Detail.Evaluations, &eval)
}

func (h *History) Block(trigger model.Trigger) {
	h.Evaluation(model.Evaluation{
		Status: model.EvalBlocked, TriggeredBy: trigger, FailedTGAllocs: map[string]*model.Metric{"g": {NodesExhausted: 1}},
	})
}

func (h *History) Delay(trigger model.Trigger) {
	h.Evaluation(model.Evaluation{Status: model.EvalPending, TriggeredBy: trigger, WaitUntil: h.now.Add(time.Hour)})
}

func (h *History) Wait(d time.Duration) { h.now = h.now.Add(d) }

func (h *History) Cordon(node string) {
	h.Wait(time.Second)
	h.Nodes[node].SchedulingEligibility = model.Ineligible
	h.nodeEvent(node, "Node marked as ineligible for scheduling")
}

// Drain starts a drain, which Nomad ends once the node has nothing that runs.
func (h *History) Drain(node string) {
	h.Wait(time.Second)
	h.Nodes[node].SchedulingEligibility = model.Ineligible
	h.Nodes[node].LastDrain = &model.LastDrain{StartedAt: h.now}
	h.nodeEvent(node, "Node drain strategy set")
}

func (h *History) nodeEvent(node, message string) {
	h.index++
	h.Nodes[node].Events = append(h.Nodes[node].Events, model.NodeEvent{Message: message, Timestamp: h.now, CreateIndex: h.index})
}

func (h *History) Recording() *Recording {
	for _, node := range h.Nodes {
		runs := slices.ContainsFunc(h.State.Allocations, func(a *model.Allocation) bool { return a.NodeID == node.ID && a.Live() })
		if node.LastDrain != nil && runs {
			node.DrainStrategy = &model.DrainStrategy{Deadline: time.Hour, ForceDeadline: node.LastDrain.StartedAt.Add(time.Hour)}
		}
	}
	return &Recording{Nodes: h.Nodes, Jobs: judge.Jobs{h.State.Key: h.State}, allocations: slices.Clone(h.State.Allocations)}
}

// Story is a history, a question about its end, and the summary of the answer.
type Story = struct {
	Name    string
	JobType model.JobType
	Count   int
	Play    func(*History)
	Ask     Question
	Want    string
	// Says is a part of what the answer tells, if that matters.
	Says string
}

func Ending(s Story) verdict.Verdict {
	h := NewHistory(s.JobType, s.Count)
	s.Play(h)
	return s.Ask(h.Recording())()
}

func TellStories(t *testing.T, stories []Story) {
	t.Helper()
	for _, s := range stories {
		t.Run(s.Name, func(t *testing.T) {
			v := Ending(s)
			if Summary(v) != s.Want || !Tells(AfterGrace(v), s.Says) {
				t.Errorf("got %q, want %q and the words %q\n%+v\n%+v", Summary(v), s.Want, s.Says, v.Parts, v.Warnings)
			}
		})
	}
}
