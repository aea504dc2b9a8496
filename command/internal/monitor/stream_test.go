package monitor

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

type headlineOnly struct{}

func (headlineOnly) Headline() string                 { return "the end" }
func (headlineOnly) Summary(verdict.Names) [][]string { return nil }

func TestNoReaderHoldsUpTheExit(t *testing.T) {
	for name, c := range map[string]struct {
		closed, interrupted bool
		most                time.Duration
	}{
		"closed":               {closed: true},
		"unread":               {most: 3 * readerPatience},
		"unread, and a signal": {interrupted: true, most: 500 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				out := writerFunc(func([]byte) (int, error) {
					if !c.closed {
						<-t.Context().Done()
					}
					return 0, errors.New("broken pipe")
				})
				interrupt, signal := context.WithCancel(context.Background())
				defer signal()
				if c.interrupted {
					signal()
				}
				m := newOn(out, out, Options{JSON: true})
				start := time.Now()
				for range 1000 {
					m.say(Detail, "progress")
				}
				code := m.Close(interrupt, "test", verdict.Of(verdict.Unplaced, verdict.Reason{}), headlineOnly{})
				if took := time.Since(start); code != 2 || took > c.most {
					t.Errorf("exit %d after %s", code, took)
				}
			})
		})
	}
}

func TestASlowReaderGetsEverything(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got bytes.Buffer
		m := newOn(writerFunc(func(p []byte) (int, error) {
			time.Sleep(time.Second)
			return got.Write(p)
		}), io.Discard, Options{})
		for range 1000 {
			m.say(Detail, "progress")
		}
		m.Close(context.Background(), "test", verdict.Passed(), headlineOnly{})
		if text := got.String(); strings.Count(text, "progress") != 1000 || !strings.HasSuffix(text, "the end\n") {
			t.Errorf("%d lines, ending %q", strings.Count(text, "\n"), text[max(0, len(text)-80):])
		}
	})
}

func newOn(stdout, stderr io.Writer, options Options) *Monitor {
	streams := NewStreams(stdout, stderr)
	return New(streams.Ui(), streams, options)
}
