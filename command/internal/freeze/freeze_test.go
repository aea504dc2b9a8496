package freeze

import (
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// servers keep the one variable, and stamp it with a clock of their own.
type servers struct {
	mu       sync.Mutex
	leader   string
	ahead    time.Duration
	readOnly bool
	variable *cluster.Variable
	index    uint64
	writes   int
}

func (s *servers) serve(w http.ResponseWriter, r *http.Request, _ http.HandlerFunc) {
	if r.URL.Query().Has("index") && cluster.Sleep(r.Context(), time.Second) != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	w.Header().Set("X-Nomad-Index", strconv.FormatUint(s.index+1, 10))
	switch {
	case r.URL.Path == "/v1/status/leader":
		_ = json.NewEncoder(w).Encode(s.leader)
	case r.Method != http.MethodGet && s.readOnly:
		http.Error(w, "Permission denied", http.StatusForbidden)
	case r.Method == http.MethodDelete:
		s.index++
		s.variable = nil
		w.WriteHeader(http.StatusNoContent)
	case r.Method == http.MethodPut:
		s.index++
		s.writes++
		s.variable = &cluster.Variable{}
		_ = json.NewDecoder(r.Body).Decode(s.variable)
		s.variable.ModifyIndex = s.index
		s.variable.ModifyTime = time.Now().Add(s.ahead).UnixNano()
		fallthrough
	case s.variable != nil:
		_ = json.NewEncoder(w).Encode(s.variable)
	default:
		http.Error(w, "variable not found", http.StatusNotFound)
	}
}

func (s *servers) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

type rig struct {
	*servers
	t      *testing.T
	client *cluster.Client
}

func bubble(t *testing.T, name string, test func(rig)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			r := rig{servers: &servers{leader: "a"}, t: t}
			server := scripted.New(t)
			server.SetFault(r.serve)
			var err error
			r.client, err = cluster.New(cluster.Config{Address: "http://nomad", Dial: server.Dial})
			if err != nil {
				t.Fatal(err)
			}
			defer r.client.Close()
			test(r)
		})
	})
}

func (r rig) start(length time.Duration) error {
	_, err := Start(r.t.Context(), r.client, model.Holder{User: "ana"}, "incident", length)
	return err
}

func (r rig) mustStart(length time.Duration) {
	r.t.Helper()
	if err := r.start(length); err != nil {
		r.t.Fatal(err)
	}
}

func (r rig) after(d time.Duration, frozen bool) {
	r.t.Helper()
	time.Sleep(d)
	if standing, err := Check(r.t.Context(), r.client); err != nil || (standing != nil) != frozen {
		r.t.Fatalf("after %s: got %v, %v; want frozen: %v", d, standing, err, frozen)
	}
}

func TestATimedFreezeEnds(t *testing.T) {
	for _, ahead := range []time.Duration{-48 * time.Hour, 0, 48 * time.Hour} {
		bubble(t, "with the leader's clock ahead by "+ahead.String(), func(r rig) {
			r.ahead = ahead
			r.mustStart(time.Hour)
			r.after(20*time.Minute, true)
			r.after(39*time.Minute, true)
			r.after(time.Minute, false)
			if r.variable != nil {
				r.t.Error("the record outlived the freeze")
			}
		})
	}
	bubble(t, "though nobody looked in between", func(r rig) {
		r.mustStart(time.Hour)
		r.after(7*24*time.Hour, false)
	})
	bubble(t, "not early under a new leader whose clock is ahead", func(r rig) {
		r.mustStart(time.Hour)
		r.after(30*time.Minute, true)
		r.change(func() { r.leader, r.ahead = "b", 48*time.Hour })
		r.after(10*time.Minute, true)
		r.after(29*time.Minute, true)
		r.after(time.Minute, false)
	})
	bubble(t, "not for a token that cannot count", func(r rig) {
		r.mustStart(time.Hour)
		r.change(func() { r.readOnly = true })
		r.after(2*time.Hour, true)
	})
}

func TestASecondFreezeDoesNotShortenTheFirst(t *testing.T) {
	bubble(t, "", func(r rig) {
		r.mustStart(time.Hour)
		if r.start(time.Minute) == nil {
			r.t.Error("an hour was cut to a minute")
		}
		r.mustStart(0)
		if r.start(24*time.Hour) == nil {
			r.t.Error("a freeze with no end was given one")
		}
		r.after(48*time.Hour, true)
	})
}

func TestADamagedFreezeHoldsUntilItIsEnded(t *testing.T) {
	bubble(t, "", func(r rig) {
		r.mustStart(0)
		r.change(func() { r.variable.Items["record"] = "{" })
		if _, err := Check(r.t.Context(), r.client); err == nil {
			r.t.Error("it was taken for no freeze")
		}
		if ended, err := End(r.t.Context(), r.client); !ended || err != nil {
			r.t.Fatal(ended, err)
		}
		r.after(0, false)
	})
}

func TestAWaiterGoesOnWhenTheTimeIsUp(t *testing.T) {
	bubble(t, "", func(r rig) {
		streams := monitor.NewStreams(io.Discard, io.Discard)
		mon := monitor.New(streams.Ui(), streams, monitor.Options{})
		defer mon.Close(r.t.Context(), "", verdict.Verdict{}, noResults{})
		r.mustStart(time.Minute)
		began := time.Now()
		v := Await(r.t.Context(), wait.Session{Client: r.client, Monitor: mon})
		if took := time.Since(began); v.Outcome() != verdict.Done || took < time.Minute || took > 65*time.Second || r.writes != 3 {
			r.t.Errorf("%s after %s and %d writes", v.Outcome(), took, r.writes)
		}
	})
}

type noResults struct{}

func (noResults) Headline() string                 { return "" }
func (noResults) Summary(verdict.Names) [][]string { return nil }
