package drained

import (
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestWhenADiskIsListed(t *testing.T) {
	away := &model.Listing{Fault: model.ListingUnreachable}
	for name, c := range map[string]struct {
		status   model.ClientStatus
		task     model.TaskStatus
		vanished bool
		evidence *judge.DiskEvidence
		want     bool
	}{
		"stopped":                        {status: model.ClientComplete, task: model.TaskDead, want: true},
		"still writing":                  {status: model.ClientRunning, task: model.TaskRunning},
		"collected unseen":               {status: model.ClientRunning, task: model.TaskRunning, vanished: true, want: true},
		"lost":                           {status: model.ClientLost, task: model.TaskRunning, want: true},
		"with a task that never started": {status: model.ClientFailed, task: model.TaskPending, want: true},
		"the new client is still away": {
			status:   model.ClientComplete,
			evidence: &judge.DiskEvidence{Stopped: away, Arrived: away, Receiver: &model.Allocation{ModifyIndex: 9}},
		},
		"the new client has since spoken": {
			status:   model.ClientComplete,
			evidence: &judge.DiskEvidence{Stopped: away, Arrived: away, Receiver: &model.Allocation{ModifyIndex: 8}}, want: true,
		},
	} {
		spec := &model.Job{
			Type: model.Service, TaskGroups: []*model.TaskGroup{{Name: "g", Count: 1, EphemeralDisk: model.EphemeralDisk{Migrate: true}}},
		}
		old := &model.Allocation{
			ID: "old", NodeID: "n1", TaskGroup: "g", Job: spec, JobType: model.Service, NextAllocation: "new",
			DesiredStatus: model.DesiredStop, ClientStatus: c.status,
		}
		if c.task != "" {
			old.TaskStates = map[string]model.TaskState{"main": {State: c.task}}
		}
		next := &model.Allocation{
			ID: "new", NodeID: "n2", TaskGroup: "g", ModifyIndex: 9, DesiredStatus: model.DesiredRun, ClientStatus: model.ClientRunning,
			TaskStates: map[string]model.TaskState{"main": {State: model.TaskRunning, StartedAt: time.Unix(1e9, 0)}},
		}
		d := &drainJudge{Judgement: judge.NewJudgement(&judge.Evidence{Disks: map[string]*judge.DiskEvidence{"old": c.evidence}},
			judge.Goal{}), losses: map[string]string{}, seen: Snapshot{
			NodeID: "n1", Node: &model.Node{ID: "n1", Status: model.NodeReady},
			Vanished: map[string]bool{"old": c.vanished},
		}}
		job := judge.Jobs{old.JobKey(): {Allocations: []*model.Allocation{old, next}}}.View(old.JobKey())
		status, _ := d.disk(job, &slot{old: old, owed: true, tip: next})
		if wanted := len(d.Found.Wants) > 0; wanted != c.want || (c.evidence == nil && status != storage.DiskWaiting) {
			t.Errorf("%s: %q, and wants a listing: %t", name, status, wanted)
		}
	}
}
