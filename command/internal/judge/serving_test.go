package judge_test

import (
	"slices"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func (s *healthScene) serving() judge.Instance {
	return judge.Serving(s.evidence(), s.alloc, judge.Goal{})
}

func TestWhatServes(t *testing.T) {
	good, bad := new(true), new(false)
	red := (*healthScene).red
	crashed := func(s *healthScene) {
		exit := model.TaskEvent{Type: model.EventTerminated, ExitCode: 1}
		s.alloc.TaskStates["main"] = model.TaskState{State: model.TaskPending, Restarts: 1, Events: []model.TaskEvent{exit}}
	}
	quietFor := func(d time.Duration) func(*healthScene) {
		return func(s *healthScene) { s.vitals.Agent = judge.AgentReport{State: judge.AgentQuiet, QuietFor: d} }
	}
	for name, c := range map[string]struct {
		status *bool
		change func(*healthScene)
		want   judge.ServingState
	}{
		"healthy":                {good, func(*healthScene) {}, judge.Serves},
		"red":                    {good, red, judge.Down},
		"red as it starts":       {nil, red, judge.Starting},
		"red as it restarts":     {good, func(s *healthScene) { red(s); s.restarted(time.Second) }, judge.Starting},
		"just gone quiet":        {good, quietFor(time.Second), judge.Unknown},
		"quiet":                  {good, quietFor(time.Minute), judge.Down},
		"its agent may be ahead": {good, func(s *healthScene) { s.vitals.Agent.State = judge.AgentAhead }, judge.Unknown},
		"dropped by Consul":      {good, func(s *healthScene) { s.vitals.Report = judge.CheckReport{Unlisted: true} }, judge.Down},
		"in maintenance":         {good, (*healthScene).maintained, judge.Down},
		"crashed":                {good, crashed, judge.Down},
		"failed":                 {good, func(s *healthScene) { s.alloc.ClientStatus = model.ClientFailed }, judge.Down},
		"not begun":              {nil, func(s *healthScene) { s.alloc.TaskStates = nil }, judge.Starting},
		"unhealthy":              {bad, red, judge.Down},
		"recovering":             {bad, func(s *healthScene) { s.vitals.Steady = 0 }, judge.Starting},
		"its job is unread":      {good, func(s *healthScene) { s.state.Specs = nil }, judge.Unknown},
		"its vitals are unread":  {good, func(s *healthScene) { s.unread = true }, judge.Unknown},
		"unhealthy, and unread":  {bad, func(s *healthScene) { s.unread = true }, judge.Unknown},
		"its node is cut off":    {good, func(s *healthScene) { s.alloc.ClientStatus = model.ClientUnknown }, judge.Unknown},
	} {
		s := newHealthScene(model.Service, c.status)
		c.change(s)
		got := s.serving()
		if got.State != c.want || (got.State != judge.Serves && got.Reason().Code == "") {
			t.Errorf("%s: got %d, want %d: %+v", name, got.State, c.want, got.Reason())
		}
	}
}

func TestAFailingCheckIsNamedEvenWhereItDoesNotCount(t *testing.T) {
	s := newHealthScene(model.Service, new(true))
	s.group.Update.HealthCheck = model.HealthByTaskStates
	s.red()
	if got := s.serving(); got.State != judge.Serves || !slices.Equal(got.Failing, []string{"door"}) || got.Passing != nil {
		t.Errorf("%+v", got)
	}
}

func TestAnInstanceServesInPartWhileOneOfItsServicesPasses(t *testing.T) {
	passing := model.Check{Name: "up", Service: "web", Status: model.CheckPassing}
	for failing, want := range map[string]bool{"metrics": true, "web": false, "": false} {
		s := newHealthScene(model.Service, new(true))
		s.red()
		s.vitals.Report.Checks = []model.Check{passing, {Name: "door", Service: failing, Status: model.CheckFailing}}
		if got := s.serving(); got.State != judge.Down || got.Partly != want {
			t.Errorf("with a failing check of %q: %+v", failing, got)
		}
	}
}
