package monitor

import (
	"strings"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestSilentWorkIsShown(t *testing.T) {
	working := func(m *Monitor, d time.Duration) {
		defer m.Doing(func() string { return "Reading" })()
		time.Sleep(d)
	}
	for name, c := range map[string]struct {
		run   func(*Monitor)
		lines int
	}{
		"quick work":      {func(m *Monitor) { working(m, 1900*time.Millisecond) }, 0},
		"slow work":       {func(m *Monitor) { working(m, 2500*time.Millisecond) }, 1},
		"at first often":  {func(m *Monitor) { working(m, 29*time.Second) }, 6},
		"and then seldom": {func(m *Monitor) { working(m, 2*time.Minute) }, 9},
		"quick work after a long rest": {func(m *Monitor) {
			time.Sleep(time.Minute)
			working(m, time.Second)
		}, 0},
		"work that talks": {func(m *Monitor) {
			for range 10 {
				working(m, time.Second)
				m.say(Detail, "More")
			}
		}, 0},
		"a wait shows its own": {func(m *Monitor) {
			m.Show(verdict.Verdict{Parts: []verdict.Part{partIn(verdict.Waiting, "open")}}, "open")
			working(m, 10*time.Second)
		}, 0},
	} {
		p := monitored(t, Options{}, "", func(m *Monitor) verdict.Verdict {
			c.run(m)
			return verdict.Passed()
		})
		if got := strings.Count(p.stdout, "Reading"); got != c.lines {
			t.Errorf("%s: got %d lines, want %d:\n%s", name, got, c.lines, p.stdout)
		}
	}
}

func TestAFailureOfANodeIsNotRepeatedAtTheEnd(t *testing.T) {
	p := monitored(t, Options{}, "", func(m *Monitor) verdict.Verdict {
		v := verdict.Verdict{Parts: []verdict.Part{partIn(verdict.Failed, "broken")}}
		m.Within("n1: ").Fail(v)
		m.Within("n2: ").Fail(v)
		v.Parts[0].NodeID = "n1"
		return v
	})
	p.want(t, 1, "", "==> T: n1: Error: broken\n==> T: n2: Error: broken\n")
}

func TestAWaitForTheSchedulerIsToldOnceAndOnlyIfItLasts(t *testing.T) {
	pending := verdict.Of(verdict.Waiting,
		verdict.Because(verdict.CodePlacementPending, verdict.Subject{JobID: "web"}, "Scheduling"))
	for lasts, want := range map[time.Duration]int{time.Second: 0, 3 * time.Second: 1} {
		p := monitored(t, Options{}, "", func(m *Monitor) verdict.Verdict {
			for range 4 {
				for range 2 {
					m.Show(pending, "")
					time.Sleep(lasts / 2)
				}
				m.Show(verdict.Of(verdict.Waiting, verdict.Because("other", verdict.Subject{}, "Starting")), "")
			}
			return verdict.Passed()
		})
		if got := strings.Count(p.stdout, "Scheduling"); got != want {
			t.Errorf("waits of %s were told %d times, want %d", lasts, got, want)
		}
	}
}

func TestALineNamesItsNodeOnce(t *testing.T) {
	p := monitored(t, Options{}, "", func(m *Monitor) verdict.Verdict {
		m.Within("n1: ").say(Detail, `Node "n1" is ready`)
		m.Within("n1: ").say(Detail, `Node "n10" has room`)
		return verdict.Passed()
	})
	p.want(t, 0, `
    T: Node "n1" is ready
    T: n1: Node "n10" has room
==> T: All is well
`, "")
}
