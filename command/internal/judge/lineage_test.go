package judge

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// keptAfterDisconnect gives an original that still points at its dismissed stand-in.
func keptAfterDisconnect(h *history) (original, standIn *model.Allocation) {
	original = h.run("a", 0, "n1")
	standIn = h.start(h.standIn(original, "b", "n2"))
	h.reconnect(original, standIn)
	return original, standIn
}

func TestWhoReplacesWhom(t *testing.T) {
	for name, c := range map[string]struct {
		play func(*history)
		// want has ">" for Nomad's links, and "~" for the others.
		want string
	}{
		"a migration": {func(h *history) { h.migrate(h.run("a", 0, "n1"), "b", "n2") }, "a>b"},
		"disconnected": {func(h *history) {
			a := h.run("a", 0, "n1")
			a.ClientStatus = model.ClientUnknown
			h.standIn(a, "b", "n2")
		}, "a>b"},
		"kept": {func(h *history) { keptAfterDisconnect(h) }, ""},
		"kept, and disconnected again": {func(h *history) {
			a, _ := keptAfterDisconnect(h)
			a.ClientStatus = model.ClientUnknown
		}, ""},
		"kept, then failed": {func(h *history) {
			a, _ := keptAfterDisconnect(h)
			h.fail(a)
			h.place("c", 0, "n3")
		}, "a~c"},
		"kept, its stand-in collected, then drained": {func(h *history) {
			a, b := keptAfterDisconnect(h)
			h.collect(b)
			h.evict(a)
			h.place("c", 0, "n3")
		}, "a~c"},
		"kept over a second stand-in, then drained": {func(h *history) {
			a := h.run("a", 0, "n1")
			h.reconnect(a, h.reschedule(h.fail(h.standIn(a, "b", "n2")), "c", "n2"))
			h.evict(a)
		}, "b>c"},
		"kept over a stand-in that failed, then drained": {func(h *history) {
			a := h.run("a", 0, "n1")
			h.fail(h.standIn(a, "b", "n2"))
			h.event(a, model.TaskRunning, model.TaskEvent{Type: model.EventReconnected})
			h.evict(a)
		}, ""},
		"kept, then migrated": {func(h *history) {
			a, _ := keptAfterDisconnect(h)
			h.migrate(a, "c", "n3")
		}, "a>c"},
		"not kept": {func(h *history) {
			a := h.run("a", 0, "n1")
			h.start(h.standIn(a, "b", "n2"))
			h.event(a, model.TaskRunning, model.TaskEvent{Type: model.EventReconnected})
			h.stop(a, "alloc not needed due to job update")
		}, "a>b"},
		"a sibling's replacement is not borrowed": {func(h *history) {
			a := h.run("a", 0, "n1")
			b := h.run("b", 1, "n2")
			h.evict(a)
			h.migrate(b, "c", "n3")
		}, "b>c"},
		"two vacant places, one newcomer": {func(h *history) {
			a := h.run("a", 0, "n1")
			b := h.run("b", 1, "n2")
			h.evict(a)
			h.evict(b)
			h.place("c", 0, "n3")
		}, "a~c"},
		"under another name": {func(h *history) {
			h.evict(h.run("a", 5, "n1"))
			h.place("b", 0, "n3")
		}, "a~b"},
		"a sibling that came before": {func(h *history) {
			a := h.run("a", 0, "n1")
			h.run("b", 1, "n2")
			h.evict(a)
		}, ""},
		"a name used three times": {func(h *history) {
			h.stop(h.run("a", 0, "n1"), "alloc not needed due to job update")
			h.evict(h.run("b", 0, "n1"))
			h.place("c", 0, "n2")
		}, "a~b b~c"},
		"a canary is no replacement": {func(h *history) {
			a := h.run("a", 0, "n1")
			canaryOn(h, "b", "n2")
			h.evict(a)
		}, ""},
		"a canary's replacement, since promoted": {func(h *history) {
			h.evict(h.start(canaryOn(h, "a", "n1")))
			h.place("b", 0, "n2")
		}, "a~b"},
	} {
		h := newHistory(model.Service, 2)
		c.play(h)
		job := h.recording().jobs.view(h.state.Key)
		var matches []string
		for _, a := range job.allocations {
			if next := job.linked(a); next != nil {
				matches = append(matches, a.ID+">"+next.ID)
			} else if next := job.next(a); next != nil {
				matches = append(matches, a.ID+"~"+next.ID)
			}
		}
		if got := strings.Join(matches, " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestEveryCommandGoesByTheSameMatches(t *testing.T) {
	kept := func(h *history) {
		keptAfterDisconnect(h)
		h.delay(model.TriggerDisconnectTimeout)
	}
	oneOfTwoPlaced := func(index int) func(*history) {
		return withSibling(func(h *history, old, sibling *model.Allocation) {
			h.drain("n2")
			h.evict(old)
			h.evict(sibling)
			h.block(byQueue)
			h.run("new", index, "n3")
		})
	}
	const unplaced = "waiting>unplaced placement-blocked"
	tellStories(t, []story{
		{"job-wait on a kept original", model.Service, 1, kept, jobUntil("j", UntilHealthy), "done>done", ""},
		{"alloc-wait on a kept original", model.Service, 1, kept, firstAllocation(UntilHealthy, "", true), "done>done", ""},
		{"a kept original has not stopped", model.Service, 1, kept, firstAllocation(UntilStopped, "", true), "waiting>waiting alloc-running", ""},
		{"kept batch work is not over", model.Batch, 1, kept, jobUntil("j", UntilComplete), "waiting>waiting alloc-running", ""},
		{"a kept original is drained, and its placement dropped", model.Service, 1, func(h *history) {
			kept(h)
			h.drain("n1")
			h.evict(h.state.Allocations[0])
		}, drainUntil(UntilHealthy), "waiting>unplaced placement-dropped", ""},
		{"the drain whose place was filled", model.Service, 2, oneOfTwoPlaced(0), drainUntil(UntilHealthy), "done>done", ""},
		{"the drain whose place was not", model.Service, 2, oneOfTwoPlaced(1), drainUntil(UntilHealthy), unplaced, ""},
		{"alloc-wait whose place was not", model.Service, 2, oneOfTwoPlaced(1), firstAllocation(UntilHealthy, "", true), unplaced, ""},
		{"a namesake that ran all along leaves the group short", model.Service, 2, func(h *history) {
			old := h.run("old", 0, "n1")
			h.run("twin", 0, "n2")
			h.drain("n1")
			h.evict(old)
			h.block(byQueue)
		}, drainUntil(UntilHealthy), unplaced, ""},
	})
}

func TestReschedulesCountAlongTheChain(t *testing.T) {
	// No failure is ever seen without its successor.
	attempts := func(failures int, then func(*history, *model.Allocation)) func(*history) {
		return during(func(h *history, old *model.Allocation) {
			tip := h.migrate(old, "try-0", "n2")
			for i := range failures {
				tip = h.reschedule(h.fail(tip), "try-"+string(rune('1'+i)), "n2")
			}
			then(h, tip)
		})
	}
	pending := func(*history, *model.Allocation) {}
	const limit = "failed>failed reschedule-limit"
	drain := drainUntil(UntilHealthy)
	tellStories(t, []story{
		{"within the limit", model.Service, 1, attempts(1, pending), drain, "waiting>waiting alloc-pending", ""},
		{"past it, in a drain", model.Service, 1, attempts(2, pending), drain, limit, "pull of try-1 failed"},
		{"past it, in job-wait", model.Service, 1, attempts(2, pending), jobUntil("j", UntilHealthy), limit, "pull of try-1 failed"},
		{"past it, in alloc-wait", model.Service, 1, attempts(2, pending), firstAllocation(UntilRunning, "", true), limit, "pull of try-1 failed"},
		{"past it, for one task", model.Service, 1, attempts(2, pending), firstAllocation(UntilRunning, "main", true), limit, ""},
		{"past it, by an operator's order", model.Service, 1, attempts(2, func(h *history, _ *model.Allocation) {
			h.state.Allocations[2].DesiredTransition.ForceReschedule = true
		}), jobUntil("j", UntilHealthy), "waiting>waiting alloc-pending", ""},
		{"counted from the allocation that was asked for", model.Service, 1, attempts(2, func(h *history, _ *model.Allocation) {
			slices.Reverse(h.state.Allocations)
		}), firstAllocation(UntilRunning, "", true), "waiting>waiting alloc-pending", ""},
		{"past it, but healthy now", model.Service, 1, attempts(2, func(h *history, tip *model.Allocation) { h.start(tip) }), drain, "done>done", ""},
		{"with the earlier failures collected", model.Service, 1, attempts(1, func(h *history, tip *model.Allocation) {
			h.collect(h.state.Allocations[:2]...)
			awaitsReschedule(h, tip)
		}), jobUntil("j", UntilHealthy), limit, ""},
		{"with the earlier failures long ago", model.Service, 1, func(h *history) {
			first := h.fail(h.run("first", 0, "n1"))
			second := h.start(h.reschedule(first, "second", "n2"))
			h.collect(first)
			h.wait(48 * time.Hour)
			awaitsReschedule(h, second)
		}, jobUntil("j", UntilHealthy), "waiting>waiting reschedule-pending", ""},
	})
}
