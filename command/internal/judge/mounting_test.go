package judge_test

import (
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestAPendingAllocationNamesItsVolume(t *testing.T) {
	key := model.VolumeKey{ID: "ledger"}
	volumes := map[string]model.Volume{"v": {Type: "csi", Source: key.ID}}
	spec := &model.Job{TaskGroups: []*model.TaskGroup{{Name: "g", Volumes: volumes}}}
	claimed := &model.CSIVolume{
		AccessMode: "single-node-writer", WriteAllocs: map[string]*struct{}{"old": nil},
		Allocations: []model.Allocation{{ID: "old", NodeID: "dead-id", NodeName: "dead", ClientStatus: model.ClientLost}},
	}
	setUp := map[string]model.TaskState{"main": {Events: []model.TaskEvent{{Type: model.EventSetup, Time: 1}}}}
	for name, c := range map[string]struct {
		volume *model.CSIVolume
		tasks  map[string]model.TaskState
		says   string
	}{
		"the volume is unread": {says: `for volume "ledger"`},
		"a dead node has it":   {volume: claimed, says: `claims on "dead" Once that machine is surely off, run: nomad volume detach`},
		"it has been mounted":  {volume: claimed, tasks: setUp, says: "is starting"},
	} {
		a := &model.Allocation{ID: "new", TaskGroup: "g", NodeID: "live", TaskStates: c.tasks}
		evidence := &judge.Evidence{
			Jobs:    judge.Jobs{a.JobKey(): {Allocations: []*model.Allocation{a}, Specs: map[uint64]*model.Job{0: spec}}},
			Volumes: map[model.VolumeKey]*model.CSIVolume{key: c.volume},
		}
		part := judge.NewJudgement(evidence, judge.Goal{}).Starting(evidence.Jobs.View(a.JobKey()), a, judge.Following{})
		if said := strings.Join(append([]string{part.Message}, part.Details...), " "); !strings.Contains(said, c.says) {
			t.Errorf("%s: %s", name, said)
		}
	}
}
