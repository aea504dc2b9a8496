package fleet_test

import (
	"testing"
	"time"

	. "github.com/nomad-ext/nomad-ext/command/internal/dev/judgetest"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestReady(t *testing.T) {
	booted := time.Unix(1e9, 0)
	with := func(status model.NodeStatus, driver model.Driver) *model.Node {
		exec := model.Driver{Detected: true, Healthy: true, UpdateTime: booted.Add(time.Second)}
		return &model.Node{Status: status, Drivers: map[string]model.Driver{"docker": driver, "exec": exec}}
	}
	healthy := model.Driver{Detected: true, Healthy: true}
	answers := &model.HostStats{Timestamp: booted.Add(time.Minute).UnixNano(), Uptime: 60}
	rebootedSince := &model.HostStats{Timestamp: answers.Timestamp, Uptime: 5}
	hadDocker := fleet.DriverNeeds{Recorded: []string{"docker", "exec"}}
	const ready, notReady = "done>done", "waiting>waiting node-not-ready"
	for name, c := range map[string]struct {
		node  *model.Node
		stats *model.HostStats
		needs fleet.DriverNeeds
		want  string
	}{
		"ready":                    {with(model.NodeReady, healthy), answers, hadDocker, ready},
		"driver not installed":     {with(model.NodeReady, model.Driver{}), answers, fleet.DriverNeeds{}, ready},
		"driver unhealthy":         {with(model.NodeReady, model.Driver{Detected: true}), answers, fleet.DriverNeeds{}, notReady},
		"driver did not come back": {with(model.NodeReady, model.Driver{}), answers, hadDocker, notReady},
		"driver plugin was removed": {with(model.NodeReady, healthy), answers,
			fleet.DriverNeeds{Recorded: []string{"podman"}}, notReady},
		"driver waived": {with(model.NodeReady, model.Driver{}), answers,
			fleet.DriverNeeds{Recorded: hadDocker.Recorded, Waived: true}, ready + " !driver-missing"},
		"driver unhealthy before": {with(model.NodeReady, model.Driver{Detected: true}), answers,
			fleet.DriverNeeds{Recorded: []string{"exec"}}, ready + " !driver-missing"},
		"drivers from before boot": {with(model.NodeReady, healthy), rebootedSince, hadDocker, "waiting>done"},
		"agent does not answer":    {with(model.NodeReady, healthy), nil, hadDocker, notReady},
		"down":                     {with(model.NodeDown, healthy), answers, hadDocker, notReady},
		"unknown status":           {with("initializing", healthy), answers, hadDocker, notReady},
		"not registered":           {nil, nil, hadDocker, notReady},
	} {
		if got := Summary(fleet.Ready("n", c.node, c.stats, c.needs, judge.Goal{})); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
