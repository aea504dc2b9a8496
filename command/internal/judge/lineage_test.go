package judge_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/nomad-ext/nomad-ext/command/internal/dev/judgetest"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// keptAfterDisconnect gives an original that still points at its dismissed stand-in.
func keptAfterDisconnect(h *History) (original, standIn *model.Allocation) {
	original = h.Run("a", 0, "n1")
	standIn = h.Start(h.StandIn(original, "b", "n2"))
	h.Reconnect(original, standIn)
	return original, standIn
}

func TestWhoReplacesWhom(t *testing.T) {
	for name, c := range map[string]struct {
		play func(*History)
		// want has ">" for Nomad's links, and "~" for the others.
		want string
	}{
		"a migration": {func(h *History) { h.Migrate(h.Run("a", 0, "n1"), "b", "n2") }, "a>b"},
		"disconnected": {func(h *History) {
			a := h.Run("a", 0, "n1")
			a.ClientStatus = model.ClientUnknown
			h.StandIn(a, "b", "n2")
		}, "a>b"},
		"kept": {func(h *History) { keptAfterDisconnect(h) }, ""},
		"kept, and disconnected again": {func(h *History) {
			a, _ := keptAfterDisconnect(h)
			a.ClientStatus = model.ClientUnknown
		}, ""},
		"kept, then failed": {func(h *History) {
			a, _ := keptAfterDisconnect(h)
			h.Fail(a)
			h.Place("c", 0, "n3")
		}, "a~c"},
		"kept, its stand-in collected, then drained": {func(h *History) {
			a, b := keptAfterDisconnect(h)
			h.Collect(b)
			h.Evict(a)
			h.Place("c", 0, "n3")
		}, "a~c"},
		"kept over a second stand-in, then drained": {func(h *History) {
			a := h.Run("a", 0, "n1")
			h.Reconnect(a, h.Reschedule(h.Fail(h.StandIn(a, "b", "n2")), "c", "n2"))
			h.Evict(a)
		}, "b>c"},
		"kept over a stand-in that failed, then drained": {func(h *History) {
			a := h.Run("a", 0, "n1")
			h.Fail(h.StandIn(a, "b", "n2"))
			h.Event(a, model.TaskRunning, model.TaskEvent{Type: model.EventReconnected})
			h.Evict(a)
		}, ""},
		"kept, then migrated": {func(h *History) {
			a, _ := keptAfterDisconnect(h)
			h.Migrate(a, "c", "n3")
		}, "a>c"},
		"not kept": {func(h *History) {
			a := h.Run("a", 0, "n1")
			h.Start(h.StandIn(a, "b", "n2"))
			h.Event(a, model.TaskRunning, model.TaskEvent{Type: model.EventReconnected})
			h.Stop(a, "alloc not needed due to job update")
		}, "a>b"},
		"a sibling's replacement is not borrowed": {func(h *History) {
			a := h.Run("a", 0, "n1")
			b := h.Run("b", 1, "n2")
			h.Evict(a)
			h.Migrate(b, "c", "n3")
		}, "b>c"},
		"two vacant places, one newcomer": {func(h *History) {
			a := h.Run("a", 0, "n1")
			b := h.Run("b", 1, "n2")
			h.Evict(a)
			h.Evict(b)
			h.Place("c", 0, "n3")
		}, "a~c"},
		"under another name": {func(h *History) {
			h.Evict(h.Run("a", 5, "n1"))
			h.Place("b", 0, "n3")
		}, "a~b"},
		"a sibling that came before": {func(h *History) {
			a := h.Run("a", 0, "n1")
			h.Run("b", 1, "n2")
			h.Evict(a)
		}, ""},
		"a name used three times": {func(h *History) {
			h.Stop(h.Run("a", 0, "n1"), "alloc not needed due to job update")
			h.Evict(h.Run("b", 0, "n1"))
			h.Place("c", 0, "n2")
		}, "a~b b~c"},
		"a canary is no replacement": {func(h *History) {
			a := h.Run("a", 0, "n1")
			CanaryOn(h, "b", "n2")
			h.Evict(a)
		}, ""},
		"a canary's replacement, since promoted": {func(h *History) {
			h.Evict(h.Start(CanaryOn(h, "a", "n1")))
			h.Place("b", 0, "n2")
		}, "a~b"},
	} {
		h := NewHistory(model.Service, 2)
		c.play(h)
		job := h.Recording().Jobs.View(h.State.Key)
		var matches []string
		for _, a := range job.Allocations {
			if next := job.Linked(a); next != nil {
				matches = append(matches, a.ID+">"+next.ID)
			} else if next := job.Next(a); next != nil {
				matches = append(matches, a.ID+"~"+next.ID)
			}
		}
		if got := strings.Join(matches, " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestEveryCommandGoesByTheSameMatches(t *testing.T) {
	kept := func(h *History) {
		keptAfterDisconnect(h)
		h.Delay(model.TriggerDisconnectTimeout)
	}
	oneOfTwoPlaced := func(index int) func(*History) {
		return WithSibling(func(h *History, old, sibling *model.Allocation) {
			h.Drain("n2")
			h.Evict(old)
			h.Evict(sibling)
			h.Block(ByQueue)
			h.Run("new", index, "n3")
		})
	}
	const unplaced = "waiting>unplaced placement-blocked"
	TellStories(t, []Story{
		{"job-wait on a kept original", model.Service, 1, kept, JobUntil("j", judge.UntilHealthy), "done>done", ""},
		{"alloc-wait on a kept original", model.Service, 1, kept, FirstAllocation(judge.UntilHealthy, "", true), "done>done", ""},
		{"a kept original has not stopped", model.Service, 1, kept,
			FirstAllocation(judge.UntilStopped, "", true), "waiting>waiting alloc-running", ""},
		{"kept batch work is not over", model.Batch, 1, kept, JobUntil("j", judge.UntilComplete), "waiting>waiting alloc-running", ""},
		{"a kept original is drained, and its placement dropped", model.Service, 1, func(h *History) {
			kept(h)
			h.Drain("n1")
			h.Evict(h.State.Allocations[0])
		}, DrainUntil(judge.UntilHealthy), "waiting>unplaced placement-dropped", ""},
		{"the drain whose place was filled", model.Service, 2, oneOfTwoPlaced(0), DrainUntil(judge.UntilHealthy), "done>done", ""},
		{"the drain whose place was not", model.Service, 2, oneOfTwoPlaced(1), DrainUntil(judge.UntilHealthy), unplaced, ""},
		{"alloc-wait whose place was not", model.Service, 2, oneOfTwoPlaced(1),
			FirstAllocation(judge.UntilHealthy, "", true), unplaced, ""},
		{"a namesake that ran all along leaves the group short", model.Service, 2, func(h *History) {
			old := h.Run("old", 0, "n1")
			h.Run("twin", 0, "n2")
			h.Drain("n1")
			h.Evict(old)
			h.Block(ByQueue)
		}, DrainUntil(judge.UntilHealthy), unplaced, ""},
	})
}

func TestReschedulesCountAlongTheChain(t *testing.T) {
	// No failure is ever seen without its successor.
	attempts := func(failures int, then func(*History, *model.Allocation)) func(*History) {
		return During(func(h *History, old *model.Allocation) {
			tip := h.Migrate(old, "try-0", "n2")
			for i := range failures {
				tip = h.Reschedule(h.Fail(tip), "try-"+string(rune('1'+i)), "n2")
			}
			then(h, tip)
		})
	}
	pending := func(*History, *model.Allocation) {}
	const limit = "failed>failed reschedule-limit"
	drain := DrainUntil(judge.UntilHealthy)
	TellStories(t, []Story{
		{"within the limit", model.Service, 1, attempts(1, pending), drain, "waiting>waiting alloc-pending", ""},
		{"past it, in a drain", model.Service, 1, attempts(2, pending), drain, limit, "pull of try-1 failed"},
		{"past it, in job-wait", model.Service, 1, attempts(2, pending),
			JobUntil("j", judge.UntilHealthy), limit, "pull of try-1 failed"},
		{"past it, in alloc-wait", model.Service, 1, attempts(2, pending),
			FirstAllocation(judge.UntilRunning, "", true), limit, "pull of try-1 failed"},
		{"past it, for one task", model.Service, 1, attempts(2, pending), FirstAllocation(judge.UntilRunning, "main", true), limit, ""},
		{"past it, by an operator's order", model.Service, 1, attempts(2, func(h *History, _ *model.Allocation) {
			h.State.Allocations[2].DesiredTransition.ForceReschedule = true
		}), JobUntil("j", judge.UntilHealthy), "waiting>waiting alloc-pending", ""},
		{"counted from the allocation that was asked for", model.Service, 1, attempts(2, func(h *History, _ *model.Allocation) {
			slices.Reverse(h.State.Allocations)
		}), FirstAllocation(judge.UntilRunning, "", true), "waiting>waiting alloc-pending", ""},
		{"past it, but healthy now", model.Service, 1,
			attempts(2, func(h *History, tip *model.Allocation) { h.Start(tip) }), drain, "done>done", ""},
		{"with the earlier failures collected", model.Service, 1, attempts(1, func(h *History, tip *model.Allocation) {
			h.Collect(h.State.Allocations[:2]...)
			AwaitsReschedule(h, tip)
		}), JobUntil("j", judge.UntilHealthy), limit, ""},
		{"with the earlier failures long ago", model.Service, 1, func(h *History) {
			first := h.Fail(h.Run("first", 0, "n1"))
			second := h.Start(h.Reschedule(first, "second", "n2"))
			h.Collect(first)
			h.Wait(48 * time.Hour)
			AwaitsReschedule(h, second)
		}, JobUntil("j", judge.UntilHealthy), "waiting>waiting reschedule-pending", ""},
	})
}
