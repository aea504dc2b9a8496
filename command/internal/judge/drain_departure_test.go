package judge

import (
	"slices"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// withSibling drains n1, which runs one of two instances.
func withSibling(play func(h *history, old, sibling *model.Allocation)) func(*history) {
	return func(h *history) {
		old := h.run("old", 0, "n1")
		sibling := h.run("sibling", 1, "n2")
		h.drain("n1")
		play(h, old, sibling)
	}
}

// firstOfTwo drains n1, which runs both instances, as far as the first one's stop.
func firstOfTwo(play func(h *history, first *model.Allocation)) func(*history) {
	return func(h *history) {
		first := h.run("first", 0, "n1")
		h.run("second", 1, "n1")
		h.drain("n1")
		play(h, first)
	}
}

func TestAStallNamesItsCause(t *testing.T) {
	const stalled = "waiting>waiting alloc-running drain-active"
	drain := drainUntil(UntilHealthy)
	stories := []story{
		{"a sibling with no status", model.Service, 2, withSibling(func(_ *history, _, sibling *model.Allocation) {
			sibling.DeploymentStatus.Healthy = nil
		}), drain, stalled, `waits for "sibling" (j.g[1]) on "n2" to be healthy`},
		{"a sibling that has failed", model.Service, 2, withSibling(func(h *history, _, sibling *model.Allocation) {
			h.fail(sibling)
		}), drain, stalled, `"sibling" (j.g[1]) on "n2", which has failed`},
		{"a sibling whose reschedule has no room", model.Service, 2, withSibling(func(h *history, _, sibling *model.Allocation) {
			h.fail(sibling)
			h.block(byQueue)
		}), drain, "waiting>unplaced alloc-running drain-active placement-blocked", `"sibling" (j.g[1]) on "n2", which has failed`},
		{"a sibling that is missing", model.Service, 2, withSibling(func(h *history, _, sibling *model.Allocation) {
			h.collect(sibling)
		}), drain, stalled, "moves once 2 of its group are healthy; 1 are"},
		{"no status of its own, ever", model.Service, 2, withSibling(func(h *history, old, _ *model.Allocation) {
			h.group.Update.MaxParallel = 0
			old.DeploymentStatus.Healthy = nil
			h.state.DeploymentOf[RevisionOf(old)] = "another group's"
		}), drain, stalled, "stays until the deadline, 2001-09-09T02:46:45Z: it has no health status"},
	}
	tellStories(t, stories)
	for _, s := range stories {
		if !slices.ContainsFunc(s.judge().Parts, func(p verdict.Part) bool { return p.Code == verdict.CodeAllocRunning && !p.Quiet }) {
			t.Errorf("%s is not told", s.name)
		}
	}
}

func TestAnOrdinaryTurnIsNotTold(t *testing.T) {
	for name, play := range map[string]func(*history){
		"next":                       firstOfTwo(func(*history, *model.Allocation) {}),
		"behind one that is stopped": firstOfTwo(func(_ *history, first *model.Allocation) { first.DesiredTransition.Migrate = true }),
		"behind a replacement":       firstOfTwo(func(h *history, first *model.Allocation) { h.migrate(first, "new", "n2") }),
	} {
		v := story{jobType: model.Service, count: 2, play: play, ask: drainUntil(UntilHealthy)}.judge()
		turns := filter(v.Parts, func(p verdict.Part) bool { return p.Code == verdict.CodeAllocRunning })
		if len(turns) == 0 || slices.ContainsFunc(turns, func(p verdict.Part) bool { return !p.Quiet }) {
			t.Errorf("%s: %+v", name, turns)
		}
	}
}

func TestADrainThatGoesOnIsWarnedOf(t *testing.T) {
	sick := func(h *history, old *model.Allocation) {
		h.migrate(old, "new", "n2").DeploymentStatus.Healthy = new(false)
	}
	tellStories(t, []story{
		{"with one to go", model.Service, 2, firstOfTwo(sick), drainUntil(UntilStopped),
			"waiting>waiting !drain-goes-on alloc-running drain-active", "nomad node drain -disable n1"},
		{"with none to go", model.Service, 1, during(sick), drainUntil(UntilStopped), "done>done", ""},
	})
}

func TestAPinnedJobOnlyHasToStop(t *testing.T) {
	pinned := drainOfN1(DrainGoal{Goal: standardGoal(UntilHealthy), Pinned: func(job model.JobKey) bool { return job.ID == "j" }})
	another := drainOfN1(DrainGoal{Goal: standardGoal(UntilHealthy), Pinned: func(job model.JobKey) bool { return job.ID == "other" }})
	stranded := func(h *history, old *model.Allocation) {
		h.evict(old)
		h.block(byQueue)
	}
	tellStories(t, []story{
		{"with nowhere to go", model.Service, 1, during(stranded), pinned, "done>done !downtime", ""},
		{"another job is pinned", model.Service, 1, during(stranded), another, "waiting>unplaced placement-blocked", ""},
		{"with somewhere to go", model.Service, 1, during(func(h *history, old *model.Allocation) { h.migrate(old, "new", "n2") }),
			pinned, "waiting>waiting alloc-pending", ""},
		{"before the scheduler has looked", model.Service, 1, during(func(h *history, old *model.Allocation) {
			h.evict(old)
			h.evaluation(model.Evaluation{Status: model.EvalPending})
		}), pinned, "waiting>waiting placement-pending", ""},
		{"failed, with nowhere to go", model.Service, 1, during(func(h *history, old *model.Allocation) {
			h.fail(old)
			h.block(model.TriggerPlanConflict)
		}), pinned, "done>done !downtime !task-failed", ""},
		{"with another of its group held", model.Service, 2, firstOfTwo(stranded), pinned,
			"waiting>waiting !downtime drain-active pinned-held", "nomad alloc stop second"},
	})
}

func TestAMoveShowsAVersionThatChanged(t *testing.T) {
	for want, version := range map[string]uint64{"healthy": 0, "healthy (version 0 -> 2)": 2} {
		h := newHistory(model.Service, 1)
		h.state.Specs[version] = h.spec
		during(func(h *history, old *model.Allocation) { h.start(h.migrate(old, "new", "n2")).JobVersion = version })(h)
		r := h.recording()
		snapshot := DrainSnapshot{NodeID: "n1", Node: r.node("n1"), Owed: []*model.Allocation{r.full(r.first())}}
		_, moves := Drain(r.evidence(), snapshot, DrainGoal{Goal: standardGoal(UntilHealthy)})
		if got := moves[0].Outcome(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
