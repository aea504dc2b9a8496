package cluster

import (
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestWhichAgentRunsHere(t *testing.T) {
	booted := time.Unix(1_000_000, 0)
	earlier := booted.Add(-time.Minute)
	node := &model.Node{ID: "1", Attributes: map[string]string{"unique.hostname": "web-1.example.com"}}
	stats := &model.HostStats{Uptime: 600, Timestamp: booted.Add(600500 * time.Millisecond).UnixNano()}
	for name, test := range map[string]struct {
		here      host.Place
		namesakes []*model.Node
		want      bool
	}{
		"its own host, by a public address": {here: host.Place{Hostname: "WEB-1", Booted: booted}, want: true},
		"a clone with the same name":        {here: host.Place{Hostname: "web-1", Booted: earlier}},
		"a host that booted with it":        {here: host.Place{Hostname: "web-2", Booted: booted}},
		"a container on it":                 {here: host.Place{Hostname: "3f2a", Booted: booted, Contained: true}, want: true},
		"a container elsewhere":             {here: host.Place{Hostname: "3f2a", Booted: earlier, Contained: true}},
		"a container that is another node": {
			here: host.Place{Hostname: "web-2", Booted: booted, Contained: true}, namesakes: []*model.Node{{ID: "2"}},
		},
		"its own host, with no uptime": {here: host.Place{Hostname: "web-1"}, want: true},
		"a task, with no uptime":       {here: host.Place{Hostname: "web-2", Contained: true}},
	} {
		if got := runsHere(test.here, node, stats, test.namesakes); got != test.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
	if runsHere(host.Place{Hostname: "web-1", Booted: booted}, node, nil, nil) {
		t.Error("an agent that gave no uptime passed")
	}
}
