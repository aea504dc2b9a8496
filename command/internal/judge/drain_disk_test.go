package judge

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestWhenADiskIsListed(t *testing.T) {
	away := &model.Listing{Fault: model.ListingUnreachable}
	for name, c := range map[string]struct {
		status   model.ClientStatus
		task     model.TaskStatus
		vanished bool
		evidence *DiskEvidence
		want     bool
	}{
		"stopped":                         {status: model.ClientComplete, task: model.TaskDead, want: true},
		"still writing":                   {status: model.ClientRunning, task: model.TaskRunning},
		"collected unseen":                {status: model.ClientRunning, task: model.TaskRunning, vanished: true, want: true},
		"lost":                            {status: model.ClientLost, task: model.TaskRunning, want: true},
		"with a task that never started":  {status: model.ClientFailed, task: model.TaskPending, want: true},
		"the new client is still away":    {status: model.ClientComplete, evidence: &DiskEvidence{Stopped: away, Arrived: away, Receiver: &model.Allocation{ModifyIndex: 9}}},
		"the new client has since spoken": {status: model.ClientComplete, evidence: &DiskEvidence{Stopped: away, Arrived: away, Receiver: &model.Allocation{ModifyIndex: 8}}, want: true},
	} {
		spec := &model.Job{Type: model.Service, TaskGroups: []*model.TaskGroup{{Name: "g", Count: 1, EphemeralDisk: model.EphemeralDisk{Migrate: true}}}}
		old := &model.Allocation{
			ID: "old", NodeID: "n1", TaskGroup: "g", Job: spec, JobType: model.Service, NextAllocation: "new",
			DesiredStatus: model.DesiredStop, ClientStatus: c.status,
		}
		if c.task != "" {
			old.TaskStates = map[string]model.TaskState{"main": {State: c.task}}
		}
		next := &model.Allocation{
			ID: "new", NodeID: "n2", TaskGroup: "g", ModifyIndex: 9, DesiredStatus: model.DesiredRun, ClientStatus: model.ClientRunning,
			TaskStates: map[string]model.TaskState{"main": {State: model.TaskRunning, StartedAt: diskTime(0)}},
		}
		d := &drainJudge{judgement: newJudgement(&Evidence{Disks: map[string]*DiskEvidence{"old": c.evidence}}, Goal{}), seen: DrainSnapshot{
			NodeID: "n1", Node: &model.Node{ID: "n1", Status: model.NodeReady},
			Vanished: map[string]bool{"old": c.vanished},
		}}
		job := Jobs{old.JobKey(): {Allocations: []*model.Allocation{old, next}}}.view(old.JobKey())
		status, _ := d.disk(job, &slot{old: old, owed: true, tip: next})
		if wanted := len(d.found.Wants) > 0; wanted != c.want || (c.evidence == nil && status != DiskWaiting) {
			t.Errorf("%s: %q, and wants a listing: %t", name, status, wanted)
		}
	}
}

func TestADiskIsNotJudgedByAListThatLags(t *testing.T) {
	h := newHistory(model.Service, 1)
	h.group.EphemeralDisk.Migrate = true
	listed := h.run("old", 0, "n1")
	h.drain("n1")
	r := h.recording()
	old := r.full(listed)
	old.TaskStates = map[string]model.TaskState{}
	h.evict(old)
	old.NextAllocation = "new"
	evidence := r.evidence()
	evidence.Disks = map[string]*DiskEvidence{old.ID: {Stopped: &model.Listing{Fault: model.ListingUnreachable}}}
	_, moves := Drain(evidence, DrainSnapshot{NodeID: "n1", Node: h.nodes["n1"], Owed: []*model.Allocation{old}}, DrainGoal{Goal: standardGoal(UntilStopped)})
	if moves[0].Disk != DiskWaiting {
		t.Errorf("the disk is %q", moves[0].Disk)
	}
}
