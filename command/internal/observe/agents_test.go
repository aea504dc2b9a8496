package observe

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

var noPath = scripted.Status(http.StatusNotFound, "No path to node")

// agentScene is a Nomad with nodes "n0", "n1"..., whose allocations are "n0-0", "n0-1"...
type agentScene struct {
	t        *testing.T
	server   *scripted.Server
	observer *Observer
	// faults holds what becomes of a request for each node's agent, and gateway of all.
	faults  map[string]scripted.Fault
	gateway scripted.Fault
	// onlyReadJob refuses what needs node:read, and behind is how far the nodes' clocks are.
	onlyReadJob bool
	behind      time.Duration
}

func withAgents(t *testing.T, nodes int, test func(*agentScene)) {
	synctest.Test(t, func(t *testing.T) {
		s := &agentScene{t: t, server: scripted.New(t), faults: map[string]scripted.Fault{}}
		var list []*model.Node
		for i := range nodes {
			list = append(list, &model.Node{ID: fmt.Sprint("n", i)})
		}
		s.server.Set("/v1/nodes", list)
		s.server.SetFault(s.answer)
		client, err := cluster.New(cluster.Config{Address: "http://nomad", Dial: s.server.Dial})
		if err != nil {
			t.Fatal(err)
		}
		defer client.Close()
		s.observer = New(client)
		test(s)
	})
}

func (s *agentScene) answer(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
	id, ofAllocation := strings.CutPrefix(r.URL.Path, "/v1/client/allocation/")
	node, _, _ := strings.Cut(id, "-")
	kind := "allocation"
	if !ofAllocation {
		node = r.URL.Query().Get("node_id")
		kind = "node"
	}
	switch {
	case s.gateway != nil && node != "":
		s.gateway(w, r, serve)
	case s.onlyReadJob && !ofAllocation:
		http.Error(w, "Permission denied", http.StatusForbidden)
	case node == "":
		serve(w, r)
	case strings.HasPrefix(node, "0"):
		http.Error(w, "Unknown "+kind, http.StatusNotFound)
	case s.faults[node] != nil:
		s.faults[node](w, r, serve)
	case ofAllocation:
		fmt.Fprint(w, "{}")
	default:
		fmt.Fprintf(w, `{"Timestamp":%d}`, time.Now().Add(-s.behind).UnixNano())
	}
}

// round asks about some allocations on each of the first nodes, and gives the first's agent.
func (s *agentScene) round(nodes, each int) judge.AgentReport {
	var wants []judge.WantVitals
	for n := range nodes {
		for i := range each {
			wants = append(wants,
				judge.WantVitals{Allocation: &model.Allocation{ID: fmt.Sprintf("n%d-%d", n, i), NodeID: fmt.Sprint("n", n)}})
		}
	}
	return s.ask(wants)[0].Agent
}

func (s *agentScene) ask(wants []judge.WantVitals) (vitals []judge.Vitals) {
	s.observer.evidence.Vitals = map[string]judge.Vitals{}
	if err := s.observer.addVitals(s.t.Context(), wants); err != nil {
		s.t.Fatal(err)
	}
	for _, want := range wants {
		vitals = append(vitals, s.observer.evidence.Vitals[want.Allocation.ID])
	}
	return vitals
}

func TestAQuietAgentIsToldFromOneOutOfReach(t *testing.T) {
	first := func(fault scripted.Fault) func(*agentScene) { return func(s *agentScene) { s.faults["n0"] = fault } }
	gateway := func(fault scripted.Fault) func(*agentScene) { return func(s *agentScene) { s.gateway = fault } }
	all := func(s *agentScene) {
		for i := range 9 {
			s.faults[fmt.Sprint("n", i)] = noPath
		}
	}
	for name, c := range map[string]struct {
		nodes  int
		change func(*agentScene)
		want   judge.AgentState
	}{
		"it answers":                     {3, first(nil), judge.AgentAnswers},
		"it was killed":                  {9, first(noPath), judge.AgentQuiet},
		"its host lost power":            {9, first(scripted.Silence), judge.AgentQuiet},
		"the only one was killed":        {1, first(noPath), judge.AgentQuiet},
		"all of a few were killed":       {3, all, judge.AgentQuiet},
		"none of many has a connection":  {9, all, judge.AgentOutOfReach},
		"a gateway forbids it":           {1, gateway(scripted.Status(http.StatusForbidden, "no")), judge.AgentOutOfReach},
		"a gateway has no route":         {3, gateway(scripted.Status(http.StatusNotFound, "page not found")), judge.AgentOutOfReach},
		"a gateway speaks Nomad's words": {3, gateway(noPath), judge.AgentOutOfReach},
		"a firewall drops it":            {3, gateway(scripted.Silence), judge.AgentOutOfReach},
		"it answered before": {3, func(s *agentScene) {
			s.round(1, 1)
			s.observer.View.Expire()
			s.gateway = noPath
		}, judge.AgentQuiet},
	} {
		for _, onlyReadJob := range []bool{false, true} {
			withAgents(t, c.nodes, func(s *agentScene) {
				s.onlyReadJob = onlyReadJob
				c.change(s)
				if got := s.round(c.nodes, 1); got.State != c.want {
					t.Errorf("%s, with only read-job %t: got %+v, want %d", name, onlyReadJob, got, c.want)
				}
			})
		}
	}
}

func TestAnAgentIsAskedOnceAndAgainToConfirm(t *testing.T) {
	withAgents(t, 20, func(s *agentScene) {
		s.round(20, 50)
		s.round(20, 50)
		s.faults["n0"] = noPath
		s.observer.View.Expire()
		if got := s.round(20, 50); got.State != judge.AgentQuiet || len(s.server.Requests()) != 40 {
			t.Errorf("%+v after %d requests", got, len(s.server.Requests()))
		}
	})
}

func TestAFirewallCostsItsDeadlinesOnce(t *testing.T) {
	withAgents(t, 100, func(s *agentScene) {
		s.gateway = scripted.Silence
		start := time.Now()
		for range 5 {
			s.round(100, 1)
			s.observer.View.Expire()
		}
		if took := time.Since(start); took > 15*time.Second {
			t.Errorf("it took %s", took)
		}
	})
}

func TestAnAgentIsGivenTimeToReport(t *testing.T) {
	withAgents(t, 2, func(s *agentScene) {
		s.observer.Waits = true
		for i, step := range []struct {
			fault scripted.Fault
			want  judge.AgentState
		}{
			{nil, judge.AgentAhead}, {nil, judge.AgentAnswers},
			{noPath, judge.AgentQuiet}, {nil, judge.AgentAhead}, {nil, judge.AgentAnswers},
		} {
			s.faults["n0"] = step.fault
			s.observer.View.Expire()
			if got := s.round(2, 1); got.State != step.want {
				t.Errorf("step %d: got %+v, want %d", i, got, step.want)
			}
			time.Sleep(2 * time.Second)
		}
	})
}

func TestTimeUpGoesByTheNodesOwnClock(t *testing.T) {
	for _, behind := range []time.Duration{-time.Hour, 0, time.Hour} {
		withAgents(t, 1, func(s *agentScene) {
			s.behind = behind
			tasks := map[string]model.TaskState{"main": {StartedAt: time.Now().Add(-behind - time.Minute)}}
			wants := []judge.WantVitals{{Allocation: &model.Allocation{ID: "n0-0", NodeID: "n0", TaskStates: tasks}}}
			if got := s.ask(wants)[0].Up; got != time.Minute {
				t.Errorf("with a clock %s behind, it is up for %s", behind, got)
			}
		})
	}
}
