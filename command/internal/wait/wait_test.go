package wait_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// scene is a wait for scripted allocations to complete.
type scene struct {
	*scripted.Server
	ids     []string
	grace   time.Duration
	index   atomic.Uint64
	outages atomic.Int32
}

func newScene(t *testing.T, allocations int) *scene {
	s := &scene{Server: scripted.New(t)}
	for i := range allocations {
		s.ids = append(s.ids, fmt.Sprint(i))
		s.set(s.ids[i], model.ClientRunning)
	}
	return s
}

func (s *scene) set(id string, status model.ClientStatus) {
	s.Set("/v1/allocation/"+id, model.Allocation{
		ID: id, JobID: "j", TaskGroup: "g", ClientStatus: status, ModifyIndex: s.index.Add(1),
		Job: &model.Job{ID: "j", TaskGroups: []*model.TaskGroup{{Name: "g"}}},
	})
}

func (s *scene) completeAt(d time.Duration, id string) {
	time.AfterFunc(d, func() { s.set(id, model.ClientComplete) })
}

func (s *scene) faultBetween(from, to time.Duration, fault scripted.Fault) {
	time.AfterFunc(from, func() { s.SetFault(fault) })
	time.AfterFunc(to, func() { s.SetFault(nil) })
}

func (s *scene) step(ctx context.Context, o *observe.Observer) (v verdict.Verdict, err error) {
	allocations, err := o.View.WatchAllocations(ctx, s.ids)
	for id, a := range allocations {
		part := verdict.Part{Reason: verdict.Because(verdict.CodeAllocRunning, verdict.Subject{JobID: "j", AllocID: id}, id)}
		switch {
		case a == nil || a.ClientStatus == model.ClientFailed:
			part.State = verdict.Failed
		case a.ClientStatus == model.ClientComplete:
			part.State = verdict.Done
		case s.grace > 0:
			part.Lapse = &verdict.Lapse{After: s.grace, State: verdict.Unplaced, Code: verdict.CodePlacementBlocked}
		}
		v.Parts = append(v.Parts, part)
	}
	return v, err
}

// want runs the wait, and checks how and when it ends.
func (s *scene) want(t *testing.T, state verdict.State, earliest, latest time.Duration) verdict.Verdict {
	t.Helper()
	client, err := cluster.New(cluster.Config{Address: "nomad.invalid", Dial: s.Dial, RetryFor: 5 * time.Minute,
		OnOutage: func(cause error) {
			if cause != nil {
				s.outages.Add(1)
			}
		}})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Hour)
	defer cancel()
	streams := monitor.NewStreams(io.Discard, io.Discard)
	mon := monitor.New(streams.Ui(), streams, monitor.Options{})
	start := time.Now()
	v := wait.Session{Client: client, Monitor: mon}.Until(ctx, s.step)
	took := time.Since(start)
	mon.Close(context.Background(), "test", v, noResults{})
	if v.Outcome() != state || took < earliest || took > latest {
		t.Errorf("%s after %s (%v); want %s between %s and %s", v.Outcome(), took, v.Reasons(), state, earliest, latest)
	}
	return v
}

func (s *scene) wantQuiet(t *testing.T, mostRequests int) {
	t.Helper()
	if requests := len(s.Requests()); requests > mostRequests || s.outages.Load() > 0 {
		t.Errorf("%d requests and %d outages; want at most %d and none", requests, s.outages.Load(), mostRequests)
	}
}

type noResults struct{}

func (noResults) Headline() string                 { return "" }
func (noResults) Summary(verdict.Names) [][]string { return nil }

const tenMinutes = 10*time.Minute + 3*time.Second

func TestAChangeEndsTheWaitAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, 1)
		s.completeAt(tenMinutes, "0")
		s.want(t, verdict.Done, tenMinutes, tenMinutes)
		s.wantQuiet(t, 70)
	})
}

func TestAnIdleLimitIsNoOutage(t *testing.T) {
	for limit, mostRequests := range map[time.Duration]int{30 * time.Second: 70, 5 * time.Second: 260} {
		synctest.Test(t, func(t *testing.T) {
			s := newScene(t, 1)
			s.SetFault(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
				ctx, cancel := context.WithTimeout(r.Context(), limit)
				defer cancel()
				serve(w, r.WithContext(ctx))
				if ctx.Err() != nil {
					w.WriteHeader(http.StatusGatewayTimeout)
				}
			})
			s.completeAt(tenMinutes, "0")
			s.want(t, verdict.Done, tenMinutes, tenMinutes+2*time.Second)
			s.wantQuiet(t, mostRequests)
		})
	}
}

func TestNoSpinningWhenQueriesDoNotBlock(t *testing.T) {
	for name, fault := range map[string]scripted.Fault{
		"no index header": func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
			answer := httptest.NewRecorder()
			serve(answer, r)
			_, _ = w.Write(answer.Body.Bytes())
		},
		"parameters dropped": func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
			r.URL.RawQuery = ""
			serve(w, r)
		},
		"only watches fail": func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
			if r.FormValue("index") != "" {
				w.WriteHeader(http.StatusTooManyRequests)
				return
			}
			serve(w, r)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScene(t, 1)
				s.SetFault(fault)
				s.completeAt(tenMinutes, "0")
				s.want(t, verdict.Done, tenMinutes, tenMinutes+2*time.Second)
				s.wantQuiet(t, 700)
			})
		})
	}
}

func TestASwallowedWatchIsNoticed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, 1)
		s.faultBetween(5*time.Second, 11*time.Second, scripted.Silence)
		s.completeAt(12*time.Second, "0")
		s.want(t, verdict.Done, 12*time.Second, 27*time.Second)
	})
}

func TestTimeCutOffDoesNotCountTowardsAGracePeriod(t *testing.T) {
	for name, fault := range map[string]scripted.Fault{
		"errors": scripted.Status(500, "No cluster leader"), "silence": scripted.Silence,
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newScene(t, 1)
				s.grace = 30 * time.Second
				// The first watch ends, and meets the fault, at 10 s.
				s.faultBetween(9*time.Second, 130*time.Second, fault)
				s.want(t, verdict.Unplaced, 150*time.Second, 180*time.Second)
				if outages := s.outages.Load(); outages != 1 {
					t.Errorf("%d notices", outages)
				}
			})
		})
	}
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, 1)
		s.grace = 35 * time.Second
		s.want(t, verdict.Unplaced, s.grace, s.grace)
	})
}

func TestSilenceDoesNotEndAGracePeriodThatIsAlmostOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, 1)
		s.grace = 15 * time.Second
		s.faultBetween(9*time.Second, time.Minute, scripted.Silence)
		s.want(t, verdict.Unplaced, 65*time.Second, 2*time.Minute)
	})
}

func TestRetryForIsAboutOneUnbrokenOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, 1)
		s.faultBetween(time.Second, 4*time.Minute, scripted.Hangup)
		s.faultBetween(5*time.Minute+time.Second, time.Hour, scripted.Status(503, ""))
		v := s.want(t, verdict.Failed, 10*time.Minute, 10*time.Minute+15*time.Second)
		if !v.Has(verdict.CodeUnreachable) || !v.Has(verdict.CodeAllocRunning) || s.outages.Load() != 2 {
			t.Errorf("%v after %d notices; want the cause, what is open, and two", v.Reasons(), s.outages.Load())
		}
	})
}

func TestAnEndingMustHoldOnASecondRead(t *testing.T) {
	for _, passing := range []model.ClientStatus{model.ClientComplete, model.ClientFailed} {
		synctest.Test(t, func(t *testing.T) {
			s := newScene(t, 1)
			s.set("0", passing)
			s.SetFault(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
				serve(w, r)
				s.SetFault(nil)
				s.set("0", model.ClientRunning)
			})
			s.completeAt(time.Minute, "0")
			s.want(t, verdict.Done, time.Minute, time.Minute)
		})
	}
}

func TestConnectionsStayBoundedAndTheLastPartIsWatched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScene(t, 200)
		for i, id := range s.ids[1:] {
			s.completeAt(time.Duration(i)*100*time.Millisecond, id)
		}
		s.completeAt(63*time.Second, "0")
		s.want(t, verdict.Done, 63*time.Second, 63*time.Second)
		if most := s.MostConnections(); most > 12 {
			t.Errorf("%d connections", most)
		}
	})
}
