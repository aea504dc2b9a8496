package budget

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestOnlyTheIndexesOfAScalingPolicyAreIgnored(t *testing.T) {
	job := func(index, most int) map[string]json.RawMessage {
		groups := fmt.Appendf(nil, `[{"Name":"g","Count":1,"Scaling":{"CreateIndex":%[1]d,"ModifyIndex":%[1]d,"Max":%d}},{"Name":"h","Count":1,"Scaling":null}]`, index, most)
		return WithoutScalingIndexes(map[string]json.RawMessage{"TaskGroups": groups})
	}
	if CompareSurged(job(16, 3), job(0, 3), model.Surge{}, nil).Foreign {
		t.Error("other indexes count as a change")
	}
	if !CompareSurged(job(16, 3), job(16, 4), model.Surge{}, nil).Foreign {
		t.Error("another maximum counts as no change")
	}
}

func TestACountThatWasRaisedAnewIsNotTheSurges(t *testing.T) {
	surge := model.Surge{Counts: map[string]model.SurgeCount{"g": {Original: 1, Raised: 2}}}
	reverted := []*model.Deployment{{JobVersion: 2, StatusDescription: "Failed due to unhealthy allocations - rolling back to job version 1"}}
	for name, c := range map[string]struct {
		counts      []int
		deployments []*model.Deployment
		want        bool
	}{
		"raised":                     {[]int{1, 2}, nil, false},
		"with our policy":            {[]int{1, 2, 2}, nil, false},
		"scaled after it went back":  {[]int{1, 2, 1, 2}, nil, true},
		"auto_revert":                {[]int{1, 2, 1, 2}, reverted, false},
		"scaled after all that, too": {[]int{1, 2, 1, 2, 1, 2}, reverted, true},
	} {
		var history []*model.Job
		for version, count := range c.counts {
			var job model.Job
			if err := json.Unmarshal(fmt.Appendf(nil, `{"Version":%d,"TaskGroups":[{"Name":"g","Count":%d}]}`, version, count), &job); err != nil {
				t.Fatal(err)
			}
			history = append(history, &job)
		}
		if got := RaisedAnew(history[len(history)-1], history, c.deployments, surge); got != c.want {
			t.Errorf("%s: %v", name, got)
		}
	}
}

func TestASurgesOwnChangesAreToldFromOthers(t *testing.T) {
	const policy = `{"Attempts":1}`
	job := func(version, count int, reschedule, env string) (job map[string]json.RawMessage) {
		text := fmt.Sprintf(`{"Version":%d,"TaskGroups":[{"Name":"g","Count":%d,"ReschedulePolicy":%s,"Tasks":[{"Env":%s}]}]}`, version, count, reschedule, env)
		if err := json.Unmarshal([]byte(text), &job); err != nil {
			t.Fatal(err)
		}
		return job
	}
	surge := model.Surge{Counts: map[string]model.SurgeCount{"g": {Original: 1, Raised: 2}}}
	for name, c := range map[string]struct {
		current map[string]json.RawMessage
		want    SurgeChanges
	}{
		"raised":                 {job(1, 2, "null", "{}"), SurgeChanges{}},
		"put back":               {job(2, 1, "null", "null"), SurgeChanges{}},
		"our policy":             {job(2, 2, policy, "null"), SurgeChanges{Policy: true}},
		"another count":          {job(1, 3, "null", "null"), SurgeChanges{Foreign: true}},
		"another policy":         {job(2, 2, `{"Attempts":2}`, "null"), SurgeChanges{Foreign: true}},
		"our count, another env": {job(1, 2, "null", `{"A":"b"}`), SurgeChanges{Foreign: true}},
		"no longer kept":         {nil, SurgeChanges{Foreign: true}},
	} {
		if got := CompareSurged(job(0, 1, "null", "null"), c.current, surge, json.RawMessage(policy)); got != c.want {
			t.Errorf("%s: %+v", name, got)
		}
	}
}
