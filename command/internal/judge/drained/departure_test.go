package drained_test

import (
	"slices"
	"testing"

	. "github.com/nomad-ext/nomad-ext/command/internal/dev/judgetest"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// firstOfTwo drains n1, which runs both instances, as far as the first one's stop.
func firstOfTwo(play func(h *History, first *model.Allocation)) func(*History) {
	return func(h *History) {
		first := h.Run("first", 0, "n1")
		h.Run("second", 1, "n1")
		h.Drain("n1")
		play(h, first)
	}
}

func TestAStallNamesItsCause(t *testing.T) {
	const stalled = "waiting>waiting alloc-running drain-active"
	drain := DrainUntil(judge.UntilHealthy)
	stories := []Story{
		{"a sibling with no status", model.Service, 2, WithSibling(func(_ *History, _, sibling *model.Allocation) {
			sibling.DeploymentStatus.Healthy = nil
		}), drain, stalled, `waits for "sibling" (j.g[1]) on "n2" to be healthy`},
		{"a sibling that has failed", model.Service, 2, WithSibling(func(h *History, _, sibling *model.Allocation) {
			h.Fail(sibling)
		}), drain, stalled, `"sibling" (j.g[1]) on "n2", which has failed`},
		{"a sibling whose reschedule has no room", model.Service, 2, WithSibling(func(h *History, _, sibling *model.Allocation) {
			h.Fail(sibling)
			h.Block(ByQueue)
		}), drain, "waiting>unplaced alloc-running drain-active placement-blocked", `"sibling" (j.g[1]) on "n2", which has failed`},
		{"a sibling that is missing", model.Service, 2, WithSibling(func(h *History, _, sibling *model.Allocation) {
			h.Collect(sibling)
		}), drain, stalled, "moves once 2 of its group are healthy; 1 are"},
		{"no status of its own, ever", model.Service, 2, WithSibling(func(h *History, old, _ *model.Allocation) {
			h.Group.Update.MaxParallel = 0
			old.DeploymentStatus.Healthy = nil
			h.State.DeploymentOf[judge.RevisionOf(old)] = "another group's"
		}), drain, stalled, "stays until the deadline, 2001-09-09T02:46:45Z: it has no health status"},
	}
	TellStories(t, stories)
	for _, s := range stories {
		if !slices.ContainsFunc(Ending(s).Parts, func(p verdict.Part) bool { return p.Code == verdict.CodeAllocRunning && !p.Quiet }) {
			t.Errorf("%s is not told", s.Name)
		}
	}
}

func TestAnOrdinaryTurnIsNotTold(t *testing.T) {
	for name, play := range map[string]func(*History){
		"next":                       firstOfTwo(func(*History, *model.Allocation) {}),
		"behind one that is stopped": firstOfTwo(func(_ *History, first *model.Allocation) { first.DesiredTransition.Migrate = true }),
		"behind a replacement":       firstOfTwo(func(h *History, first *model.Allocation) { h.Migrate(first, "new", "n2") }),
	} {
		v := Ending(Story{JobType: model.Service, Count: 2, Play: play, Ask: DrainUntil(judge.UntilHealthy)})
		turns := judge.Filter(v.Parts, func(p verdict.Part) bool { return p.Code == verdict.CodeAllocRunning })
		if len(turns) == 0 || slices.ContainsFunc(turns, func(p verdict.Part) bool { return !p.Quiet }) {
			t.Errorf("%s: %+v", name, turns)
		}
	}
}

func TestADrainThatGoesOnIsWarnedOf(t *testing.T) {
	sick := func(h *History, old *model.Allocation) {
		h.Migrate(old, "new", "n2").DeploymentStatus.Healthy = new(false)
	}
	TellStories(t, []Story{
		{"with one to go", model.Service, 2, firstOfTwo(sick), DrainUntil(judge.UntilStopped),
			"waiting>waiting !drain-goes-on alloc-running drain-active", "nomad node drain -disable n1"},
		{"with none to go", model.Service, 1, During(sick), DrainUntil(judge.UntilStopped), "done>done", ""},
	})
}

func TestAPinnedJobOnlyHasToStop(t *testing.T) {
	pinned := DrainOfN1(drained.Goal{
		Goal: StandardGoal(judge.UntilHealthy), Consent: consent.Given{Pinned: consent.Patterns{"j"}},
	})
	another := DrainOfN1(drained.Goal{
		Goal: StandardGoal(judge.UntilHealthy), Consent: consent.Given{Pinned: consent.Patterns{"other"}},
	})
	stranded := func(h *History, old *model.Allocation) {
		h.Evict(old)
		h.Block(ByQueue)
	}
	TellStories(t, []Story{
		{"with nowhere to go", model.Service, 1, During(stranded), pinned, "done>done !downtime", ""},
		{"another job is pinned", model.Service, 1, During(stranded), another, "waiting>unplaced placement-blocked", ""},
		{"with somewhere to go", model.Service, 1, During(func(h *History, old *model.Allocation) { h.Migrate(old, "new", "n2") }),
			pinned, "waiting>waiting alloc-pending", ""},
		{"before the scheduler has looked", model.Service, 1, During(func(h *History, old *model.Allocation) {
			h.Evict(old)
			h.Evaluation(model.Evaluation{Status: model.EvalPending})
		}), pinned, "waiting>waiting placement-pending", ""},
		{"failed, with nowhere to go", model.Service, 1, During(func(h *History, old *model.Allocation) {
			h.Fail(old)
			h.Block(model.TriggerPlanConflict)
		}), pinned, "done>done !downtime !task-failed", ""},
		{"with another of its group held", model.Service, 2, firstOfTwo(stranded), pinned,
			"waiting>waiting !downtime drain-active pinned-held", "nomad alloc stop second"},
	})
}

func TestAMoveShowsAVersionThatChanged(t *testing.T) {
	for want, version := range map[string]uint64{"healthy": 0, "healthy (version 0 -> 2)": 2} {
		h := NewHistory(model.Service, 1)
		h.State.Specs[version] = h.Spec
		During(func(h *History, old *model.Allocation) {
			h.Start(h.Migrate(old, "new", "n2")).JobVersion = version
		})(h)
		r := h.Recording()
		snapshot := drained.Snapshot{NodeID: "n1", Node: r.Node("n1"), Owed: []*model.Allocation{r.Full(r.First())}}
		_, moves := drained.Node(r.Evidence(), snapshot, drained.Goal{Goal: StandardGoal(judge.UntilHealthy)})
		if got := moves[0].Outcome(); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
