package fit

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	. "github.com/nomad-ext/nomad-ext/command/internal/dev/judgetest"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// planScene is the plan for one service of one instance, which fits.
type planScene struct {
	group    Displaced
	snapshot Snapshot
	goal     Goal
}

func (s *planScene) holds(tree DiskTree) *model.Listing {
	s.group.Spec.EphemeralDisk.Migrate = true
	s.snapshot.Disks = map[string]*model.Listing{"": tree.Listing()}
	return s.snapshot.Disks[""]
}

func (s *planScene) collector(known bool) {
	s.holds(nil)
	s.snapshot.Collectors = map[string]storage.Collector{"": {Risks: []verdict.Reason{{Code: verdict.CodeDiskAtRisk}}, Known: known}}
}

func (s *planScene) refused(tie judge.Tie) {
	s.snapshot.Trials = []Trial{{Failed: map[verdict.Subject]*Refusal{s.group.Subject: {Tie: tie}}}}
}

func (s *planScene) pinned() { s.goal.Drain.Consent.Pinned = consent.Patterns{"*"} }

func (s *planScene) controller() {
	s.group.Spec.Tasks[0].CSIPluginConfig = &struct{ ID, Type string }{"ebs", "controller"}
}

func (s *planScene) volume(readOnly bool) {
	s.group.Spec.Volumes = map[string]model.Volume{"v": {Type: "host", Source: "pg", ReadOnly: readOnly}}
}

func (s *planScene) forecast() Forecast {
	s.snapshot.Groups = []Displaced{s.group}
	s.snapshot.Allocations = s.group.Allocations
	v, fits := Plan(s.snapshot, s.goal)
	return Forecast{Verdict: v, Fits: fits}
}

func TestWhatAPlanForeseesAndWhatAPreflightMakesOfIt(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*planScene)
		status  Status
		// exits are those of the plan, and of -preflight=auto and -preflight=strict.
		exits       [3]int
		says, omits string
	}{
		"nothing": {func(*planScene) {}, Fits, [3]int{0, 0, 0}, "-surge", "-pinned"},
		"a failed version": {func(s *planScene) { s.group.Swap = &VersionSwap{From: 3, To: 4} }, Unsure,
			[3]int{2, 0, 2}, "version 3 to version 4", "add capacity"},
		"a socket": {func(s *planScene) { s.holds(DiskTree{"main/local/s=": 0}) }, Unsure,
			[3]int{2, 0, 2}, "main/local/s", "-surge"},
		"PostgreSQL's socket": {func(s *planScene) { s.holds(DiskTree{"alloc/data/.s.PGSQL.5432=": 0}) }, Fits,
			[3]int{0, 0, 0}, "kill_timeout", "may not be able"},
		"Redis's socket": {func(s *planScene) { s.holds(DiskTree{"main/local/s=": 0, "alloc/data/dump.rdb": 0}) }, Fits,
			[3]int{0, 0, 0}, "kill_timeout", "may not be able"},
		"a deleted variable": {func(s *planScene) {
			s.group.Variables = []model.VariableKey{{Path: "kept"}, {Path: "nomad/jobs/a"}}
			s.snapshot.MissingVariables = s.group.Variables[1:]
		}, Unsure, [3]int{2, 0, 2}, "nomad/jobs/a", "kept"},
		"a named pipe": {func(s *planScene) {
			s.holds(DiskTree{"alloc/data/a=": 0, "alloc/data/p|": 0})
		}, Unsure, [3]int{2, 1, 2}, "remove the named pipe", "-surge"},
		"a named pipe, with -allow-unsure": {func(s *planScene) {
			s.holds(DiskTree{"alloc/data/p|": 0})
			s.goal.AllowUnsure = true
		}, Unsure, [3]int{1, 1, 1}, "alloc/data/p", "-surge"},
		"a socket that is not copied": {func(s *planScene) { s.holds(DiskTree{"alloc/s=": 0}) }, Fits,
			[3]int{0, 0, 0}, "migrates", "socket"},
		"a disk that cannot be listed": {func(s *planScene) { s.holds(nil).Fault = model.ListingDenied }, Fits,
			[3]int{0, 0, 0}, "lacks read-fs", "used"},
		"a link that leaves": {func(s *planScene) {
			s.holds(DiskTree{"alloc/data/l@": 0}).Links = map[string]model.LinkEnd{"alloc/data/l": model.LinkOutside}
		}, Unsure, [3]int{2, 0, 2}, "alloc/data/l", "-surge"},
		"a link to its neighbour": {func(s *planScene) {
			s.holds(DiskTree{
				"alloc/data/l+++@": 0, "alloc/data/v42/": 0,
			}).Links = map[string]model.LinkEnd{"alloc/data/l": model.LinkInside}
		}, Fits, [3]int{0, 0, 0}, "migrates", "link"},
		"a link that climbs": {func(s *planScene) {
			s.holds(DiskTree{
				"alloc/data/bin/": 0, "alloc/data/bin/l++++@": 0, "alloc/data/x": 0,
			}).Links = map[string]model.LinkEnd{"alloc/data/bin/l": model.LinkInside}
		}, Unsure, [3]int{2, 0, 2}, "alloc/data/bin/l", "-surge"},
		"a collector that may be over": {func(s *planScene) { s.collector(false) }, Unsure,
			[3]int{2, 1, 2}, "garbage collector", "-surge"},
		"which -allow-unsure accepts": {func(s *planScene) {
			s.collector(false)
			s.goal.AllowUnsure = true
		}, Unsure, [3]int{0, 0, 0}, "garbage collector", "under its limit"},
		"a collector that is over": {func(s *planScene) { s.collector(true) }, Unsure,
			[3]int{2, 1, 2}, "under its limit", "-surge"},
		"which -disposable accepts": {func(s *planScene) {
			s.collector(true)
			s.goal.Drain.Consent.Disposable = consent.Patterns{"*"}
		}, Fits, [3]int{0, 0, 0}, "migrates", "garbage collector"},
		"pinned to a node that is retired": {func(s *planScene) {
			s.refused(judge.TiedByRules)
			s.pinned()
			s.goal.Drain.Retire = true
		}, DoesNotFit, [3]int{2, 0, 2}, "does not fit", "will be down"},
		"the only controller": {(*planScene).controller, Unsure, [3]int{2, 0, 2}, "the guard", "add capacity"},
		"which the guard moves": {func(s *planScene) {
			s.controller()
			s.goal.Guarded = true
		}, Fits, [3]int{0, 0, 0}, "", "controller"},
		"which is pinned": {func(s *planScene) {
			s.controller()
			s.refused(judge.TiedByRules)
			s.pinned()
			s.goal.Guarded = true
		}, Unsure, [3]int{2, 0, 2}, "only controller", "the guard"},
		"the only controller is a system job": {func(s *planScene) {
			s.controller()
			s.goal.Guarded = true
			s.group.Allocations[0].JobType = model.System
			s.group.Replaced = false
		}, NotMoved, [3]int{2, 0, 2}, "only controller", "the guard"},
		"a service mounts the volumes": {func(s *planScene) {
			s.group.Spec.Tasks[0].CSIPluginConfig = &struct{ ID, Type string }{"ebs", "node"}
			s.group.Spec.Volumes = map[string]model.Volume{"v": {Type: "csi", Source: "v"}}
		}, Unsure, [3]int{2, 0, 2}, "while volumes unmount", "controller"},
		"only room is asked about": {func(s *planScene) {
			s.controller()
			s.goal.RoomOnly = true
		}, Fits, [3]int{0, 0, 0}, "", "controller"},
		"a writable host volume":  {func(s *planScene) { s.volume(false) }, Fits, [3]int{0, 0, 0}, `host volume "pg" stays`, "-surge"},
		"a read-only host volume": {func(s *planScene) { s.volume(true) }, Fits, [3]int{0, 0, 0}, "-surge", "pg"},
		"tied by its volume": {func(s *planScene) {
			s.volume(true)
			s.refused(judge.TiedByVolume)
		}, DoesNotFit, [3]int{2, 0, 2}, `tied to its node by host volume "pg"`, "add capacity"},
		"tied by a sticky volume": {func(s *planScene) { s.group.StickyVolume = "pg" },
			DoesNotFit, [3]int{2, 0, 2}, "-pinned=a", "add capacity"},
		"tied by its rules": {func(s *planScene) { s.refused(judge.TiedByRules) },
			DoesNotFit, [3]int{2, 0, 2}, "-pinned=a", "add capacity"},
		"tied, with a disk": {func(s *planScene) {
			s.holds(nil)
			s.refused(judge.TiedByRules)
		}, DoesNotFit, [3]int{2, 2, 2}, "-disposable=a", "add capacity"},
		"no room": {func(s *planScene) { s.refused(judge.NotTied) }, DoesNotFit, [3]int{2, 0, 2}, "add capacity", "-disposable"},
		"no room while a roll has a node": {func(s *planScene) {
			s.refused(judge.NotTied)
			s.snapshot.Holds.Nodes = []judge.HeldNode{{ID: "2", Name: "n2", Holder: model.Holder{Command: model.CommandRoll}}}
		}, DoesNotFit, [3]int{2, 0, 2}, `node-roll keeps node "n2"`, "add capacity"},
		"pinned": {func(s *planScene) {
			s.refused(judge.TiedByRules)
			s.pinned()
		}, Pinned, [3]int{0, 0, 0}, "will be down", "-surge"},
		"pinned, with room": {(*planScene).pinned, Fits, [3]int{0, 0, 0}, "", "will be down"},
		"pinned, with a disk": {func(s *planScene) {
			s.holds(nil)
			s.pinned()
		}, Fits, [3]int{1, 1, 1}, "do not pin it", "will be down"},
	} {
		scene := &planScene{group: displacedGroup("a", 1), snapshot: Snapshot{Trials: []Trial{{}}}}
		c.arrange(scene)
		forecast := scene.forecast()
		var exits [3]int
		var said strings.Builder
		for i, v := range []verdict.Verdict{forecast.Verdict, Admit(forecast, PreflightAuto), Admit(forecast, PreflightStrict)} {
			exits[i] = v.Outcome().ExitCode()
			for _, reason := range slices.Concat(v.Reasons(), v.Warnings) {
				fmt.Fprintln(&said, reason.Message, reason.Details)
			}
		}
		if forecast.Fits[0].Status != c.status || exits != c.exits ||
			!strings.Contains(said.String(), c.says) || strings.Contains(said.String(), c.omits) {
			t.Errorf("%s: %s with exits %v, want %s with %v, %q and no %q:\n%s", name,
				forecast.Fits[0].Status, exits, c.status, c.exits, c.says, c.omits, &said)
		}
	}
}

func TestAPreflightWithoutTheSchedulerUsesWhatElseItKnows(t *testing.T) {
	scene := &planScene{group: displacedGroup("a", 1)}
	admit := func() verdict.Verdict {
		forecast := scene.forecast()
		forecast.Fault = &verdict.Reason{Code: verdict.CodeDenied}
		return Admit(forecast, PreflightAuto)
	}
	scene.volume(false)
	var codes []verdict.Code
	for _, warning := range admit().Warnings {
		codes = append(codes, warning.Code)
	}
	if want := []verdict.Code{
		verdict.CodeDowntime, verdict.CodeVolumeLeftBehind, verdict.CodePreflightSkipped,
	}; admit().Outcome() != verdict.Done || !slices.Equal(codes, want) {
		t.Errorf("%s with %v, want done with %v", admit().Outcome(), codes, want)
	}
	scene.holds(DiskTree{"alloc/data/p|": 0})
	if got := admit().Outcome(); got != verdict.Failed {
		t.Errorf("a named pipe gives %s", got)
	}
}

func TestAPinnedGroupThatNeverFitsDoesNotCondemnTheOthers(t *testing.T) {
	pinned := displacedGroup("pinned", 1)
	other := displacedGroup("other", 1)
	snapshot := Snapshot{Groups: []Displaced{pinned, other}, Trials: []Trial{
		{Failed: map[verdict.Subject]*Refusal{pinned.Subject: {}}},
		{Failed: map[verdict.Subject]*Refusal{pinned.Subject: {}, other.Subject: {}}},
	}}
	_, fits := Plan(snapshot, Goal{Drain: drained.Goal{Consent: consent.Given{Pinned: consent.Patterns{"pinned"}}}})
	if fits[0].Status != Pinned || fits[1].Status != Unsure {
		t.Errorf("got %s and %s", fits[0].Status, fits[1].Status)
	}
}

func TestWhichVersionReplacesAnAllocation(t *testing.T) {
	deployment := func(version uint64, status model.DeploymentStatus, group model.DeploymentGroup) *model.Deployment {
		return &model.Deployment{JobVersion: version, Status: status, TaskGroups: map[string]model.DeploymentGroup{"g": group}}
	}
	rolling := model.DeploymentGroup{}
	canary := model.DeploymentGroup{DesiredCanaries: 1}
	first := deployment(0, model.DeploymentSuccessful, rolling)
	for name, c := range map[string]struct {
		deployments      []*model.Deployment
		canaries, stable bool
		version          uint64
		swap             bool
	}{
		"a rolling update failed": {
			deployments: []*model.Deployment{first, deployment(2, model.DeploymentFailed, rolling)}, version: 2, swap: true,
		},
		"and was collected":             {version: 2, swap: true},
		"a rolling update is under way": {deployments: []*model.Deployment{first, deployment(2, "running", rolling)}, version: 2},
		"a good one was collected":      {stable: true, version: 2},
		"canaries await promotion": {
			deployments: []*model.Deployment{first, deployment(2, "running", canary)}, canaries: true, version: 0,
		},
		"canaries failed": {
			deployments: []*model.Deployment{first, deployment(2, model.DeploymentFailed, canary)}, canaries: true, version: 0,
		},
		"and the good one was collected": {
			deployments: []*model.Deployment{deployment(2, model.DeploymentFailed, canary)}, canaries: true, version: 2, swap: true,
		},
		"and both were collected": {canaries: true, version: 2, swap: true},
		"it failed after promotion": {
			deployments: []*model.Deployment{
				first, deployment(2, model.DeploymentFailed, model.DeploymentGroup{DesiredCanaries: 1, Promoted: true}),
			}, canaries: true, version: 2, swap: true,
		},
		"canaries follow a failed rollout": {
			deployments: []*model.Deployment{first, deployment(1, model.DeploymentFailed, rolling), deployment(2, "running", canary)},
			canaries:    true, version: 1, swap: true,
		},
	} {
		groups := []*model.TaskGroup{{Name: "g", Update: model.UpdateStrategy{MaxParallel: 1}}}
		current := &model.Job{Version: 2, Stable: c.stable, TaskGroups: groups}
		a := &model.Allocation{TaskGroup: "g", Job: &model.Job{TaskGroups: groups}}
		version := ReplacementVersion(current, a, c.canaries, c.deployments)
		if swap := SwapOf(current, a, version, c.deployments); version != c.version || (swap != nil) != c.swap {
			t.Errorf("%s: version %d and swap %+v, want %d and %t", name, version, swap, c.version, c.swap)
		}
	}
}

func TestAJobsNameCannotEscapeFromAdvice(t *testing.T) {
	for text, want := range map[string]string{
		"web": "web", "p/dispatch-1": "p/dispatch-1", "a b": "'a b'", "$(id)": "'$(id)'", "it's": `'it'\''s'`, "": "''",
	} {
		if got := judge.ShellWord(text); got != want {
			t.Errorf("%q gives %s, want %s", text, got, want)
		}
	}
}
