package fit

import (
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestWhenAMoveMayPreemptOtherWork(t *testing.T) {
	mail := displacedGroup("mail", 1).Subject
	noRoom := func(group verdict.Subject) []Trial { return []Trial{{Failed: map[verdict.Subject]*Refusal{group: {}}}} }
	for name, c := range map[string]struct {
		arrange func(*planScene, *model.Allocation, *Evictions)
		want    Status
		says    string
	}{
		"it can be spared, and fits": {func(*planScene, *model.Allocation, *Evictions) {}, Fits, ""},
		"it was not looked into": {func(_ *planScene, _ *model.Allocation, e *Evictions) { *e = Evictions{} },
			DoesNotFit, "foreseen"},
		"it fits nowhere": {func(_ *planScene, _ *model.Allocation, e *Evictions) {
			e.Trials = noRoom(mail)
		}, DoesNotFit, "nowhere"},
		"it takes the mover's room": {func(s *planScene, _ *model.Allocation, e *Evictions) { e.Trials = noRoom(s.group.Subject) },
			DoesNotFit, "nowhere"},
		"it would preempt in turn": {func(_ *planScene, _ *model.Allocation, e *Evictions) {
			e.Trials[0].Preempted = displacedGroup("third", 1).Allocations
		}, DoesNotFit, "nowhere"},
		"its sibling is down": {func(_ *planScene, _ *model.Allocation, e *Evictions) {
			e.Budgets[mail].Instances[1].Standing = budget.Idle
		},
			DoesNotFit, "cannot spare"},
		"it has a disk": {func(_ *planScene, a *model.Allocation, _ *Evictions) {
			a.Group().EphemeralDisk.Migrate = true
		}, DoesNotFit, "disk"},
		"it is batch work": {func(_ *planScene, a *model.Allocation, _ *Evictions) { a.JobType = model.Batch }, DoesNotFit, "cut off"},
		"which may be cut off": {func(_ *planScene, a *model.Allocation, _ *Evictions) {
			a.JobType = model.Batch
			a.Job.Meta.Move = model.MoveAnytime
		}, Fits, ""},
		"the mover is pinned, and would not wait": {func(s *planScene, _ *model.Allocation, e *Evictions) {
			s.pinned()
			e.Trials = noRoom(mail)
		}, DoesNotFit, "nowhere"},
	} {
		scene := &planScene{group: displacedGroup("a", 1), goal: Goal{RoomOnly: true, AllowUnsure: true}}
		victims := displacedGroup("mail", 1).Allocations
		victims[0].ID = "victim"
		scene.snapshot.Trials = []Trial{{Preempted: victims, Evicting: []verdict.Subject{scene.group.Subject}}}
		instances := []budget.Instance{{ID: "victim", Standing: budget.Serving}, {ID: "sibling", Standing: budget.Serving}}
		scene.snapshot.Evictions = Evictions{
			Victims: victims, Trials: []Trial{{Preempted: victims}},
			Budgets: map[verdict.Subject]budget.Budget{mail: {Floor: 1, Instances: instances}},
		}
		c.arrange(scene, victims[0], &scene.snapshot.Evictions)
		if got := scene.forecast().Fits[0]; got.Status != c.want || !strings.Contains(strings.Join(got.Reasons, " "), c.says) {
			t.Errorf("%s: %s (%q), want %s", name, got.Status, got.Reasons, c.want)
		}
	}
}
