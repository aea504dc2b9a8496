package cluster

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const (
	nodePath = "/v1/node/n"
	secret   = "0f0f0f0f-1111-2222-3333-444444444444"
)

// rig is a client, and a server that has answered it once.
type rig struct {
	*scripted.Server
	client *Client

	mu      sync.Mutex
	notices []error
}

func bubble(t *testing.T, name string, config Config, test func(*testing.T, *rig)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r := &rig{Server: scripted.New(t)}
			config.Address = "http://nomad.invalid"
			config.Dial = r.Dial
			config.OnOutage = func(cause error) {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.notices = append(r.notices, cause)
			}
			r.client = mustNew(t, config)
			r.Set(nodePath, model.Node{ID: "n", SchedulingEligibility: "eligible"})
			if _, err := r.client.Node(t.Context(), "n"); err != nil {
				t.Fatal(err)
			}
			test(t, r)
		})
	})
}

func mustNew(t *testing.T, config Config) *Client {
	client, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

func (r *rig) failFor(d time.Duration, fault scripted.Fault) {
	r.SetFault(fault)
	time.AfterFunc(d, func() { r.SetFault(nil) })
}

func TestPassingFaultsAreOutlastedWithOneNotice(t *testing.T) {
	faults := map[string]scripted.Fault{
		"silence": scripted.Silence, "hangup": scripted.Hangup,
		"cut body": func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
			w.Header().Set("Content-Length", "100")
			_, _ = w.Write([]byte(`{"ID":"n"`))
		},
	}
	for code, bodies := range map[int][]string{
		200: {"<html>Sign in</html>", "", "null", "{}", `{"ID":`},
		404: {"", "<html>", "404 page not found", "Not Found", "default backend - 404",
			`{"message":"no route"}`, "no such service", "No path to node"},
		408: {""}, 429: {"Your IP is issuing too many concurrent connections"}, 502: {""}, 503: {"permission denied"}, 504: {""},
		500: {"No cluster leader", "rpc error: EOF", "rpc error: failed to get conn: connection refused",
			"1 error occurred: * leadership lost while committing log"},
	} {
		for _, body := range bodies {
			faults[fmt.Sprint(code, " ", body)] = scripted.Status(code, body)
		}
	}
	for name, fault := range faults {
		bubble(t, name, Config{RetryFor: 5 * time.Minute}, func(t *testing.T, r *rig) {
			r.failFor(time.Minute, fault)
			err := Each(t.Context(), make([]int, maxReads), func(ctx context.Context, _, _ int) error {
				node, err := r.client.Node(ctx, "n")
				if err == nil && node == nil {
					t.Error("the fault was taken for the node's absence")
				}
				return err
			})
			if err != nil || len(r.notices) != 2 || r.notices[0] == nil || r.notices[1] != nil {
				t.Errorf("error %v, notices %v; want one outage and its end", err, r.notices)
			}
			if cutOff := r.client.CutOff(); cutOff < time.Minute || cutOff > 90*time.Second {
				t.Errorf("cut off for %s", cutOff)
			}
			if requests := len(r.Requests()); requests > 50*maxReads {
				t.Errorf("%d requests in a minute", requests)
			}
		})
	}
}

func TestPermanentFaultsAreNotRetried(t *testing.T) {
	for _, c := range []struct {
		status int
		body   string
		want   Kind
	}{
		{403, "Permission denied", Denied}, {401, "", Denied}, {500, "rpc error: Permission denied", Denied},
		{500, `rpc error: Unknown allocation "x"`, Denied}, {403, "ACL token not found", TokenRejected},
		{500, "rpc error: ACL token expired", TokenRejected}, {500, "index error: UUID must be 36 characters", Refused},
		{500, "failed to resolve ACL token: rpc error: failed to parse signed token: go-jose", TokenRejected},
		{500, "No path to region", Refused}, {400, "bad filter", Refused}, {501, "", Refused}, {302, "", Refused}, {409, "", Conflict},
	} {
		bubble(t, fmt.Sprint(c.status, " ", c.body), Config{}, func(t *testing.T, r *rig) {
			r.SetFault(scripted.Status(c.status, c.body))
			if _, err := r.client.Node(t.Context(), "n"); !Is(err, c.want) || len(r.Requests()) != 2 || len(r.notices) > 0 {
				t.Errorf("%#v after %q", err, r.Requests())
			}
		})
	}
}

func TestARefusalCountsOnlyOnceTheServersKnowTheirTokens(t *testing.T) {
	starting := func(w http.ResponseWriter, request *http.Request, _ http.HandlerFunc) {
		if request.URL.Path == nodePath {
			http.Error(w, "Permission denied", http.StatusForbidden)
		} else {
			http.Error(w, "No cluster leader", http.StatusInternalServerError)
		}
	}
	bubble(t, "starting", Config{Token: secret}, func(t *testing.T, r *rig) {
		r.failFor(time.Minute, starting)
		if _, err := r.client.Node(t.Context(), "n"); err != nil {
			t.Error(err)
		}
	})
	bubble(t, "unknown token", Config{Token: secret}, func(t *testing.T, r *rig) {
		r.SetFault(scripted.Status(403, "Permission denied"))
		start := time.Now()
		if _, err := r.client.Node(t.Context(), "n"); !Is(err, TokenRejected) || time.Since(start) > 0 {
			t.Errorf("%v after %s", err, time.Since(start))
		}
	})
}

func TestRetryForEndsWithTheCause(t *testing.T) {
	for cause, fault := range map[string]scripted.Fault{
		"No cluster leader": scripted.Status(500, "No cluster leader"), "no answer in time": scripted.Silence,
		"not Nomad's JSON": scripted.Status(200, "<html>"), "[token]": scripted.Status(502, "bad header "+secret),
	} {
		bubble(t, cause, Config{RetryFor: time.Minute, Token: secret}, func(t *testing.T, r *rig) {
			r.SetFault(fault)
			start := time.Now()
			_, err := r.client.Node(t.Context(), "n")
			took := time.Since(start)
			if !Is(err, Unreachable) || !strings.Contains(err.Error(), cause) ||
				took < time.Minute || took > time.Minute+time.Second || len(r.notices) != 1 {
				t.Errorf("%v after %s, with notices %v", err, took, r.notices)
			}
		})
	}
	bubble(t, "zero is for ever", Config{}, func(t *testing.T, r *rig) {
		r.failFor(time.Hour, scripted.Hangup)
		if _, err := r.client.Node(t.Context(), "n"); err != nil {
			t.Error(err)
		}
	})
}

func TestAnAddressThatNeverAnsweredFailsWithinThreeSeconds(t *testing.T) {
	type dial = func(context.Context, string, string) (net.Conn, error)
	for name, network := range map[string]func(*testing.T) dial{
		"refused": func(*testing.T) dial {
			return func(context.Context, string, string) (net.Conn, error) { return nil, syscall.ECONNREFUSED }
		},
		"dropped": func(t *testing.T) dial {
			return func(context.Context, string, string) (net.Conn, error) {
				<-t.Context().Done()
				return nil, syscall.ETIMEDOUT
			}
		},
		"mute": func(t *testing.T) dial {
			server := scripted.New(t)
			server.SetFault(scripted.Silence)
			return server.Dial
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				_, err := mustNew(t, Config{Address: "nomad.invalid:4646", RetryFor: time.Hour, Dial: network(t)}).Node(t.Context(), "n")
				if took := time.Since(start); !Is(err, Unreachable) ||
					!strings.Contains(err.Error(), "nomad.invalid:4646") || took >= 3*time.Second {
					t.Errorf("%v after %s", err, took)
				}
			})
		})
	}
}

func TestAHostThatGoesDownOutwaitsOnlySilence(t *testing.T) {
	for mute, answers := range map[time.Duration]bool{15 * time.Second: true, time.Hour: false} {
		synctest.Test(t, func(t *testing.T) {
			server := scripted.New(t)
			server.SetFault(scripted.Silence)
			defer time.AfterFunc(mute, func() { server.SetFault(nil) }).Stop()
			client := mustNew(t, Config{Address: "nomad.invalid:4646", RetryFor: time.Hour, Dial: server.Dial})
			client.OutwaitSilence()
			start := time.Now()
			_, err := client.Node(t.Context(), "n")
			if took := time.Since(start); Is(err, Unreachable) == answers || took > longFirstSilence {
				t.Errorf("mute for %s: %v after %s", mute, err, took)
			}
		})
	}
	synctest.Test(t, func(t *testing.T) {
		refuse := func(context.Context, string, string) (net.Conn, error) { return nil, syscall.ECONNREFUSED }
		client := mustNew(t, Config{Address: "nomad.invalid:4646", RetryFor: time.Hour, Dial: refuse})
		client.OutwaitSilence()
		start := time.Now()
		if _, err := client.Node(t.Context(), "n"); !Is(err, Unreachable) || time.Since(start) > firstContact {
			t.Errorf("refused: %v after %s", err, time.Since(start))
		}
	})
}

func TestAServerWithoutALeaderIsNotTakenForADeadAddress(t *testing.T) {
	bubble(t, "first contact", Config{}, func(t *testing.T, r *rig) {
		r.failFor(time.Minute, func(w http.ResponseWriter, request *http.Request, serve http.HandlerFunc) {
			if request.URL.Path != nodePath {
				serve(w, request)
				return
			}
			time.Sleep(5 * time.Second)
			http.Error(w, "No cluster leader", http.StatusInternalServerError)
		})
		if _, err := mustNew(t, r.client.config).Node(t.Context(), "n"); err != nil {
			t.Error(err)
		}
	})
}

func TestAWriteIsRepeatedOnlyIfItWasNotApplied(t *testing.T) {
	for name, c := range map[string]struct {
		effect *model.Node
		writes int
	}{
		"answer lost":                  {&model.Node{ID: "n", DrainStrategy: &model.DrainStrategy{}}, 1},
		"answer lost, drain soon over": {&model.Node{ID: "n", LastDrain: &model.LastDrain{Status: "complete"}}, 1},
		"request lost":                 {nil, 2},
	} {
		bubble(t, name, Config{}, func(t *testing.T, r *rig) {
			r.Set(nodePath+"/drain", struct{}{})
			r.SetFault(func(http.ResponseWriter, *http.Request, http.HandlerFunc) {
				if c.effect != nil {
					r.Set(nodePath, c.effect)
				}
				r.failFor(20*time.Second, scripted.Status(502, ""))
				panic(http.ErrAbortHandler)
			})
			err := r.client.Write().Drain(t.Context(),
				&model.Node{ID: "n", SchedulingEligibility: "eligible"}, DrainRequest{Deadline: time.Hour})
			writes := slices.DeleteFunc(r.Requests(), func(request string) bool { return strings.HasPrefix(request, "GET") })
			if err != nil || len(writes) != c.writes {
				t.Errorf("%v after %q", err, r.Requests())
			}
		})
	}
}

func TestAnswersAreBounded(t *testing.T) {
	endless := func(status int, header ...string) scripted.Fault {
		return func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
			if len(header) > 0 {
				w.Header().Set(header[0], header[1])
			}
			w.WriteHeader(status)
			for chunk, err := []byte(strings.Repeat(" ", 1<<20)), error(nil); err == nil; {
				_, err = w.Write(chunk)
			}
		}
	}
	for name, fault := range map[string]scripted.Fault{
		"streamed": endless(200), "declared": endless(200, "Content-Length", fmt.Sprint(MaxResponseBytes+1)), "an error": endless(400),
	} {
		bubble(t, name, Config{}, func(t *testing.T, r *rig) {
			if name == "streamed" {
				r.client.maxAnswer = 4 << 20
			}
			r.SetFault(fault)
			if _, err := r.client.Node(t.Context(), "n"); !Is(err, Refused) || len(err.Error()) > 500 {
				t.Errorf("%.600v", err)
			}
		})
	}
}

func TestARedirectIsNotFollowed(t *testing.T) {
	bubble(t, "login page", Config{Token: secret}, func(t *testing.T, r *rig) {
		r.SetFault(func(w http.ResponseWriter, request *http.Request, _ http.HandlerFunc) {
			http.Redirect(w, request, "http://login.invalid/login", http.StatusFound)
		})
		if _, err := r.client.Node(t.Context(), "n"); !Is(err, Refused) || slices.Contains(r.Requests(), "GET /login") {
			t.Errorf("%v after %q", err, r.Requests())
		}
	})
}
