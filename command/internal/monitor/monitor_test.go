package monitor

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

type noteResults struct{ Note string }

func (noteResults) Headline() string { return "All is well" }

func (r noteResults) Summary(verdict.Names) [][]string {
	if r.Note == "" {
		return nil
	}
	return [][]string{{"Job", "Node", "Note"}, {"a|b", "", r.Note}}
}

// printed is a monitor's output, with "T" for the time at which it started.
type printed struct {
	stdout, stderr string
	code           int
}

// monitored runs a monitor on a fake clock, and closes it with the last verdict.
func monitored(t *testing.T, options Options, note string, run func(*Monitor) verdict.Verdict) (p printed) {
	t.Helper()
	synctest.Test(t, func(*testing.T) {
		var stdout, stderr strings.Builder
		start := time.Now()
		streams := NewStreams(&stdout, &stderr)
		m := New(streams.Ui(), streams, options)
		p.code = m.Close(context.Background(), "test", run(m), noteResults{note})
		synctest.Wait()
		stamps := strings.NewReplacer(start.Format(time.RFC3339), "T", start.Add(time.Minute).Format(time.RFC3339), "T+1m")
		p.stdout = stamps.Replace(stdout.String())
		p.stderr = stamps.Replace(stderr.String())
	})
	return p
}

func (p printed) want(t *testing.T, code int, stdout, stderr string) {
	t.Helper()
	if want := (printed{strings.TrimPrefix(stdout, "\n"), strings.TrimPrefix(stderr, "\n"), code}); p != want {
		t.Errorf("got exit code %d and\n%s--- stderr\n%s\nwant %d and\n%s--- stderr\n%s",
			p.code, p.stdout, p.stderr, code, want.stdout, want.stderr)
	}
}

func partIn(state verdict.State, message string, details ...string) verdict.Part {
	return verdict.Part{State: state, Reason: verdict.Because("code", verdict.Subject{JobID: message[:1]}, message, details...)}
}

func verdictOf(parts ...verdict.Part) verdict.Verdict { return verdict.Verdict{Parts: parts} }

func TestOnlyChangesArePrinted(t *testing.T) {
	monitored(t, Options{}, "fine", func(m *Monitor) (v verdict.Verdict) {
		m.say(Heading, "Waiting")
		for _, a := range []string{"a starts", "a starts", "a runs", "a starts"} {
			v = verdictOf(partIn(verdict.Waiting, a), partIn(verdict.Done, "b is done"))
			fact := verdict.Event{Code: verdict.EventReplaced, Message: "a fact"}
			v.Events = []verdict.Event{fact, fact}
			m.Show(v, "")
		}
		return verdictOf(v.Parts[1])
	}).want(t, 0, `
==> T: Waiting
    T: a fact
    T: a starts
    T: b is done
    T: a runs
    T: a starts
==> T: All is well

Job  Node  Note
a|b  -     fine
`, "")
}

func troubled(m *Monitor) verdict.Verdict {
	v := verdictOf(partIn(verdict.Failed, "a failed", "why"),
		partIn(verdict.Unplaced, "b has no room"), partIn(verdict.Waiting, "c starts"))
	v.Warnings = []verdict.Reason{verdict.Because("odd", verdict.Subject{}, "d is odd")}
	m.Show(v, "")
	m.Show(v, "")
	return v
}

const troubles = `
==> T: Warning: d is odd
==> T: Error: a failed
    T:   why
==> T: Error: b has no room
==> T: Still open:
    T:   c starts
`

func TestTroubleGoesToStandardErrorOnce(t *testing.T) {
	monitored(t, Options{}, "", troubled).want(t, 2, "    T: c starts\n", troubles)
	monitored(t, Options{Quiet: true}, "no table", troubled).want(t, 2, "", troubles)
}

func TestJSONIsOneDocument(t *testing.T) {
	monitored(t, Options{JSON: true}, "fine", troubled).want(t, 2, `
{
  "Command": "test",
  "Outcome": "unplaced",
  "ExitCode": 2,
  "Reasons": [
    {
      "Code": "code",
      "JobID": "b",
      "Message": "b has no room"
    },
    {
      "Code": "code",
      "JobID": "a",
      "Message": "a failed",
      "Details": [
        "why"
      ]
    },
    {
      "Code": "code",
      "JobID": "c",
      "Message": "c starts"
    }
  ],
  "Warnings": [
    {
      "Code": "odd",
      "Message": "d is odd"
    }
  ],
  "Note": "fine"
}
`, "    T: c starts"+troubles)
}

func TestNoEvidenceIsNoSuccess(t *testing.T) {
	monitored(t, Options{}, "", func(*Monitor) verdict.Verdict { return verdict.Verdict{} }).want(t, 1, "", "")
}

func TestAReminderComesEachMinute(t *testing.T) {
	monitored(t, Options{}, "", func(m *Monitor) verdict.Verdict {
		done := partIn(verdict.Done, "b is done")
		m.Show(verdictOf(partIn(verdict.Waiting, "a starts"), done), "")
		time.Sleep(time.Minute)
		synctest.Wait()
		return verdictOf(done)
	}).want(t, 0, `
    T: a starts
    T: b is done
==> T+1m: Still waiting after 1m0s, with 1 of 2 done:
    T+1m:   a starts
==> T+1m: All is well
`, "")
}

func TestColourIsForcedOrForbidden(t *testing.T) {
	done := func(*Monitor) verdict.Verdict { return verdictOf(partIn(verdict.Done, "done")) }
	monitored(t, Options{ForceColor: true}, "", done).want(t, 0, "==> T: \x1b[1mAll is well\x1b[22m\n", "")
	monitored(t, Options{ForceColor: true, NoColor: true}, "", done).want(t, 0, "==> T: All is well\n", "")
}

func TestTasksAreTraced(t *testing.T) {
	exit := model.TaskEvent{Type: model.EventTerminated, Time: 1, ExitCode: 7, DisplayMessage: "Exit Code: 7"}
	run := func(m *Monitor) verdict.Verdict {
		m.Tasks = true
		v := verdictOf(partIn(verdict.Done, "done"))
		for i, state := range []model.TaskState{
			{State: model.TaskRunning},
			{State: model.TaskPending, Restarts: 1, Events: []model.TaskEvent{exit}},
			{State: model.TaskRunning, Restarts: 1, Events: []model.TaskEvent{exit}},
		} {
			a := &model.Allocation{ID: "e2fc0b3b-7a1c", ModifyIndex: uint64(i + 1), TaskStates: map[string]model.TaskState{"main": state}}
			m.Show(verdict.Verdict{Traced: []*model.Allocation{a, a}}, "")
		}
		return v
	}
	const lines = `
    T: Task "main" of "e2fc0b3b" is running
    T: Task "main" of "e2fc0b3b" exited with code 7
    T: Task "main" of "e2fc0b3b" restarts (restart 1)
    T: Task "main" of "e2fc0b3b" is pending
    T: Task "main" of "e2fc0b3b" is running
==> T: All is well
`
	monitored(t, Options{}, "", run).want(t, 0, lines, "")
	verbose := strings.NewReplacer(`b" exited with code 7`, `b-7a1c": Terminated: Exit Code: 7`, `b"`, `b-7a1c"`).Replace(lines)
	monitored(t, Options{Verbose: true}, "", run).want(t, 0, verbose, "")
}

func TestOtherPeoplesTextIsCleaned(t *testing.T) {
	const token = "3f2c1a9e-0000-4000-8000-5ec2e7000000"
	const text = "a\x1b[2J\x1b]0;title\a\r\n==> b\x00\u009b\u202e " + token
	run := func(*Monitor) verdict.Verdict { return verdictOf(partIn(verdict.Failed, text, text)) }
	monitored(t, Options{Secrets: []string{"", token}}, text, run).want(t, 1, `

Job  Node  Note
a|b  -     a ==> b [token]
`, `
==> T: Error: a ==> b [token]
    T:   a ==> b [token]
`)
	var got struct{ Note string }
	p := monitored(t, Options{JSON: true, Secrets: []string{token}}, `C:\new`+"\x1b\u009b "+token, run)
	if err := json.Unmarshal([]byte(p.stdout), &got); err != nil ||
		got.Note != `C:\new [token]` || strings.Contains(p.stdout+p.stderr, token) {
		t.Errorf("got %v and\n%s", err, p.stdout)
	}
}

func TestLongTextIsCutBetweenCharacters(t *testing.T) {
	if got := clean("aé"+strings.Repeat("x", 100), 2); got != "a..." {
		t.Errorf("got %q", got)
	}
}

func FuzzClean(f *testing.F) {
	f.Add("a\x1b[1m\xff\u0085\n")
	f.Fuzz(func(t *testing.T, text string) {
		got := clean(text, 20)
		if !utf8.ValidString(got) || strings.ContainsFunc(got, unicode.IsControl) || utf8.RuneCountInString(got) > 23 {
			t.Fatalf("%q became %q", text, got)
		}
	})
}

func TestAnEventShowsWholeIDsOnlyWhenVerbose(t *testing.T) {
	const whole = "5fd4e3b1-7a09-4c1e-9a55-0d7c1f2e3a4b"
	for verbose, want := range map[bool]string{false: `"5fd4e3b1" (100%d)`, true: `"` + whole + `" (100%d)`} {
		p := monitored(t, Options{Verbose: verbose}, "", func(m *Monitor) verdict.Verdict {
			m.Tell(detail("%q (%s)", id(whole), "100%d"))
			return verdict.Passed()
		})
		if !strings.Contains(p.stdout, want) {
			t.Errorf("verbose=%t: %s", verbose, p.stdout)
		}
	}
}
