package cluster

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
)

const membersAnswer = `{"ServerName": "a", "ServerRegion": "eu", "Members": [
	{"Name": "b.example.eu", "Addr": "10.0.0.2", "Status": "alive",
		"Tags": {"id": "2", "region": "eu", "build": "1.9.7", "expect": "3"}},
	{"Name": "a.eu", "Addr": "10.0.0.1", "Status": "alive", "Tags": {"id": "1", "region": "eu"}},
	{"Name": "a.us", "Addr": "10.1.0.1", "Status": "alive", "Tags": {"id": "9", "region": "us"}}]}`

// byPath gives each path its own fault.
func byPath(faults map[string]scripted.Fault) scripted.Fault {
	return func(w http.ResponseWriter, request *http.Request, serve http.HandlerFunc) {
		if fault := faults[request.URL.Path]; fault != nil {
			fault(w, request, serve)
		} else {
			serve(w, request)
		}
	}
}

func TestServersAreReadWhateverAutopilotThinksOfThem(t *testing.T) {
	// The padding is more than is read of an error.
	report := `{"Servers": [{"ID": "2", "Voter": true, "LastIndex": 7},
		{"ID": "3", "Name": "c.eu", "Address": "10.0.0.3:4647"}]` +
		strings.Repeat(" ", maxErrorBytes) + "}"
	faults := map[string]scripted.Fault{"/v1/agent/members": scripted.Status(200, membersAnswer),
		healthPath: scripted.Status(429, report)}
	describe := func(t *testing.T, r *rig) (text string) {
		r.SetFault(byPath(faults))
		servers, err := r.client.Servers(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		for _, s := range servers {
			text += fmt.Sprintf("%s %s %t %d; ", s.Name, s.Address, s.Voter, s.LastIndex)
		}
		return text
	}
	bubble(t, "the agent's region", Config{}, func(t *testing.T, r *rig) {
		if got := describe(t, r); got != "a 10.0.0.1 false 0; b.example 10.0.0.2 true 7; c 10.0.0.3 false 0; " {
			t.Error(got)
		}
	})
	bubble(t, "a token that is local to another", Config{Region: "us"}, func(t *testing.T, r *rig) {
		faults["/v1/agent/members"] = scripted.Status(403, "Permission denied")
		faults[healthPath] = scripted.Status(200,
			`{"Servers": [{"ID": "9", "Name": "a.us", "Address": "10.1.0.1:4647", "Voter": true}]}`)
		if got := describe(t, r); got != "a 10.1.0.1 true 0; " {
			t.Error(got)
		}
	})
}

// stream sends a frame each second, for a while.
func stream(length time.Duration) scripted.Fault {
	return func(w http.ResponseWriter, request *http.Request, _ http.HandlerFunc) {
		for end := time.Now().Add(length); time.Now().Before(end); {
			_, _ = w.Write([]byte("{}"))
			_ = http.NewResponseController(w).Flush()
			if Sleep(request.Context(), time.Second) != nil {
				return
			}
		}
	}
}

func TestOnlyTheServerItselfEndsItsLifeline(t *testing.T) {
	for name, test := range map[string]struct {
		server string
		// then is the answer once the first stream has ended.
		then    scripted.Fault
		stopped bool
	}{
		"another agent cannot reach it":       {"b", scripted.Status(500, "failed to get conn: connection refused"), true},
		"it has left":                         {"b", scripted.Status(400, "unknown nomad server b.eu"), true},
		"it is our agent, and is gone":        {"a", scripted.Hangup, true},
		"a proxy ends each stream":            {"a", stream(3 * time.Second), false},
		"our agent is gone, and is another":   {"b", scripted.Hangup, false},
		"a proxy has no agent":                {"b", scripted.Status(502, "Bad Gateway"), false},
		"our agent does not know the token":   {"b", scripted.Status(500, "Permission denied"), false},
		"our agent swallows the next request": {"b", scripted.Silence, false},
	} {
		bubble(t, name, Config{}, func(t *testing.T, r *rig) {
			var opened atomic.Bool
			r.SetFault(byPath(map[string]scripted.Fault{
				"/v1/agent/members": scripted.Status(200, membersAnswer),
				"/v1/agent/monitor": func(w http.ResponseWriter, request *http.Request, serve http.HandlerFunc) {
					if opened.Swap(true) {
						test.then(w, request, serve)
					} else {
						stream(time.Minute)(w, request, serve)
					}
				},
			}))
			lifeline, err := r.client.OpenLifeline(t.Context(), test.server)
			if err != nil {
				t.Fatal(err)
			}
			defer lifeline.Close()
			time.Sleep(59 * time.Second)
			early := lifeline.Stopped()
			time.Sleep(time.Minute)
			if early || lifeline.Stopped() != test.stopped {
				t.Errorf("stopped: %t while it ran, and %t afterwards", early, lifeline.Stopped())
			}
		})
	}
}

func TestAServerThatHasJustStartedIsNotALackOfPermission(t *testing.T) {
	refuse := scripted.Status(403, "Permission denied")
	known := scripted.Status(200, "{}")
	const self, stats, agent = "/v1/acl/token/self", "/v1/client/stats", "/v1/agent/self"

	bubble(t, "another server refuses what the token was granted before", Config{Token: secret}, func(t *testing.T, r *rig) {
		r.SetFault(byPath(map[string]scripted.Fault{self: known, stats: refuse}))
		if got, err := r.client.HostStats(t.Context(), "n"); got != nil || err != nil {
			t.Errorf("got %v and %v, want an agent that does not answer", got, err)
		}
	})
	bubble(t, "our own does not know the token that the leader knows", Config{Token: secret}, func(t *testing.T, r *rig) {
		r.Set(agent, struct{}{})
		r.failFor(5*time.Second, func(w http.ResponseWriter, request *http.Request, serve http.HandlerFunc) {
			if request.URL.Path == self && !request.URL.Query().Has("stale") {
				known(w, request, serve)
			} else {
				refuse(w, request, serve)
			}
		})
		if _, err := r.client.agentSelf(t.Context()); err != nil {
			t.Error(err)
		}
	})
	for path, limit := range map[string]time.Duration{agent: 0, nodePath: tokenLag + 10*time.Second} {
		bubble(t, "a real lack ends: "+path, Config{Token: secret}, func(t *testing.T, r *rig) {
			r.SetFault(byPath(map[string]scripted.Fault{self: known, path: refuse}))
			start := time.Now()
			_, err := r.client.Node(t.Context(), "n")
			if path == agent {
				_, err = r.client.agentSelf(t.Context())
			}
			if !Is(err, Denied) || time.Since(start) > limit {
				t.Errorf("%v after %s", err, time.Since(start))
			}
		})
	}
}

func TestOnlyTheEnterpriseEditionHasServersThatNeverVote(t *testing.T) {
	bubble(t, "members", Config{}, func(t *testing.T, r *rig) {
		r.SetFault(scripted.Status(200, `{"ServerRegion": "eu", "Members": [
			{"Name": "a.eu", "Tags": {"region": "eu", "build": "1.11.3", "nonvoter": "1"}},
			{"Name": "b.eu", "Tags": {"region": "eu", "build": "1.11.3+ent", "nonvoter": "1"}}]}`))
		servers, err := r.client.Members(t.Context())
		if err != nil || len(servers) != 2 || servers[0].Standby || !servers[1].Standby {
			t.Errorf("got %+v, %v", servers, err)
		}
	})
}
