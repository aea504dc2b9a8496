package legacy

import (
	"cmp"
	"slices"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// raisedJob gives a job whose count is 2, and its stored scaling events, oldest first.
func raisedJob(t *testing.T, name string) (*model.Job, []model.ScalingEvent) {
	t.Helper()
	status := stored[struct {
		JobCreateIndex uint64
		TaskGroups     map[string]struct{ Events []model.ScalingEvent }
	}](t, name)
	events := status.TaskGroups["g"].Events
	for i := range events {
		events[i].Group = "g"
	}
	slices.SortFunc(events, func(a, b model.ScalingEvent) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	groups := []*model.TaskGroup{{Name: "g", Count: 2}}
	return &model.Job{ID: "api", Namespace: "default", Version: 1, CreateIndex: status.JobCreateIndex, TaskGroups: groups}, events
}

func TestTheSurgesOfBothReleasesAreReadWhole(t *testing.T) {
	for name, inForce := range map[string]bool{
		"30006b2/scale-raised": true, "61d151b/scale-raised": true, "61d151b/scale-undoing": true,
		"61d151b/scale-claimed": false, "61d151b/scale-released": false,
	} {
		job, events := raisedJob(t, name)
		if name == "61d151b/scale-claimed" {
			job.TaskGroups[0].Count = 1
		}
		found := ReadSurge(job, events)
		if (found != nil) != inForce {
			t.Errorf("%s: got %+v", name, found)
		}
		if found == nil {
			continue
		}
		raise := found.Place.Note
		if raise.Counts["g"] != (model.SurgeCount{Original: 1, Raised: 2}) || raise.Job != job.Key() || len(found.Place.Owner) != 36 {
			t.Errorf("%s: got %+v", name, found)
		}
	}
}

func TestASurgeEndsWithSomebodyElsesCount(t *testing.T) {
	for _, name := range []string{"30006b2/scale-raised", "61d151b/scale-raised"} {
		job, events := raisedJob(t, name)
		own := model.ScalingEvent{Group: "g", Count: new(2), CreateIndex: 1000}
		if found := ReadSurge(job, append(events, own)); found != nil {
			t.Errorf("%s: an operator's count of 2 would be put back: %+v", name, found)
		}
		job.CreateIndex++
		if found := ReadSurge(job, events); found != nil {
			t.Errorf("%s: a namesake's count would be put back: %+v", name, found)
		}
	}
}
