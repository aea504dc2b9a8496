package judge

import (
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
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
		"from a newer release":         {map[string]string{"nomad-ext.version": "3"}, model.DrainComplete, []string{set, complete}, false},
	} {
		node := &model.Node{SchedulingEligibility: model.Ineligible, Drain: c.status == "draining", LastDrain: &model.LastDrain{Status: c.status, Meta: c.meta}}
		for _, message := range c.events {
			node.Events = append(node.Events, model.NodeEvent{Message: message})
		}
		if mark, why := Ownership(node); (mark != nil) != c.wantOurs || (why == "") != c.wantOurs {
			t.Errorf("%s: got %+v, %q", name, mark, why)
		}
	}
	if mark, _ := Ownership(&model.Node{}); mark != nil {
		t.Error("a node that was never drained counts as ours")
	}
}

func TestReady(t *testing.T) {
	booted := time.Unix(1e9, 0)
	with := func(status model.NodeStatus, driver model.Driver) *model.Node {
		exec := model.Driver{Detected: true, Healthy: true, UpdateTime: booted.Add(time.Second)}
		return &model.Node{Status: status, Drivers: map[string]model.Driver{"docker": driver, "exec": exec}}
	}
	healthy := model.Driver{Detected: true, Healthy: true}
	answers := &model.HostStats{Timestamp: booted.Add(time.Minute).UnixNano(), Uptime: 60}
	rebootedSince := &model.HostStats{Timestamp: answers.Timestamp, Uptime: 5}
	hadDocker := DriverNeeds{Recorded: []string{"docker", "exec"}}
	const ready, notReady = "done>done", "waiting>waiting node-not-ready"
	for name, c := range map[string]struct {
		node  *model.Node
		stats *model.HostStats
		needs DriverNeeds
		want  string
	}{
		"ready":                     {with(model.NodeReady, healthy), answers, hadDocker, ready},
		"driver not installed":      {with(model.NodeReady, model.Driver{}), answers, DriverNeeds{}, ready},
		"driver unhealthy":          {with(model.NodeReady, model.Driver{Detected: true}), answers, DriverNeeds{}, notReady},
		"driver did not come back":  {with(model.NodeReady, model.Driver{}), answers, hadDocker, notReady},
		"driver plugin was removed": {with(model.NodeReady, healthy), answers, DriverNeeds{Recorded: []string{"podman"}}, notReady},
		"driver waived":             {with(model.NodeReady, model.Driver{}), answers, DriverNeeds{Recorded: hadDocker.Recorded, Waived: true}, ready + " !driver-missing"},
		"driver unhealthy before":   {with(model.NodeReady, model.Driver{Detected: true}), answers, DriverNeeds{Recorded: []string{"exec"}}, ready + " !driver-missing"},
		"drivers from before boot":  {with(model.NodeReady, healthy), rebootedSince, hadDocker, "waiting>done"},
		"agent does not answer":     {with(model.NodeReady, healthy), nil, hadDocker, notReady},
		"down":                      {with(model.NodeDown, healthy), answers, hadDocker, notReady},
		"unknown status":            {with("initializing", healthy), answers, hadDocker, notReady},
		"not registered":            {nil, nil, hadDocker, notReady},
	} {
		if got := summary(Ready("n", c.node, c.stats, c.needs, Goal{})); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
