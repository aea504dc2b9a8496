package drained_test

import (
	"testing"
	"time"

	. "github.com/nomad-ext/nomad-ext/command/internal/dev/judgetest"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// longBefore plays something on n1 well before its drain.
func longBefore(play func(*History, *model.Allocation)) func(*History) {
	return func(h *History) {
		play(h, h.Run("old", 0, "n1"))
		h.Wait(10 * time.Minute)
		h.Drain("n1")
	}
}

func preempted(h *History, old *model.Allocation) {
	h.Stop(old, "Preempted by alloc ID other")
	old.DesiredStatus = model.DesiredEvict
	h.Block(ByQueue)
}

// givenUp leaves what a reschedule without room does before 1.8.
func givenUp(h *History, old *model.Allocation) {
	h.Stop(h.Fail(old), RescheduledAway)
	h.Block(ByQueue)
}

// lostAndBack has a migrating disk's node go down, and return once it is too late.
func lostAndBack(h *History, old *model.Allocation) {
	h.Group.EphemeralDisk.Migrate = true
	h.Start(h.Link(old, "new", "n2"))
	h.Stop(old, "alloc is lost since its node is down")
}

func TestWhatADrainOwes(t *testing.T) {
	const (
		done     = "done>done"
		pending  = "waiting>waiting !task-failed reschedule-pending"
		unplaced = "waiting>unplaced placement-blocked"
		noRoom   = "waiting>unplaced !task-failed placement-blocked"
	)
	drain := DrainUntil(judge.UntilHealthy)
	TellStories(t, []Story{
		{"a service awaits its reschedule", model.Service, 1,
			longBefore(AwaitsReschedule), drain, pending, "its reschedule waits until"},
		{"batch work awaits its reschedule", model.Batch, 1, longBefore(AwaitsReschedule), drain, "done>done", ""},
		{"batch work fails in the drain", model.Batch, 1, During(AwaitsReschedule), drain, "done>done !task-failed", ""},
		{"batch work fails for good in the drain", model.Batch, 1, During(func(h *History, old *model.Allocation) {
			h.Group.ReschedulePolicy = model.ReschedulePolicy{}
			h.Fail(old)
		}), drain, "done>done !task-failed", ""},
		{"-until=stopped waits for a disk's reschedule", model.Batch, 1, longBefore(func(h *History, old *model.Allocation) {
			h.Group.EphemeralDisk.Migrate = true
			AwaitsReschedule(h, old)
		}), DrainUntil(judge.UntilStopped), "waiting>waiting !task-failed disk-copying", ""},
		{"-until=stopped waits for no other reschedule", model.Service, 1,
			longBefore(AwaitsReschedule), DrainUntil(judge.UntilStopped), "done>done !task-failed", ""},
		{"-until=stopped waits for a copy that only the new version asks for", model.Service, 1,
			During(func(h *History, old *model.Allocation) {
				group := *h.Group
				group.EphemeralDisk.Migrate = true
				h.State.Specs[1] = &model.Job{Version: 1, TaskGroups: []*model.TaskGroup{&group}}
				h.Migrate(old, "new", "n2").JobVersion = 1
			}), DrainUntil(judge.UntilStopped), "waiting>waiting disk-copying", ""},
		{"attempts used up, whatever evaluation is open", model.Service, 1, func(h *History) {
			h.Group.ReschedulePolicy = model.ReschedulePolicy{Attempts: 1, Interval: time.Hour}
			AwaitsReschedule(h, h.Reschedule(h.Fail(h.Run("first", 0, "n2")), "old", "n1"))
			h.Drain("n1")
		}, drain, done, ""},
		{"no attempt left for a disk", model.Service, 1, longBefore(func(h *History, old *model.Allocation) {
			h.Group.ReschedulePolicy = model.ReschedulePolicy{}
			h.Group.EphemeralDisk.Migrate = true
			AwaitsReschedule(h, old)
		}), drain, "done>done !disk-stranded", "alloc-disk-save -output=FILE old"},
		{"no attempt left for a disk that a rollout will fetch", model.Service, 1, longBefore(awaitsRollout(0)),
			DrainUntil(judge.UntilStopped), "waiting>waiting !task-failed disk-copying", `deployment "d" has yet to replace it`},
		{"nor for one that it will fetch after its canaries", model.Service, 1, longBefore(awaitsRollout(1)),
			DrainUntil(judge.UntilStopped), "waiting>waiting !task-failed disk-copying", "once its canaries are promoted"},
		{"a rollout fetches nothing that was collected", model.Service, 1, During(awaitsRollout(1)),
			afterCollection(DrainUntil(judge.UntilStopped)), "failed>failed !task-failed disk-lost", "it failed and has no replacement"},
		{"nor for one whose name a promoted canary has taken", model.Service, 1, longBefore(func(h *History, old *model.Allocation) {
			awaitsRollout(0)(h, old)
			h.Run("promoted", 0, "n2").JobVersion = 1
		}), DrainUntil(judge.UntilStopped), "waiting>waiting !task-failed disk-copying", "keeps its disk here"},
		{"replaced just before the drain, and reported again after a reboot", model.Service, 1, func(h *History) {
			old := h.Run("old", 0, "n1")
			h.Migrate(old, "new", "n2")
			h.Wait(10 * time.Second)
			h.Drain("n1")
			h.Touch(old)
		}, drain, done, ""},
		{"lost with a cordoned node that came back", model.Batch, 1, func(h *History) {
			old := h.Run("old", 0, "n1")
			h.Cordon("n1")
			lostAndBack(h, old)
			h.Wait(10 * time.Minute)
			h.Drain("n1")
		}, drain, "waiting>waiting disk-copying", ""},
		{"lost with a node that was in service", model.Batch, 1, longBefore(lostAndBack), drain,
			"done>done !disk-stranded", "while this node was down"},
		{"attempts that have expired", model.Service, 1, func(h *History) {
			h.Group.ReschedulePolicy = model.ReschedulePolicy{Attempts: 1, Interval: time.Hour}
			old := h.Start(h.Reschedule(h.Fail(h.Run("first", 0, "n2")), "old", "n1"))
			h.Wait(2 * time.Hour)
			AwaitsReschedule(h, old)
			h.Drain("n1")
		}, drain, pending, ""},
		{"a failure of a failed deployment", model.Service, 1, longBefore(func(h *History, old *model.Allocation) {
			AwaitsReschedule(h, old)
			old.DeploymentID = "d"
			h.State.Detail.Deployments = []*model.Deployment{{ID: "d", Status: model.DeploymentFailed}}
		}), drain, done, ""},
		{"a failure of what was placed after a failed deployment", model.Service, 1,
			longBefore(func(h *History, old *model.Allocation) {
				AwaitsReschedule(h, old)
				h.State.Detail.Deployments = []*model.Deployment{{ID: "d", Status: model.DeploymentFailed}}
			}), drain, pending, "its reschedule waits until"},
		{"a failure of a job since stopped", model.Service, 1, longBefore(func(h *History, old *model.Allocation) {
			AwaitsReschedule(h, old)
			h.Spec.Stop = true
		}), drain, done, ""},
		{"a failure of batch work since purged", model.Batch, 1, longBefore(func(h *History, old *model.Allocation) {
			AwaitsReschedule(h, old)
			h.State.Detail.Job = nil
		}), drain, done, ""},
		{"a disconnect's timeout is no reschedule", model.Service, 1, During(func(h *History, old *model.Allocation) {
			h.Fail(old)
			h.Delay(model.TriggerDisconnectTimeout)
		}), drain, "waiting>failed !task-failed alloc-failed", ""},
		{"plans rejected for ever, for lack of room", model.Service, 1, During(func(h *History, old *model.Allocation) {
			h.Fail(old)
			h.Block(model.TriggerPlanConflict)
		}), drain, noRoom, ""},
		{"stopped for a reschedule without room, before", model.Service, 1, longBefore(givenUp), drain, noRoom, ""},
		{"stopped for a reschedule without room, during", model.Service, 1, During(givenUp), drain, noRoom, ""},
		{"a service preempted before", model.Service, 1, longBefore(preempted), drain, unplaced, ""},
		{"batch work preempted before", model.Batch, 1, longBefore(preempted), drain, unplaced, ""},
		{"batch work preempted during", model.Batch, 1, During(preempted), drain, unplaced, ""},
		{"left without room by an earlier drain", model.Service, 1, longBefore(func(h *History, old *model.Allocation) {
			h.Evict(old)
			h.Block(ByQueue)
		}), drain, unplaced, ""},
		{"replaced long before by one that is now in trouble", model.Service, 1, longBefore(func(h *History, old *model.Allocation) {
			AwaitsReschedule(h, h.Migrate(old, "new", "n2"))
		}), drain, done, ""},
		{"and then collected by its client", model.Service, 1, func(h *History) {
			longBefore(func(h *History, old *model.Allocation) {
				AwaitsReschedule(h, h.Migrate(old, "new", "n2"))
			})(h)
			h.Touch(h.State.Allocations[0])
		}, drain, done, ""},
		{"failed before, replaced during", model.Service, 1, func(h *History) {
			longBefore(AwaitsReschedule)(h)
			h.Reschedule(h.State.Allocations[0], "new", "n2")
		}, drain, "waiting>waiting !task-failed alloc-pending", ""},
		{"given up before, replaced during with no link", model.Service, 1, func(h *History) {
			longBefore(givenUp)(h)
			h.Place("new", 0, "n2")
		}, drain, "waiting>waiting !task-failed alloc-pending", ""},
		{"replaced since a cordon, with no drain", model.Service, 1, func(h *History) {
			old := h.Fail(h.Run("old", 0, "n1"))
			h.Cordon("n1")
			h.Reschedule(old, "new", "n2")
		}, drain, "waiting>waiting !task-failed alloc-pending", ""},
	})
}

func TestADrainedCanary(t *testing.T) {
	play := func(regular func(*History, *model.Allocation), then func(*History)) func(*History) {
		return func(h *History) {
			h.Group.ReschedulePolicy = model.ReschedulePolicy{}
			regular(h, h.Run("regular", 0, "n2"))
			canary := h.Start(CanaryOn(h, "canary", "n1"))
			h.Drain("n1")
			h.Evict(canary)
			then(h)
		}
	}
	serves := func(*History, *model.Allocation) {}
	fails := func(h *History, a *model.Allocation) { h.Fail(a) }
	restarts := func(h *History, a *model.Allocation) {
		h.Event(a, model.TaskPending, model.TaskEvent{Type: model.EventRestarting})
	}
	nothing := func(*History) {}
	drain := DrainUntil(judge.UntilHealthy)
	TellStories(t, []Story{
		{"beside an instance that serves", model.Service, 1, play(serves, nothing), drain, "done>done !canary-unreplaced", ""},
		{"beside one that has failed", model.Service, 1, play(fails, nothing), drain, "waiting>unplaced placement-dropped", ""},
		{"beside one that keeps restarting", model.Service, 1, play(restarts, nothing), drain,
			"waiting>unplaced placement-dropped", ""},
		{"with another starting", model.Service, 1,
			play(fails, func(h *History) { CanaryOn(h, "new", "n3") }), drain, "waiting>waiting alloc-pending", ""},
		{"with another healthy", model.Service, 1,
			play(fails, func(h *History) { h.Start(CanaryOn(h, "new", "n3")) }), drain, "done>done", ""},
		{"of a job since stopped", model.Service, 1, play(fails, func(h *History) { h.Spec.Stop = true }), drain, "done>done", ""},
	})
}

// awaitsRollout fails an allocation with a migrating disk for good, under a new version's deployment.
func awaitsRollout(canaries int) func(*History, *model.Allocation) {
	return func(h *History, old *model.Allocation) {
		h.Group.ReschedulePolicy = model.ReschedulePolicy{}
		h.Group.EphemeralDisk.Migrate = true
		h.Fail(old)
		next := *h.Spec
		next.Version = 1
		h.State.Detail.Job = &next
		h.State.Detail.Deployments = []*model.Deployment{{
			ID: "d", JobVersion: 1, Status: "running",
			TaskGroups: map[string]model.DeploymentGroup{h.Group.Name: {DesiredCanaries: canaries}},
		}}
	}
}

// afterCollection asks of allocations that the command has seen, and Nomad has since collected.
func afterCollection(ask Question) Question {
	return func(r *Recording) func() verdict.Verdict {
		for _, job := range r.Jobs {
			job.Allocations = nil
		}
		return ask(r)
	}
}

func TestADiskIsNotJudgedByAListThatLags(t *testing.T) {
	h := NewHistory(model.Service, 1)
	h.Group.EphemeralDisk.Migrate = true
	listed := h.Run("old", 0, "n1")
	h.Drain("n1")
	r := h.Recording()
	old := r.Full(listed)
	old.TaskStates = map[string]model.TaskState{}
	h.Evict(old)
	old.NextAllocation = "new"
	evidence := r.Evidence()
	evidence.Disks = map[string]*judge.DiskEvidence{old.ID: {Stopped: &model.Listing{Fault: model.ListingUnreachable}}}
	_, moves := drained.Node(evidence, drained.Snapshot{NodeID: "n1", Node: h.Nodes["n1"], Owed: []*model.Allocation{old}},
		drained.Goal{Goal: StandardGoal(judge.UntilStopped)})
	if moves[0].Disk != storage.DiskWaiting {
		t.Errorf("the disk is %q", moves[0].Disk)
	}
}
