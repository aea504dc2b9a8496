package fleet_test

import (
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// standingAfter is how a verdict stands once its parts have lasted for a while.
func standingAfter(v verdict.Verdict, lasted time.Duration) (verdict.State, verdict.Code) {
	v = v.Ripen(func(verdict.Key) time.Duration { return lasted })
	for _, part := range v.Parts {
		if part.IsFailure() {
			return v.State(false), part.Code
		}
	}
	return v.State(false), ""
}

func TestAHookThatWasCutOffFailsOnlyOnANodeThatStaysUp(t *testing.T) {
	node := func(status model.NodeStatus, fingerprinted int64) *model.Node {
		return &model.Node{ID: "n", Status: status, Drivers: map[string]model.Driver{"exec": {UpdateTime: time.Unix(0, fingerprinted)}}}
	}
	answers := &model.HostStats{}
	for name, c := range map[string]struct {
		node   *model.Node
		stats  *model.HostStats
		lasted time.Duration
		state  verdict.State
		code   verdict.Code
	}{
		"up, within the grace":  {node(model.NodeReady, 5), answers, time.Second, verdict.Waiting, ""},
		"up, after it":          {node(model.NodeReady, 5), answers, time.Hour, verdict.Failed, verdict.CodeHookFailed},
		"its agent has stopped": {node(model.NodeReady, 5), nil, time.Hour, verdict.Waiting, ""},
		"down":                  {node(model.NodeDown, 5), nil, time.Hour, verdict.Waiting, ""},
		"removed":               {nil, nil, time.Hour, verdict.Waiting, ""},
		"restarted":             {node(model.NodeReady, 6), answers, time.Hour, verdict.Done, ""},
	} {
		returned := fleet.Returned("n", c.node, c.stats, model.Baseline{Drivers: 5}, fleet.RestartAgent, judge.Goal{})
		if state, code := standingAfter(fleet.CutOff(returned, c.node, time.Minute, nil), c.lasted); state != c.state ||
			code != c.code {
			t.Errorf("%s: got %s %q, want %s %q", name, state, code, c.state, c.code)
		}
	}
}

func TestWhatASoakForgives(t *testing.T) {
	known := verdict.Subject{AllocID: "known"}
	soak := fleet.Soak{NodeID: "n", For: time.Minute, Healthy: map[string]bool{known.AllocID: true}}
	away := judge.Waiting(verdict.CodeNodeNotReady, verdict.Subject{NodeID: "n"}, "away")
	for name, c := range map[string]struct {
		part   verdict.Part
		lasted time.Duration
		state  verdict.State
		code   verdict.Code
	}{
		"healthy so far":         {judge.Done(known, ""), time.Second, verdict.Waiting, ""},
		"healthy throughout":     {judge.Done(known, ""), time.Minute, verdict.Done, ""},
		"a restart":              {judge.Waiting(verdict.CodeHealthPending, known, ""), 0, verdict.Failed, verdict.CodeSoakFailed},
		"a red check":            {judge.Waiting(verdict.CodeCheckFailing, known, ""), 0, verdict.Failed, verdict.CodeSoakFailed},
		"checks that are unread": {judge.Waiting(verdict.CodeChecksUnread, known, ""), time.Minute, verdict.Waiting, ""},
		"a new version": {judge.Waiting(verdict.CodeHealthPending, verdict.Subject{AllocID: "new"}, ""),
			time.Hour, verdict.Waiting, ""},
		"a failure":             {judge.Failed(verdict.CodeAllocFailed, known, ""), 0, verdict.Failed, verdict.CodeAllocFailed},
		"a missed answer":       {away, time.Second, verdict.Waiting, ""},
		"an agent that is gone": {away, 10 * time.Second, verdict.Failed, verdict.CodeSoakFailed},
	} {
		v := fleet.Soaked(verdict.Verdict{Parts: []verdict.Part{c.part}}, soak)
		if state, code := standingAfter(v, c.lasted); state != c.state || code != c.code {
			t.Errorf("%s: got %s %q, want %s %q", name, state, code, c.state, c.code)
		}
	}
}

func TestWhatEndsSteering(t *testing.T) {
	eval := func(id, job string, status model.EvalStatus) *model.Evaluation {
		return &model.Evaluation{ID: id, Namespace: model.DefaultNamespace, JobID: job, Status: status}
	}
	before := []*model.Evaluation{eval("1", "huge", model.EvalBlocked), eval("2", "logs", model.EvalComplete)}
	pinned := func(key model.JobKey) bool { return key.ID == "quorum" }
	for name, c := range map[string]struct {
		now  *model.Evaluation
		want string
	}{
		"nothing new":              {before[1], ""},
		"blocked again, as before": {eval("3", "huge", model.EvalBlocked), ""},
		"a pinned job waits":       {eval("3", "quorum", model.EvalBlocked), ""},
		"another job blocks":       {eval("3", "web", model.EvalBlocked), `job "web" finds no room`},
		"a system job is updated":  {eval("3", "logs", model.EvalPending), `system job "logs" has changed`},
	} {
		if got := fleet.SteeringHarm(before, []*model.Evaluation{before[0], c.now}, pinned); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
