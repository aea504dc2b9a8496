package cluster

import (
	"slices"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestWhatIsKeptOfACrowdedNode(t *testing.T) {
	bubble(t, "", Config{}, func(t *testing.T, r *rig) {
		drained := time.Now()
		node := &model.Node{ID: "n", SchedulingEligibility: model.Ineligible, LastDrain: &model.LastDrain{StartedAt: drained}}
		var stubs []*stub
		add := func(id string, change func(*model.Allocation)) {
			a := model.Allocation{
				ID: id, NodeID: "n", JobID: id, JobType: model.Batch, TaskGroup: "g", ModifyIndex: 1,
				DesiredStatus: model.DesiredRun, ClientStatus: model.ClientFailed, ModifyTime: drained.Add(-time.Hour).UnixNano(),
			}
			change(&a)
			stubs = append(stubs, &stub{Allocation: a, Next: &a.NextAllocation})
			a.Job = &model.Job{ID: a.JobID, Type: a.JobType, TaskGroups: []*model.TaskGroup{{Name: "g"}}}
			r.Set("/v1/allocation/"+id, a)
		}
		add("history", func(*model.Allocation) {})
		add("replaced-long-ago", func(a *model.Allocation) { a.NextAllocation = "x" })
		add("running", func(a *model.Allocation) { a.ClientStatus = model.ClientRunning })
		add("lost", func(a *model.Allocation) { a.ClientStatus = model.ClientLost })
		add("poststop", func(a *model.Allocation) { a.TaskStates = map[string]model.TaskState{"t": {}} })
		add("preempted", func(a *model.Allocation) { a.DesiredStatus = model.DesiredEvict })
		add("drained-without-room", func(a *model.Allocation) { a.DesiredTransition.Migrate = true })
		add("killed-for-good", func(a *model.Allocation) {
			a.DesiredTransition = model.Transition{Migrate: true, MigrateDisablePlacement: true}
		})
		add("out-of-sight", func(a *model.Allocation) {
			exit := model.TaskEvent{Type: model.EventTerminated}
			exit.Details.ExitMessage = "unexpected EOF"
			a.TaskStates = map[string]model.TaskState{"t": {State: model.TaskDead, Events: []model.TaskEvent{exit}}}
		})
		add("retry-due", func(*model.Allocation) {})
		add("being-copied", func(a *model.Allocation) { a.NextAllocation = "copier" })
		add("copier", func(a *model.Allocation) {
			a.JobID = "being-copied"
			a.NodeID = "other"
			a.ClientStatus = model.ClientPending
		})
		for _, id := range []string{"service-1", "service-2", "service-3"} {
			add(id, func(a *model.Allocation) {
				a.JobID = "service"
				a.JobType = model.Service
				a.DesiredStatus = model.DesiredStop
			})
		}

		known := fullAllocations{}
		want := []string{
			"being-copied", "drained-without-room", "killed-for-good", "lost", "out-of-sight", "poststop", "preempted", "retry-due",
			"running", "service-1", "service-2", "service-3",
		}
		check := func(stubs []*stub, requests int) {
			t.Helper()
			before := len(r.Requests())
			list, err := known.fill(t.Context(), r.client, node, stubs, []*model.Evaluation{{JobID: "retry-due"}})
			var ids []string
			for _, a := range list {
				if a.Group() != nil {
					ids = append(ids, a.ID)
				}
			}
			if made := r.Requests()[before:]; err != nil || !slices.Equal(ids, want) || len(made) != requests {
				t.Fatalf("got %q, %v after %q", ids, err, made)
			}
		}
		check(stubs, len(want)-2)
		check(stubs, 0)

		// A run that succeeds leaves the list, and so does one that is purged.
		stubs = slices.DeleteFunc(stubs, func(s *stub) bool { return s.ID == "running" || s.ID == "lost" })
		r.Set("/v1/allocation/lost", nil)
		done := *known["running"]
		done.ClientStatus = model.ClientComplete
		r.Set("/v1/allocation/running", done)
		want = slices.DeleteFunc(want, func(id string) bool { return id == "lost" })
		check(stubs, 2)
		if !known["running"].Stopped() {
			t.Error("the run's end was missed")
		}
	})
}

func TestAStubIsNotPassedOffAsAnotherAllocation(t *testing.T) {
	bubble(t, "", Config{}, func(t *testing.T, r *rig) {
		var stubs []*stub
		want := map[string]model.Allocation{}
		add := func(id string, jobCreated, created uint64, desired model.DesiredStatus) {
			a := model.Allocation{
				ID: id, NodeID: "n", JobID: "db", JobType: model.Service, TaskGroup: "g", CreateIndex: created,
				DesiredStatus: desired, ClientStatus: model.ClientFailed,
			}
			stubs = append(stubs, &stub{Allocation: a, Next: &a.NextAllocation})
			a.Job = &model.Job{ID: "db", Type: model.Service, CreateIndex: jobCreated, TaskGroups: []*model.TaskGroup{{Name: "g"}}}
			if desired == model.DesiredRun {
				a.DeploymentID = "failed"
			}
			r.Set("/v1/allocation/"+id, a)
			want[id] = a
		}
		add("of-the-purged-job", 10, 11, model.DesiredStop)
		add("of-its-namesake", 20, 21, model.DesiredStop)
		add("failed-in-its-deployment", 20, 22, model.DesiredRun)
		add("newest", 20, 23, model.DesiredStop)

		// The purged job's allocation may be known from an earlier round.
		for _, earlier := range [][]*stub{nil, stubs[:1]} {
			known := fullAllocations{}
			for _, listed := range [][]*stub{earlier, stubs} {
				list, err := known.fill(t.Context(), r.client, &model.Node{ID: "n"}, listed, nil)
				if err != nil || len(list) != len(listed) {
					t.Fatalf("got %d allocations, %v", len(list), err)
				}
				for _, a := range list {
					if a.Job.CreateIndex != want[a.ID].Job.CreateIndex || a.DeploymentID != want[a.ID].DeploymentID {
						t.Errorf("%s has the job made at %d, and deployment %q", a.ID, a.Job.CreateIndex, a.DeploymentID)
					}
				}
			}
		}
	})
}
