package fit

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/nomad-ext/nomad-ext/command/internal/dev/judgetest"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func TestWhichDataMayNotStayBehind(t *testing.T) {
	type change = func(*model.Allocation)
	sticky := func(a *model.Allocation) { a.Group().EphemeralDisk.Sticky = true }
	migrates := func(a *model.Allocation) { a.Group().EphemeralDisk.Migrate = true }
	batch := func(a *model.Allocation) { a.JobType = model.Batch }
	failed := func(a *model.Allocation) { a.ClientStatus = model.ClientFailed }
	lost := func(a *model.Allocation) { a.ClientStatus = model.ClientLost }
	rescheduled := func(a *model.Allocation) { a.Group().ReschedulePolicy.Unlimited = true }
	stopped := func(a *model.Allocation) {
		a.DesiredStatus = model.DesiredStop
		a.ClientStatus = model.ClientComplete
	}
	moved := func(a *model.Allocation) { a.DesiredTransition.Migrate = true }
	volume := func(readOnly bool) change {
		return func(a *model.Allocation) {
			a.Group().Volumes = map[string]model.Volume{"v": {Type: "host", Source: "pg", ReadOnly: readOnly}}
		}
	}
	for name, c := range map[string]struct {
		changes []change
		// drained and retired are the refusals of a default drain, and of -retire.
		drained, retired verdict.Code
	}{
		"no data":                       {},
		"a migrating disk":              {changes: []change{sticky, migrates}},
		"a sticky disk":                 {[]change{sticky}, verdict.CodeDiskLeftBehind, verdict.CodeDiskLeftBehind},
		"of batch work":                 {changes: []change{sticky, batch}},
		"of a job that was stopped":     {changes: []change{sticky, stopped}},
		"that an earlier drain left":    {changes: []change{sticky, stopped, moved}, retired: verdict.CodeDiskStranded},
		"a failed allocation's disk":    {changes: []change{migrates, failed}, retired: verdict.CodeDiskStranded},
		"that its reschedule fetches":   {changes: []change{migrates, failed, rescheduled}},
		"a disk that was lost":          {changes: []change{migrates, lost}, retired: verdict.CodeDiskStranded},
		"a writable host volume":        {changes: []change{volume(false)}, retired: verdict.CodeVolumeLeftBehind},
		"whose job has stopped or left": {changes: []change{volume(false), stopped}, retired: verdict.CodeVolumeLeftBehind},
		"a read-only host volume":       {changes: []change{volume(true)}},
	} {
		allocations := displacedGroup("db", 2).Allocations
		for _, a := range allocations {
			for _, change := range c.changes {
				change(a)
			}
		}
		for retire, want := range map[bool]verdict.Code{false: c.drained, true: c.retired} {
			goal := drained.Goal{Retire: retire}
			var got verdict.Code
			for _, reason := range LocalData(allocations, goal).Reasons() {
				got += reason.Code
				if advice := fmt.Sprint(reason.Details); !strings.Contains(advice, "-disposable=db@default or give the job meta") {
					t.Errorf("%s: it advises %s", name, advice)
				}
			}
			goal.Consent.Disposable = consent.Patterns{"*"}
			if accepted := LocalData(allocations, goal).Outcome(); got != want || accepted != verdict.Done {
				t.Errorf("%s, retire %t: %q, want %q; %s with -disposable", name, retire, got, want, accepted)
			}
		}
	}
}

func TestWhichGroupsKeepTheirDataByStaying(t *testing.T) {
	migrating := func(change func(*planScene)) func(*planScene) {
		return func(s *planScene) {
			s.holds(nil)
			change(s)
		}
	}
	for name, c := range map[string]struct {
		arrange func(*planScene)
		want    bool
	}{
		"no data, and no room":       {func(s *planScene) { s.refused(judge.NotTied) }, false},
		"a sticky disk":              {func(s *planScene) { s.group.Spec.EphemeralDisk.Sticky = true }, true},
		"a disk that is copied":      {migrating(func(*planScene) {}), false},
		"that has nowhere to go":     {migrating(func(s *planScene) { s.refused(judge.NotTied) }), true},
		"with no plan":               {migrating(func(s *planScene) { s.snapshot.Trials = nil }), true},
		"that the collector deletes": {func(s *planScene) { s.collector(true) }, true},
		"that cannot be copied":      {func(s *planScene) { s.holds(DiskTree{"alloc/data/s=": 0}) }, true},
		"of a canary":                {migrating(func(s *planScene) { s.group.Allocations[0].DeploymentStatus.Canary = true }), true},
		"that is disposable": {migrating(func(s *planScene) {
			s.collector(true)
			s.group.Allocations[0].Job.Meta.Data = model.DataDisposable
		}), false},
	} {
		scene := &planScene{group: displacedGroup("a", 1), snapshot: Snapshot{Trials: []Trial{{}}}}
		c.arrange(scene)
		if got := scene.forecast().Fits[0].KeepsData; got != c.want {
			t.Errorf("%s: %t, want %t", name, got, c.want)
		}
	}
}
