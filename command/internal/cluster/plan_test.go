package cluster

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func jobOfGroups(groups int) *api.Job {
	job := &api.Job{ID: new("j"), Namespace: new("default")}
	for i := range groups {
		job.AddTaskGroup(api.NewTaskGroup(fmt.Sprint("g", i), 1))
	}
	return job
}

func TestLargePlans(t *testing.T) {
	bubble(t, "a slow one is sent once", Config{}, func(t *testing.T, r *rig) {
		before := len(r.Requests())
		r.SetFault(func(w http.ResponseWriter, request *http.Request, _ http.HandlerFunc) {
			_, _ = io.Copy(io.Discard, request.Body)
			time.Sleep(40 * time.Second)
			fmt.Fprint(w, `{"Annotations": {"DesiredTGUpdates": {"g0": {}}}}`)
		})
		if _, err := r.client.Plan(t.Context(), jobOfGroups(1000), 0); err != nil || len(r.Requests()) != before+1 {
			t.Fatalf("got %v after %q", err, r.Requests()[before:])
		}
	})
	bubble(t, "one that its nodes take beyond the limit is not sent", Config{}, func(t *testing.T, r *rig) {
		before := len(r.Requests())
		_, err := r.client.Plan(t.Context(), jobOfGroups(1000), 1)
		if reason, _ := errors.AsType[verdict.Reason](err); reason.Code != verdict.CodePlanTooLarge || len(r.Requests()) != before {
			t.Fatalf("got %v after %q", err, r.Requests()[before:])
		}
	})
}

func TestASystemJobsPlanThatTimesOutIsSentOnce(t *testing.T) {
	bubble(t, "", Config{}, func(t *testing.T, r *rig) {
		r.Set("/v1/job/j", jobOfGroups(1))
		var plans atomic.Int32
		r.SetFault(func(w http.ResponseWriter, request *http.Request, serve http.HandlerFunc) {
			if request.Method == http.MethodGet {
				serve(w, request)
				return
			}
			plans.Add(1)
			_, _ = io.Copy(io.Discard, request.Body)
			<-request.Context().Done()
		})
		_, err := r.client.PlanSystemGroup(t.Context(), model.JobKey{Namespace: "default", ID: "j"}, "g0", []string{"n"})
		if !Is(err, Unreachable) || plans.Load() != 1 {
			t.Fatalf("got %v after %d plans", err, plans.Load())
		}
	})
}
