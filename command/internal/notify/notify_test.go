package notify

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// listener is a machine whose -notify command takes a while, and then exits with a code.
type listener struct {
	host.Local
	takes   time.Duration
	code    int
	runtime string

	mu     sync.Mutex
	events []Event
}

func (l *listener) Getenv(string) string { return l.runtime }

func (l *listener) Feed(ctx context.Context, _ string, input []byte, _ io.Writer) (int, error) {
	if err := cluster.Sleep(ctx, l.takes); err != nil {
		return -1, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events, Event{})
	return l.code, json.Unmarshal(input, &l.events[len(l.events)-1])
}

func (l *listener) heard() string {
	var kinds []Kind
	for _, event := range l.events {
		kinds = append(kinds, event.Event)
	}
	return fmt.Sprint(kinds)
}

type noResults struct{}

func (noResults) Headline() string                 { return "" }
func (noResults) Summary(verdict.Names) [][]string { return nil }

// command runs a body as a command's frame does, and gives what was printed.
func (l *listener) command(t *testing.T, body func(*Notifier, *monitor.Monitor) verdict.Verdict) string {
	var printed strings.Builder
	streams := monitor.NewStreams(io.Discard, &printed)
	mon := monitor.New(streams.Ui(), streams, monitor.Options{Secrets: []string{"the-secret-token"}})
	n := New(host.With(t.Context(), l), mon, "node-reboot", Options{Command: "tell", After: time.Hour})
	v := body(n, mon)
	n.Close(v)
	mon.Close(t.Context(), "", v, noResults{})
	return printed.String()
}

func failing(code verdict.Code) func(*Notifier, *monitor.Monitor) verdict.Verdict {
	return func(n *Notifier, _ *monitor.Monitor) verdict.Verdict {
		n.About(&Target{ID: "1", Name: "web-1"}, "")
		n.Tell(Started, nil)
		return verdict.Of(verdict.Failed, verdict.Because(code, verdict.Subject{}, "It said the-secret-token"))
	}
}

func TestEventsArriveInOrderAndWithoutTheToken(t *testing.T) {
	l := &listener{}
	l.command(t, failing(verdict.CodeTimeout))
	if l.heard() != "[started failed]" {
		t.Fatal(l.heard())
	}
	last := l.events[1]
	if last.Target.Name != "web-1" || last.Reasons[0].Code != verdict.CodeTimeout ||
		strings.Contains(fmt.Sprint(last), "secret-token") {
		t.Errorf("%+v", last)
	}
}

func TestACommandThatSomebodyStoppedHasNotFailed(t *testing.T) {
	l := &listener{}
	l.command(t, failing(verdict.CodeInterrupted))
	if l.heard() != "[started]" {
		t.Error(l.heard())
	}
}

func TestACommandThatHangsCostsTenSecondsAtTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		printed := (&listener{takes: time.Hour}).command(t, func(n *Notifier, _ *monitor.Monitor) verdict.Verdict {
			for range 100 {
				n.Tell(Back, nil)
			}
			if time.Since(began) > 0 {
				t.Error("Tell waited")
			}
			return verdict.Passed()
		})
		if took := time.Since(began); took > limit || !strings.Contains(printed, "did not end") {
			t.Errorf("after %s: %s", took, printed)
		}
	})
}

func TestEachStretchWithoutProgressIsToldOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &listener{}
		l.command(t, func(_ *Notifier, mon *monitor.Monitor) verdict.Verdict {
			for i, stretch := range []time.Duration{59 * time.Minute, 3 * time.Hour, 59 * time.Minute, 61 * time.Minute} {
				message := fmt.Sprint("step ", i)
				mon.Show(verdict.Of(verdict.Waiting, verdict.Because(verdict.CodeFrozen, verdict.Subject{}, message)), message)
				time.Sleep(stretch)
			}
			return verdict.Passed()
		})
		if l.heard() != "[stuck stuck]" || !strings.Contains(l.events[0].Message, "step 1") {
			t.Errorf("%+v", l.events)
		}
	})
}

func TestAUnitDoesNotRepeatTroubleThatWasHeard(t *testing.T) {
	l := &listener{runtime: t.TempDir(), code: 1}
	if printed := l.command(t, failing(verdict.CodeTimeout)); !strings.Contains(printed, "exited with code 1") {
		t.Error(printed)
	}
	l.code = 0
	l.command(t, failing(verdict.CodeTimeout))
	l.command(t, failing(verdict.CodeTimeout))
	l.command(t, failing(verdict.CodeDenied))
	if l.heard() != "[started failed started failed started started failed]" {
		t.Error(l.heard())
	}
}
