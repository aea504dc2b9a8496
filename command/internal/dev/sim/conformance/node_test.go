package conformance

import (
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
)

func TestNodeThatDies(t *testing.T) {
	play(t, setting{nodes: 1, lapses: true}, func(s *stage) {
		s.register(service("web", 1))
		s.becomes(s.versions("web"), "v0=1*")
		s.setEligible("n1", false)
		s.stopAgent("n1")
		s.becomes(func() string { return get(s.api, "/v1/client/stats?node_id="+s.nodeID("n1")) }, "404 No path to node")
		s.is(s.node("n1")(), "ready ineligible")
		s.becomes(s.node("n1"), "down ineligible")
		s.becomes(s.allocations("web"), "n1 v0 stop/lost healthy alloc is lost since its node is down")
		s.is(s.events("n1"), "Node registered", "Node marked as ineligible for scheduling", "Node heartbeat missed")
		s.becomes(s.evaluations("web", "node-update"), "node-update complete blocks failures node")

		// A node that was collected comes back as if it were new.
		must(s.T, s.api.System().GarbageCollect())
		s.becomes(s.node("n1"), "404 node not found")
		s.startAgent("n1")
		s.becomes(s.node("n1"), "ready eligible")
		s.becomes(s.allocations("web"), "n1 v0 run/running healthy")
	})
}

func TestAgentThatLeaves(t *testing.T) {
	play(t, setting{nodes: 1, lapses: true, leaves: true}, func(s *stage) {
		path := "/v1/node/" + s.nodeID("n1")
		launched := read[api.Node](s, path).Drivers["raw_exec"].UpdateTime
		change := api.NodeMetaApplyRequest{NodeID: s.nodeID("n1"), Meta: map[string]*string{"k": new("v")}}
		_, err := s.api.Nodes().Meta().Apply(&change, nil)
		must(s.T, err)
		s.is(read[api.NodeMetaResponse](s, "/v1/client/metadata?node_id="+s.nodeID("n1")).Meta["k"], "v")

		// Its own drain replaces the metadata of one that is over.
		options := within(time.Hour)
		options.Meta = map[string]string{"a": "1"}
		s.drain("n1", options)
		s.becomes(s.node("n1"), "ready ineligible last=complete map[a:1]")
		s.leave("n1")
		s.becomes(s.node("n1"), "down ineligible last=complete map[message:shutting down]")

		s.startAgent("n1")
		s.becomes(s.node("n1"), "ready ineligible last=complete map[message:shutting down]")
		s.is(s.events("n1"), "Node registered", "Node drain strategy set", "Node drain complete", "Node drain strategy set",
			"Node drain complete", "Node heartbeat missed", "Node reregistered by heartbeat")
		back := read[api.Node](s, path)
		s.is(fmt.Sprint(back.Meta["k"], back.Drivers["raw_exec"].UpdateTime.After(launched)), "vtrue")

		s.stopAgent("n1")
		s.is(put(s.api, path+"/purge", nil), "ok")
		s.is(s.node("n1")(), "404 node not found")
	})
}
