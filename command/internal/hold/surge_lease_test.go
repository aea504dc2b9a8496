package hold

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestTheFirstClaimOfATermWins(t *testing.T) {
	entry := func(term uint64, session string, stage model.LeaseStage) model.ScalingEvent {
		return model.ScalingEvent{Meta: model.SurgeLease{Term: term, Session: session, Stage: stage}.Meta()}
	}
	const claimed, held, released = model.LeaseClaimed, model.LeaseHeld, model.LeaseReleased
	for name, c := range map[string]struct {
		history []model.ScalingEvent
		// owner is empty if the lease is free.
		owner string
	}{
		"none":                          {[]model.ScalingEvent{{Meta: map[string]string{"by": "autoscaler"}}}, ""},
		"two at once":                   {[]model.ScalingEvent{entry(1, "a", claimed), entry(1, "b", claimed)}, "a"},
		"the winning claim has gone":    {[]model.ScalingEvent{entry(1, "b", claimed), entry(1, "a", held)}, "a"},
		"released":                      {[]model.ScalingEvent{entry(1, "a", held), entry(1, "a", released)}, ""},
		"a claim that came late":        {[]model.ScalingEvent{entry(1, "a", released), entry(1, "b", claimed)}, ""},
		"a renewal that came late":      {[]model.ScalingEvent{entry(1, "a", released), entry(1, "a", held)}, ""},
		"taken over from one that woke": {[]model.ScalingEvent{entry(1, "a", held), entry(2, "b", claimed), entry(1, "a", held), entry(1, "a", released)}, "b"},
	} {
		lease, err := leaseIn(model.JobKey{}, c.history)
		if err != nil || lease.Open() != (c.owner != "") || (lease.Open() && lease.Stored.Session != c.owner) {
			t.Errorf("%s: %+v, %v", name, lease.Stored, err)
		}
	}
}
