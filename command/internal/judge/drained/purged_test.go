package drained_test

import (
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestWhenAPurgeKeepsANodeUnsafe(t *testing.T) {
	node := &model.Node{ID: "n1"}
	unbounded := verdict.Passed()
	unbounded.Add(judge.Failed(verdict.CodeStopUnbounded, verdict.Subject{NodeID: "n1", AllocID: "a"}, ""))
	sighted := func(leftovers ...model.Leftover) drained.Purges {
		return drained.Purges{Sighted: true, Leftovers: leftovers}
	}
	afar := func(age time.Duration) drained.Purges {
		return drained.Purges{Recent: []drained.Purge{{Allowance: time.Minute, Age: age}}}
	}
	for name, c := range map[string]struct {
		drain  verdict.Verdict
		purges drained.Purges
		// now is the state at once, and later after any grace period.
		now, later verdict.State
	}{
		"its processes run": {verdict.Passed(),
			sighted(model.Leftover{Processes: []string{"7"}}), verdict.Waiting, verdict.Waiting},
		"only its directory is left":   {verdict.Passed(), sighted(model.Leftover{}), verdict.Waiting, verdict.Done},
		"its poststop task has ended":  {unbounded, sighted(), verdict.Done, verdict.Done},
		"which cannot be seen":         {unbounded, drained.Purges{}, verdict.Failed, verdict.Failed},
		"it may still be stopping":     {verdict.Passed(), afar(time.Second), verdict.Waiting, verdict.Waiting},
		"its longest shutdown is over": {verdict.Passed(), afar(time.Minute), verdict.Done, verdict.Done},
	} {
		v := drained.WithPurges(c.drain, c.purges, node, nil, verdict.Names{})
		later := v.Ripen(func(verdict.Key) time.Duration { return time.Hour })
		if v.State(false) != c.now || later.State(false) != c.later {
			t.Errorf("%s: %s and then %s, want %s and %s", name, v.State(false), later.State(false), c.now, c.later)
		}
	}
}

func TestAClientStopsPurgedAllocationsTwoAtATime(t *testing.T) {
	for count, want := range map[int]time.Duration{1: 23 * time.Second, 2: 23 * time.Second, 5: 63 * time.Second} {
		job := &model.Job{TaskGroups: []*model.TaskGroup{{Count: count, ShutdownDelay: 20 * time.Second}}}
		if got := drained.AllowanceOf(job, nil); got != want {
			t.Errorf("%d instances get %s, want %s", count, got, want)
		}
	}
}
