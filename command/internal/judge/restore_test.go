package judge

import (
	"slices"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestOwnership(t *testing.T) {
	ours := model.DrainMark{WasEligible: true}.Meta()
	resent := model.DrainMark{WasEligible: true, Resent: 1}.Meta()
	const set, updated, complete, noise = eventDrainSet, eventDrainUpdated, eventDrainComplete, "Node heartbeat missed"
	for name, c := range map[string]struct {
		meta     map[string]string
		status   model.DrainStatus
		events   []string
		wantOurs bool
	}{
		"finished":                     {ours, model.DrainComplete, []string{set, complete, noise}, true},
		"under way":                    {ours, "draining", []string{set}, true},
		"under way, its start too old": {ours, "draining", []string{noise}, true},
		"only its end is left":         {ours, model.DrainComplete, []string{complete, noise}, true},
		"no event is left":             {ours, model.DrainComplete, []string{noise}, false},
		"earlier changes do not count": {ours, model.DrainComplete, []string{eventIneligible, eventEligible, set, complete}, true},
		"taken out again":              {ours, model.DrainComplete, []string{set, complete, eventEligible, eventIneligible}, false},
		"sent again by us":             {resent, model.DrainComplete, []string{set, updated, complete}, true},
		"taken over":                   {ours, model.DrainComplete, []string{set, updated, complete}, false},
		"sent again, then taken over":  {resent, model.DrainComplete, []string{set, updated, updated, complete}, false},
		"cancelled":                    {ours, model.DrainCanceled, []string{set}, false},
		"an operator's":                {map[string]string{"message": "disk"}, model.DrainComplete, []string{set, complete}, false},
		"from a newer release":         {map[string]string{"nomad-ext.version": "2"}, model.DrainComplete, []string{set, complete}, false},
	} {
		node := &model.Node{SchedulingEligibility: model.Ineligible, Drain: c.status == "draining", LastDrain: &model.LastDrain{Status: c.status, Meta: c.meta}}
		for _, message := range c.events {
			node.Events = append(node.Events, model.NodeEvent{Message: message})
		}
		if mark, why := Ownership(node); (mark != nil) != c.wantOurs || (why == "") != c.wantOurs || WasEligible(node) != c.wantOurs {
			t.Errorf("%s: got %+v, %q", name, mark, why)
		}
	}
	if mark, _ := Ownership(&model.Node{}); mark != nil {
		t.Error("a node that was never drained counts as ours")
	}
}

func TestReady(t *testing.T) {
	with := func(status model.NodeStatus, driver model.Driver) *model.Node {
		return &model.Node{Status: status, Drivers: map[string]model.Driver{"docker": driver}}
	}
	healthy := model.Driver{Detected: true, Healthy: true}
	answers := &model.HostStats{}
	for name, c := range map[string]struct {
		node  *model.Node
		stats *model.HostStats
		want  verdict.State
	}{
		"ready":                 {with(model.NodeReady, healthy), answers, verdict.Done},
		"driver not installed":  {with(model.NodeReady, model.Driver{}), answers, verdict.Done},
		"driver unhealthy":      {with(model.NodeReady, model.Driver{Detected: true}), answers, verdict.Waiting},
		"agent does not answer": {with(model.NodeReady, healthy), nil, verdict.Waiting},
		"down":                  {with(model.NodeDown, healthy), answers, verdict.Waiting},
		"unknown status":        {with("initializing", healthy), answers, verdict.Waiting},
		"not registered":        {nil, nil, verdict.Waiting},
	} {
		if v := Ready("n", c.node, c.stats, Goal{}); v.State(false) != c.want || v.Has(verdict.CodeNodeNotReady) != (c.want == verdict.Waiting) {
			t.Errorf("%s: got %+v", name, v.Parts)
		}
	}
}

func TestInService(t *testing.T) {
	key := model.JobKey{Namespace: "default", ID: "logs"}
	evaluation := func(s *ServiceSnapshot, node string, status model.EvalStatus, metric *model.Metric) {
		index := uint64(20 + len(s.Evaluations[key]))
		e := &model.Evaluation{ID: node + string(status), NodeID: node, Status: status, CreateIndex: index, ModifyIndex: index, SnapshotIndex: index}
		if metric != nil {
			e.FailedTGAllocs = map[string]*model.Metric{"g": metric}
		}
		s.Evaluations[key] = append(s.Evaluations[key], e)
	}
	allocation := func(s *ServiceSnapshot, status model.ClientStatus, created uint64) {
		task := map[model.ClientStatus]model.TaskState{model.ClientRunning: {State: model.TaskRunning}, model.ClientFailed: {State: model.TaskDead, Failed: true}}
		s.Allocations = append(s.Allocations, &model.Allocation{
			ID: string(status), Namespace: key.Namespace, JobID: key.ID, JobType: model.System, TaskGroup: "g", NodeID: "n", CreateIndex: created,
			DesiredStatus: model.DesiredRun, ClientStatus: status, TaskStates: map[string]model.TaskState{"main": task[status]},
			Job: &model.Job{TaskGroups: []*model.TaskGroup{{Name: "g", Tasks: []*model.Task{{Name: "main"}}}}},
		})
	}
	fullOn := func(s *ServiceSnapshot, node string) {
		evaluation(s, "n", model.EvalComplete, &model.Metric{NodesExhausted: 1})
		evaluation(s, node, model.EvalBlocked, nil)
	}
	for name, c := range map[string]struct {
		change func(*ServiceSnapshot)
		// now is the state at once, and later that after every grace period.
		now, later verdict.State
		code       verdict.Code
	}{
		"running":              {func(s *ServiceSnapshot) { allocation(s, model.ClientRunning, 30) }, verdict.Done, verdict.Done, ""},
		"starting":             {func(s *ServiceSnapshot) { allocation(s, model.ClientPending, 30) }, verdict.Waiting, verdict.Waiting, verdict.CodeAllocPending},
		"failed":               {func(s *ServiceSnapshot) { allocation(s, model.ClientFailed, 30) }, verdict.Failed, verdict.Failed, verdict.CodeAllocFailed},
		"failed long ago":      {func(s *ServiceSnapshot) { allocation(s, model.ClientFailed, 10) }, verdict.Done, verdict.Done, ""},
		"not scheduled yet":    {func(s *ServiceSnapshot) { evaluation(s, "n", model.EvalPending, nil) }, verdict.Waiting, verdict.Waiting, verdict.CodePlacementPending},
		"evaluations may lag":  {func(s *ServiceSnapshot) { s.Evaluated = false }, verdict.Waiting, verdict.Done, ""},
		"constrained away":     {func(s *ServiceSnapshot) { evaluation(s, "n", model.EvalComplete, &model.Metric{NodesFiltered: 1}) }, verdict.Done, verdict.Done, ""},
		"no room here":         {func(s *ServiceSnapshot) { fullOn(s, "n") }, verdict.Waiting, verdict.Unplaced, verdict.CodePlacementBlocked},
		"no room on another":   {func(s *ServiceSnapshot) { fullOn(s, "other") }, verdict.Done, verdict.Done, ""},
		"scheduler gave up":    {func(s *ServiceSnapshot) { evaluation(s, "n", model.EvalFailed, nil) }, verdict.Failed, verdict.Failed, verdict.CodeEvalFailed},
		"down again":           {func(s *ServiceSnapshot) { s.Node.Status = model.NodeDown }, verdict.Waiting, verdict.Waiting, verdict.CodeNodeNotReady},
		"made ineligible anew": {func(s *ServiceSnapshot) { s.Node.SchedulingEligibility = model.Ineligible }, verdict.Failed, verdict.Failed, verdict.CodeNotOurs},
		"purged":               {func(s *ServiceSnapshot) { s.Node = nil }, verdict.Failed, verdict.Failed, verdict.CodeNodeGone},
	} {
		s := ServiceSnapshot{
			NodeID: "n", Node: &model.Node{ID: "n", Status: model.NodeReady, SchedulingEligibility: model.Eligible},
			Evaluations: map[model.JobKey][]*model.Evaluation{}, Evaluated: true,
		}
		evaluation(&s, "n", model.EvalComplete, nil)
		c.change(&s)
		v := InService(&Evidence{}, s, Goal{PlacementGrace: time.Minute})
		later := v.Ripen(func(verdict.Key) time.Duration { return time.Hour })
		var codes []verdict.Code
		for _, reason := range later.Reasons() {
			codes = append(codes, reason.Code)
		}
		if v.State(false) != c.now || later.State(false) != c.later || (c.code != "" && !slices.Equal(codes, []verdict.Code{c.code})) {
			t.Errorf("%s: %s, then %s with %v", name, v.State(false), later.State(false), codes)
		}
	}
}
