package fleet_test

import (
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestARestartNeedsEvidence(t *testing.T) {
	at := func(seconds int64) time.Time { return time.Unix(1e9+seconds, 0) }
	node := func(exec, docker int64) *model.Node {
		return &model.Node{
			Status: model.NodeReady, Drivers: map[string]model.Driver{"exec": {UpdateTime: at(exec)}, "docker": {UpdateTime: at(docker)}},
		}
	}
	stats := func(now, uptime int64) *model.HostStats {
		return &model.HostStats{Timestamp: at(now).UnixNano(), Uptime: uptime}
	}
	before := fleet.Sample(model.Baseline{}, node(1, 2), stats(100, 100))

	for name, c := range map[string]struct {
		node  *model.Node
		stats *model.HostStats
		need  fleet.Restart
		want  verdict.State
	}{
		"ready is enough for none":            {node(1, 2), stats(110, 110), fleet.RestartNone, verdict.Done},
		"ready is not enough for agent":       {node(1, 2), stats(110, 110), fleet.RestartAgent, verdict.Waiting},
		"one driver's health changed":         {node(1, 105), stats(110, 110), fleet.RestartAgent, verdict.Waiting},
		"the agent restarted":                 {node(105, 105), stats(110, 110), fleet.RestartAgent, verdict.Done},
		"and has died since":                  {node(105, 105), nil, fleet.RestartAgent, verdict.Waiting},
		"but not its host":                    {node(105, 105), stats(110, 110), fleet.RestartHost, verdict.Waiting},
		"nor when its clock steps forward":    {node(105, 105), stats(170, 110), fleet.RestartHost, verdict.Waiting},
		"the host rebooted":                   {node(150, 150), stats(160, 20), fleet.RestartHost, verdict.Done},
		"and has been up longer than before":  {node(150, 150), stats(1000, 860), fleet.RestartHost, verdict.Done},
		"the node is not registered any more": {nil, nil, fleet.RestartAgent, verdict.Waiting},
	} {
		if got := fleet.Returned("id", c.node, c.stats, before, c.need, judge.Goal{}).State(false); got != c.want {
			t.Errorf("%s: %v, want %v", name, got, c.want)
		}
	}
}
