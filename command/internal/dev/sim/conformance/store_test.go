package conformance

import (
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
)

const absent = "11111111-2222-3333-4444-555555555555"

// These need no task, so they share a cluster.
func TestStore(t *testing.T) {
	play(t, setting{nodes: 1, acl: true}, func(s *stage) {
		absences(s)
		variables(s)
		blocking(s)
		lists(s)
		tokens(s)
		agent(s)
		drains(s)
	})
}

func absences(s *stage) {
	for path, want := range map[string]string{
		"/v1/node/" + absent:                          "404 node not found",
		"/v1/node/" + absent + "/allocations":         "ok",
		"/v1/allocation/" + absent:                    "404 alloc not found",
		"/v1/allocation/1234":                         "500 alloc lookup failed: index error: UUID must be 36 characters",
		"/v1/evaluation/" + absent:                    "404 eval not found",
		"/v1/job/none":                                "404 job not found",
		"/v1/job/none/versions":                       "404 job versions not found",
		"/v1/job/none/scale":                          "404 job not found",
		"/v1/job/none/allocations":                    "ok",
		"/v1/var/none":                                "404 variable not found",
		"/v1/client/stats?node_id=" + absent:          "404 Unknown node ID",
		"/v1/client/fs/ls/" + absent:                  `404 Unknown allocation "ID"`,
		"/v1/client/allocation/" + absent + "/checks": `404 Unknown allocation "ID"`,
		"/v1/client/allocation/" + absent + "/stats":  `404 Unknown allocation "ID"`,
	} {
		s.is(path+": "+get(s.api, path), path+": "+want)
	}
	s.is(put(s.api, "/v1/allocation/"+absent+"/stop", nil), "404 allocation not found")
	s.is(put(s.api, "/v1/node/"+absent+"/drain", api.NodeUpdateDrainRequest{}), "500 node not found")
}

func variables(s *stage) {
	items := api.Variable{Items: api.VariableItems{"k": "v"}}
	s.is(put(s.api, "/v1/var/a/one?cas=0", items), "ok")
	first := read[api.Variable](s, "/v1/var/a/one")
	at := func(index uint64) string { return fmt.Sprint("/v1/var/a/one?cas=", index) }
	s.is(put(s.api, at(0), items)[:3], "409")
	s.is(put(s.api, "/v1/var/a/absent?cas=5", items)[:3], "409")
	s.is(put(s.api, at(first.ModifyIndex), items), "ok")
	second := read[api.Variable](s, "/v1/var/a/one")
	s.is([]bool{second.ModifyIndex > first.ModifyIndex, second.CreateIndex == first.CreateIndex}, "[true true]")

	s.is(put(s.api, "/v1/var/a/two", api.Variable{}), "400 variable missing required Items object")
	s.is(put(s.api, "/v1/var/a.b", items), `400 RPC Error:: 400,invalid path "a.b"`)
	large := api.Variable{Items: api.VariableItems{"k": strings.Repeat("v", 64<<10-1)}}
	s.is(put(s.api, "/v1/var/a/two", large), "ok")
	large.Items["l"] = ""
	s.is(put(s.api, "/v1/var/a/two", large), "400 RPC Error:: 400,variables are limited to 64KiB in total size")
	s.is(put(s.api, "/v1/var/b", items), "ok")
	for _, listed := range read[[]api.Variable](s, "/v1/vars?prefix=a/") {
		s.is([]any{listed.Path[:2], listed.Items}, "[a/ map[]]")
	}

	remove := func(index uint64) bool {
		_, err := s.api.Variables().CheckedDelete("a/one", index, nil)
		return err == nil
	}
	s.is([]bool{remove(first.ModifyIndex), remove(second.ModifyIndex), remove(second.ModifyIndex), remove(0)},
		"[false true false true]")
}

func blocking(s *stage) {
	const wait = 500 * time.Millisecond
	blocks := func(path string, index uint64) bool {
		began := time.Now()
		_, _ = s.api.Raw().Query(path, new(any), &api.QueryOptions{WaitIndex: index, WaitTime: wait})
		return time.Since(began) >= wait
	}
	index := read[api.Variable](s, "/v1/var/b").ModifyIndex
	s.is(put(s.api, "/v1/var/c", api.Variable{Items: api.VariableItems{"k": "v"}}), "ok")
	// An object's index is its own, and an absent one's is its table's.
	s.is([]bool{blocks("/v1/var/b", index), blocks("/v1/var/none", index+100)}, "[true true]")
	_, meta, err := s.api.Variables().List(nil)
	must(s.T, err)
	s.is(meta.LastIndex, fmt.Sprint(read[api.Variable](s, "/v1/var/c").ModifyIndex))
}

func lists(s *stage) {
	for _, id := range []string{"a", "ab", "b"} {
		s.register(service(id, 0))
	}
	var pages []string
	for options := (&api.QueryOptions{PerPage: 2}); options != nil; {
		jobs, meta, err := s.api.Jobs().List(options)
		must(s.T, err)
		pages = append(pages, fmt.Sprint(len(jobs), jobs[0].ID))
		options.NextToken = meta.NextToken
		if meta.NextToken == "" {
			options = nil
		}
	}
	s.is(pages, "[2a 1b]")
	count := func(path, filter string) int { return len(read[[]any](s, path+"filter="+url.QueryEscape(filter))) }
	s.is(count("/v1/jobs?prefix=a&", `Type == "service"`), "2")
	s.is(count("/v1/evaluations?", "JobID matches `^(a|b)$` and TriggeredBy == \"job-register\""), "2")
	s.is(count("/v1/nodes?", `"absent" in Meta`), "0")
	s.is(count("/v1/nodes?", "Name matches `(?i)^N1`"), "1")
	s.is(strings.Contains(get(s.api, "/v1/evaluations?filter=%3E"), "filter expression"), "true")
	s.is(get(s.api, "/v1/evaluations?filter=%3E")[:3], "400")
	odd := get(s.api, "/v1/nodes?prefix=abc")
	s.is([]any{odd[:3], strings.HasSuffix(odd, "index error: Input (without hyphens) must be even length")}, "[500 true]")
}

func tokens(s *stage) {
	const denied = "403 Permission denied"
	reader := s.reader()
	s.is(get(reader, "/v1/node/"+s.nodeID("n1")), "ok")
	s.is(get(reader, "/v1/job/a"), "ok")
	s.is(get(reader, "/v1/agent/members"), "ok")
	for _, path := range []string{"/v1/var/b", "/v1/var/none", "/v1/jobs", "/v1/agent/self", "/v1/operator/autopilot/health"} {
		s.is(path+": "+get(reader, path), path+": "+denied)
	}
	listed, _, err := reader.Variables().List(nil)
	s.is([]any{len(listed), outcome(err)}, "[0 ok]")
	s.is(put(reader, "/v1/var/b", api.Variable{Items: api.VariableItems{"k": "v"}}), denied)
	s.is(put(reader, "/v1/job/a/plan", api.JobPlanRequest{Job: service("a", 1)}), denied)
	s.is(put(reader, "/v1/node/"+s.nodeID("n1")+"/drain", api.NodeUpdateDrainRequest{}), denied)
	self, _, err := reader.ACLTokens().Self(nil)
	must(s.T, err)
	s.is([]any{self.Type, len(self.Policies), get(reader, "/v1/acl/policy/"+self.Policies[0])}, "[client 1 ok]")
	s.is(read[api.ACLToken](s, "/v1/acl/token/self").Type, "management")
}

func agent(s *stage) {
	members := read[api.ServerMembers](s, "/v1/agent/members")
	first := members.Members[0]
	s.is([]any{members.ServerRegion, first.Name, first.Status, first.Tags["region"]}, "[global s1.global alive global]")
	s.is(read[[]string](s, "/v1/status/peers"), "["+first.Tags["rpc_addr"]+":"+first.Tags["port"]+"]")
	s.becomes(func() string {
		health, _, err := s.api.Operator().AutopilotServerHealth(nil)
		if err != nil || len(health.Servers) == 0 {
			return outcome(err)
		}
		return fmt.Sprint(health.Healthy, health.FailureTolerance, health.Servers[0].Leader, health.Servers[0].Voter)
	}, "true 0 true true")
	s.is(read[api.HostStats](s, "/v1/client/stats?node_id="+s.nodeID("n1")).Uptime > 0, "true")
}

func drains(s *stage) {
	id := s.nodeID("n1")
	// A request with no drain in it stores nothing.
	s.drain("n1", api.DrainOptions{Meta: map[string]string{"a": "0"}})
	s.is(s.node("n1")(), "ready eligible")
	s.setEligible("n1", false)
	before := read[api.Node](s, "/v1/node/"+id)
	unchanged, err := s.api.Nodes().ToggleEligibility(id, false, nil)
	must(s.T, err)
	s.is(unchanged.LastIndex, "0")

	options := within(time.Hour)
	options.Meta = map[string]string{"a": "1"}
	answer, err := s.api.Nodes().UpdateDrainOpts(id, &options, nil)
	must(s.T, err)
	s.becomes(s.node("n1"), "ready ineligible last=complete map[a:1]")
	after := read[api.Node](s, "/v1/node/"+id)
	set := after.Events[len(before.Events)]
	s.is([]any{set.Message, set.CreateIndex == answer.NodeModifyIndex, after.LastDrain.StartedAt.Nanosecond()},
		"[Node drain strategy set true 0]")

	s.drain("n1", api.DrainOptions{MarkEligible: true, Meta: map[string]string{"a": "2"}})
	s.is(s.node("n1")(), "ready eligible last=complete map[a:1]")
	s.drain("n1", within(time.Hour))
	s.becomes(s.node("n1"), "ready ineligible last=complete map[]")
	s.is(s.events("n1"), "Node registered", "Node marked as ineligible for scheduling",
		"Node drain strategy set", "Node drain complete", "Node drain strategy set", "Node drain complete")
	for range 5 {
		s.setEligible("n1", true)
		s.setEligible("n1", false)
	}
	s.is(strings.Count(s.events("n1"), "Node marked"), "10")
	s.is(strings.Count(s.events("n1"), "\n"), "9")
}
