package judge

import (
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const (
	byFailure = "alloc-failure"
	byQueue   = "queued-allocs"
)

// longBefore plays something on n1 well before its drain.
func longBefore(play func(*history, *model.Allocation)) func(*history) {
	return func(h *history) {
		play(h, h.run("old", 0, "n1"))
		h.wait(10 * time.Minute)
		h.drain("n1")
	}
}

// during plays something on n1 in the course of its drain.
func during(play func(*history, *model.Allocation)) func(*history) {
	return func(h *history) {
		old := h.run("old", 0, "n1")
		h.drain("n1")
		play(h, old)
	}
}

func awaitsReschedule(h *history, old *model.Allocation) {
	h.fail(old)
	h.delay(byFailure)
}

func preempted(h *history, old *model.Allocation) {
	h.stop(old, "Preempted by alloc ID other")
	old.DesiredStatus = model.DesiredEvict
	h.block(byQueue)
}

// givenUp leaves what a reschedule without room does before 1.8.
func givenUp(h *history, old *model.Allocation) {
	h.stop(h.fail(old), rescheduledAway)
	h.block(byQueue)
}

// lostAndBack has a migrating disk's node go down, and return once it is too late.
func lostAndBack(h *history, old *model.Allocation) {
	h.group.EphemeralDisk.Migrate = true
	h.start(h.link(old, "new", "n2"))
	h.stop(old, "alloc is lost since its node is down")
}

func TestWhatADrainOwes(t *testing.T) {
	const (
		done     = "done>done"
		pending  = "waiting>waiting !task-failed reschedule-pending"
		unplaced = "waiting>unplaced placement-blocked"
		noRoom   = "waiting>unplaced !task-failed placement-blocked"
	)
	drain := drainUntil(UntilHealthy)
	tellStories(t, []story{
		{"a service awaits its reschedule", model.Service, 1, longBefore(awaitsReschedule), drain, pending, "its reschedule waits until"},
		{"batch work awaits its reschedule", model.Batch, 1, longBefore(awaitsReschedule), drain, pending, ""},
		{"batch work fails in the drain", model.Batch, 1, during(awaitsReschedule), drain, pending, ""},
		{"batch work fails for good in the drain", model.Batch, 1, during(func(h *history, old *model.Allocation) {
			h.group.ReschedulePolicy = model.ReschedulePolicy{}
			h.fail(old)
		}), drain, "done>done !task-failed", ""},
		{"-until=stopped waits for a disk's reschedule", model.Batch, 1, longBefore(func(h *history, old *model.Allocation) {
			h.group.EphemeralDisk.Migrate = true
			awaitsReschedule(h, old)
		}), drainUntil(UntilStopped), "waiting>waiting !task-failed disk-copying", ""},
		{"-until=stopped waits for no other reschedule", model.Service, 1, longBefore(awaitsReschedule), drainUntil(UntilStopped), "done>done !task-failed", ""},
		{"-until=stopped waits for a copy that only the new version asks for", model.Service, 1, during(func(h *history, old *model.Allocation) {
			group := *h.group
			group.EphemeralDisk.Migrate = true
			h.state.Specs[1] = &model.Job{Version: 1, TaskGroups: []*model.TaskGroup{&group}}
			h.migrate(old, "new", "n2").JobVersion = 1
		}), drainUntil(UntilStopped), "waiting>waiting disk-copying", ""},
		{"attempts used up, whatever evaluation is open", model.Service, 1, func(h *history) {
			h.group.ReschedulePolicy = model.ReschedulePolicy{Attempts: 1, Interval: time.Hour}
			awaitsReschedule(h, h.reschedule(h.fail(h.run("first", 0, "n2")), "old", "n1"))
			h.drain("n1")
		}, drain, done, ""},
		{"no attempt left for a disk", model.Service, 1, longBefore(func(h *history, old *model.Allocation) {
			h.group.ReschedulePolicy = model.ReschedulePolicy{}
			h.group.EphemeralDisk.Migrate = true
			awaitsReschedule(h, old)
		}), drain, "done>done !disk-stranded", "alloc-disk-save -output=FILE old"},
		{"no attempt left for a disk that a rollout will fetch", model.Service, 1, longBefore(awaitsRollout(0)),
			drainUntil(UntilStopped), "waiting>waiting !task-failed disk-copying", `deployment "d" has yet to replace it`},
		{"nor for one that it will fetch after its canaries", model.Service, 1, longBefore(awaitsRollout(1)),
			drainUntil(UntilStopped), "waiting>waiting !task-failed disk-copying", "once its canaries are promoted"},
		{"a rollout fetches nothing that was collected", model.Service, 1, during(awaitsRollout(1)),
			afterCollection(drainUntil(UntilStopped)), "failed>failed !task-failed disk-lost", "it failed and has no replacement"},
		{"nor for one whose name a promoted canary has taken", model.Service, 1, longBefore(func(h *history, old *model.Allocation) {
			awaitsRollout(0)(h, old)
			h.run("promoted", 0, "n2").JobVersion = 1
		}), drainUntil(UntilStopped), "waiting>waiting !task-failed disk-copying", "keeps its disk here"},
		{"replaced just before the drain, and reported again after a reboot", model.Service, 1, func(h *history) {
			old := h.run("old", 0, "n1")
			h.migrate(old, "new", "n2")
			h.wait(10 * time.Second)
			h.drain("n1")
			h.touch(old)
		}, drain, done, ""},
		{"lost with a cordoned node that came back", model.Batch, 1, func(h *history) {
			old := h.run("old", 0, "n1")
			h.cordon("n1")
			lostAndBack(h, old)
			h.wait(10 * time.Minute)
			h.drain("n1")
		}, drain, "waiting>waiting disk-copying", ""},
		{"lost with a node that was in service", model.Batch, 1, longBefore(lostAndBack), drain, "done>done !disk-stranded", "while this node was down"},
		{"attempts that have expired", model.Service, 1, func(h *history) {
			h.group.ReschedulePolicy = model.ReschedulePolicy{Attempts: 1, Interval: time.Hour}
			old := h.start(h.reschedule(h.fail(h.run("first", 0, "n2")), "old", "n1"))
			h.wait(2 * time.Hour)
			awaitsReschedule(h, old)
			h.drain("n1")
		}, drain, pending, ""},
		{"a failure of a failed deployment", model.Service, 1, longBefore(func(h *history, old *model.Allocation) {
			awaitsReschedule(h, old)
			old.DeploymentID = "d"
			h.state.Detail.Deployments = []*model.Deployment{{ID: "d", Status: model.DeploymentFailed}}
		}), drain, done, ""},
		{"a failure of what was placed after a failed deployment", model.Service, 1, longBefore(func(h *history, old *model.Allocation) {
			awaitsReschedule(h, old)
			h.state.Detail.Deployments = []*model.Deployment{{ID: "d", Status: model.DeploymentFailed}}
		}), drain, pending, "its reschedule waits until"},
		{"a failure of a job since stopped", model.Service, 1, longBefore(func(h *history, old *model.Allocation) {
			awaitsReschedule(h, old)
			h.spec.Stop = true
		}), drain, done, ""},
		{"a disconnect's timeout is no reschedule", model.Service, 1, during(func(h *history, old *model.Allocation) {
			h.fail(old)
			h.delay(model.TriggerDisconnectTimeout)
		}), drain, "failed>failed !task-failed alloc-failed", ""},
		{"plans rejected for ever, for lack of room", model.Service, 1, during(func(h *history, old *model.Allocation) {
			h.fail(old)
			h.block(model.TriggerPlanConflict)
		}), drain, noRoom, ""},
		{"stopped for a reschedule without room, before", model.Service, 1, longBefore(givenUp), drain, noRoom, ""},
		{"stopped for a reschedule without room, during", model.Service, 1, during(givenUp), drain, noRoom, ""},
		{"a service preempted before", model.Service, 1, longBefore(preempted), drain, unplaced, ""},
		{"batch work preempted before", model.Batch, 1, longBefore(preempted), drain, unplaced, ""},
		{"batch work preempted during", model.Batch, 1, during(preempted), drain, unplaced, ""},
		{"left without room by an earlier drain", model.Service, 1, longBefore(func(h *history, old *model.Allocation) {
			h.evict(old)
			h.block(byQueue)
		}), drain, unplaced, ""},
		{"replaced long before by one that is now in trouble", model.Service, 1, longBefore(func(h *history, old *model.Allocation) {
			awaitsReschedule(h, h.migrate(old, "new", "n2"))
		}), drain, done, ""},
		{"and then collected by its client", model.Service, 1, func(h *history) {
			longBefore(func(h *history, old *model.Allocation) { awaitsReschedule(h, h.migrate(old, "new", "n2")) })(h)
			h.touch(h.state.Allocations[0])
		}, drain, done, ""},
		{"failed before, replaced during", model.Service, 1, func(h *history) {
			longBefore(awaitsReschedule)(h)
			h.reschedule(h.state.Allocations[0], "new", "n2")
		}, drain, "waiting>waiting !task-failed alloc-pending", ""},
		{"given up before, replaced during with no link", model.Service, 1, func(h *history) {
			longBefore(givenUp)(h)
			h.place("new", 0, "n2")
		}, drain, "waiting>waiting !task-failed alloc-pending", ""},
		{"replaced since a cordon, with no drain", model.Service, 1, func(h *history) {
			old := h.fail(h.run("old", 0, "n1"))
			h.cordon("n1")
			h.reschedule(old, "new", "n2")
		}, drain, "waiting>waiting !task-failed alloc-pending", ""},
	})
}

func canaryOn(h *history, id, node string) *model.Allocation {
	canary := h.place(id, 0, node)
	canary.DeploymentStatus.Canary = true
	return canary
}

func TestADrainedCanary(t *testing.T) {
	play := func(regular func(*history, *model.Allocation), then func(*history)) func(*history) {
		return func(h *history) {
			h.group.ReschedulePolicy = model.ReschedulePolicy{}
			regular(h, h.run("regular", 0, "n2"))
			canary := h.start(canaryOn(h, "canary", "n1"))
			h.drain("n1")
			h.evict(canary)
			then(h)
		}
	}
	serves := func(*history, *model.Allocation) {}
	fails := func(h *history, a *model.Allocation) { h.fail(a) }
	restarts := func(h *history, a *model.Allocation) {
		h.event(a, model.TaskPending, model.TaskEvent{Type: model.EventRestarting})
	}
	nothing := func(*history) {}
	drain := drainUntil(UntilHealthy)
	tellStories(t, []story{
		{"beside an instance that serves", model.Service, 1, play(serves, nothing), drain, "done>done !canary-unreplaced", ""},
		{"beside one that has failed", model.Service, 1, play(fails, nothing), drain, "waiting>unplaced placement-dropped", ""},
		{"beside one that keeps restarting", model.Service, 1, play(restarts, nothing), drain, "waiting>unplaced placement-dropped", ""},
		{"with another starting", model.Service, 1, play(fails, func(h *history) { canaryOn(h, "new", "n3") }), drain, "waiting>waiting alloc-pending", ""},
		{"with another healthy", model.Service, 1, play(fails, func(h *history) { h.start(canaryOn(h, "new", "n3")) }), drain, "done>done", ""},
		{"of a job since stopped", model.Service, 1, play(fails, func(h *history) { h.spec.Stop = true }), drain, "done>done", ""},
	})
}

// awaitsRollout fails an allocation with a migrating disk for good, under a new version's deployment.
func awaitsRollout(canaries int) func(*history, *model.Allocation) {
	return func(h *history, old *model.Allocation) {
		h.group.ReschedulePolicy = model.ReschedulePolicy{}
		h.group.EphemeralDisk.Migrate = true
		h.fail(old)
		next := *h.spec
		next.Version = 1
		h.state.Detail.Job = &next
		h.state.Detail.Deployments = []*model.Deployment{{
			ID: "d", JobVersion: 1, Status: "running",
			TaskGroups: map[string]model.DeploymentGroup{h.group.Name: {DesiredCanaries: canaries}},
		}}
	}
}

// afterCollection asks of allocations that the command has seen, and Nomad has since collected.
func afterCollection(ask question) question {
	return func(r *recording) func() verdict.Verdict {
		for _, job := range r.jobs {
			job.Allocations = nil
		}
		return ask(r)
	}
}
