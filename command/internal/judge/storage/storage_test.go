package storage_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// storageScene is a node whose one user of volume "v" ended at second 100, under
// a live node plugin.
type storageScene struct {
	snapshot     storage.Snapshot
	use          storage.VolumeUse
	user, plugin *model.Allocation
}

func storageSecond(n int) time.Time { return time.Unix(1_800_000_000+int64(n), 0) }

func storageAllocation(id string, kind model.JobType, pluginType string) *model.Allocation {
	group := &model.TaskGroup{Name: "g", Tasks: []*model.Task{{Name: "main"}}}
	if pluginType == "" {
		group.Volumes = map[string]model.Volume{"data": {Type: "csi", Source: "v"}}
	} else {
		group.Tasks[0].CSIPluginConfig = &struct{ ID, Type string }{ID: "p", Type: pluginType}
	}
	return &model.Allocation{
		ID: id, Name: id + ".g[0]", JobID: id, JobType: kind, TaskGroup: "g", NodeID: "node",
		Job:           &model.Job{ID: id, Type: kind, TaskGroups: []*model.TaskGroup{group}},
		DesiredStatus: model.DesiredRun, ClientStatus: model.ClientRunning,
		TaskStates: map[string]model.TaskState{"main": {State: model.TaskRunning, StartedAt: storageSecond(0)}},
	}
}

func stoppedAtSecond(a *model.Allocation, n int) *model.Allocation {
	at := storageSecond(n).UnixNano()
	a.DesiredStatus = model.DesiredStop
	a.ClientStatus = model.ClientComplete
	a.TaskStates["main"] = model.TaskState{State: model.TaskDead, StartedAt: storageSecond(0), Events: []model.TaskEvent{
		{Type: model.EventKilling, Time: at}, {Type: model.EventTerminated, Time: at},
	}}
	return a
}

func newStorageScene() *storageScene {
	s := &storageScene{
		user:   stoppedAtSecond(storageAllocation("db", model.Service, ""), 100),
		plugin: storageAllocation("mounter", model.System, "node"),
	}
	s.snapshot.Node = &model.Node{ID: "node", Name: "n1", Status: model.NodeReady}
	s.snapshot.Allocations = []*model.Allocation{s.user, s.plugin}
	s.snapshot.Now = storageSecond(135)
	s.use = storage.VolumeUse{
		Key: model.VolumeKey{ID: "v"}, Volume: &model.CSIVolume{ID: "v", PluginID: "p", AccessMode: "single-node-writer"},
		Users: []*model.Allocation{s.user}, Drained: []*model.Allocation{s.user},
	}
	return s
}

func (s *storageScene) whole() storage.Snapshot {
	s.snapshot.Uses = []storage.VolumeUse{s.use}
	return s.snapshot
}

type storageChange func(*storageScene)

func unmountedAt(n int, success bool) storageChange {
	return func(s *storageScene) {
		s.use.Unmounts = append(s.use.Unmounts,
			model.NodeEvent{Timestamp: storageSecond(n), Details: map[string]string{"success": fmt.Sprint(success)}})
	}
}

func TestReleases(t *testing.T) {
	unmounted := unmountedAt(101, true)
	unmountFailed := unmountedAt(101, false)
	claimed := func(s *storageScene) { s.use.Volume.ReadAllocs = map[string]*struct{}{"db": nil} }
	lasted := func(s *storageScene) { s.use.Lasted = 31 * time.Second }
	overdue := func(s *storageScene) { s.snapshot.Overdue = true }
	nodeDown := func(s *storageScene) { s.snapshot.Node.Status = model.NodeDown }
	pluginStopped := func(n int) storageChange { return func(s *storageScene) { stoppedAtSecond(s.plugin, n) } }
	eventsGone := func(s *storageScene) {
		s.snapshot.Node.Events = slices.Repeat([]model.NodeEvent{{CreateIndex: 7}}, 10)
	}
	secondUser := func(s *storageScene) {
		s.use.Drained = append(s.use.Drained, stoppedAtSecond(storageAllocation("db2", model.Service, ""), 100))
	}
	controllerStopped := func(n int) storageChange {
		return func(s *storageScene) {
			s.use.Volume.ControllerRequired = true
			s.snapshot.Allocations = append(s.snapshot.Allocations,
				stoppedAtSecond(storageAllocation("controller", model.Service, "controller"), n))
		}
	}
	runsElsewhere := func(s *storageScene) {
		next := storageAllocation("next", model.Service, "")
		next.NodeID = "other"
		s.use.Volume.Allocations = []model.Allocation{*next}
	}
	retriesOver := func(s *storageScene) {
		s.use.Lasted = 91 * time.Second
		s.snapshot.Now = storageSecond(400)
	}
	pluginPurged := func(s *storageScene) { s.snapshot.Allocations = []*model.Allocation{s.user} }
	pluginPending := func(s *storageScene) { s.plugin.TaskStates = nil }
	pluginStarted := func(n int) storageChange {
		return func(s *storageScene) {
			s.plugin.TaskStates["main"] = model.TaskState{State: model.TaskRunning, StartedAt: storageSecond(n)}
		}
	}
	beforeTheDrain := func(s *storageScene) { s.use.Drained = nil }
	neverStarted := func(s *storageScene) {
		s.user.TaskStates["main"] = model.TaskState{
			State: model.TaskDead, Events: []model.TaskEvent{{Type: model.EventSetup, Time: storageSecond(100).UnixNano()}},
		}
	}
	otherUserReported := func(s *storageScene) {
		secondUser(s)
		unmountFailed(s)
		unmountedAt(102, true)(s)
		unmountedAt(103, true)(s)
		s.use.Reported = true
	}
	recalled := func(state model.VolumeState) storageChange {
		return func(s *storageScene) { s.use.Recalled = model.VolumeSeen{State: state, At: storageSecond(101)} }
	}
	failedBefore := recalled(model.VolumeMounted)
	collected := func(s *storageScene) {
		s.user.TaskStates = nil
		s.user.Job.Outline = true
	}
	rebooted := func(s *storageScene) { s.snapshot.Booted = storageSecond(120) }
	type changes = []storageChange
	for name, c := range map[string]struct {
		changes changes
		want    string
	}{
		"a failure is recalled, and tried again":    {changes{failedBefore, eventsGone, lasted}, "waiting volume-mounted"},
		"a failure is recalled, and no more tried":  {changes{failedBefore, eventsGone, retriesOver}, "failed volume-mounted"},
		"a failure is recalled of a collected user": {changes{failedBefore, collected, pluginPurged}, "failed volume-mounted"},
		"a recalled failure was mended":             {changes{failedBefore, unmountedAt(130, true)}, "done"},
		"a recalled failure was before a reboot":    {changes{failedBefore, rebooted}, "done"},
		"a recalled detach in doubt":                {changes{recalled(model.VolumeAttached), unmounted}, "failed detach-unconfirmed"},
		"which another node has settled":            {changes{recalled(model.VolumeAttached), runsElsewhere}, "done"},
		"its user was collected unseen":             {changes{collected}, "done unmount-unconfirmed"},
		"the plugin went with it, unreported":       {changes{eventsGone, pluginStopped(101)}, "failed volume-mounted"},
		"unmounted and released":                    {changes{unmounted}, "done"},
		"unmounted, still claimed":                  {changes{unmounted, claimed}, "waiting volume-releasing"},
		"claimed just after the deadline":           {changes{claimed, overdue}, "waiting volume-releasing"},
		"claimed well after the deadline":           {changes{claimed, overdue, lasted}, "failed volume-claimed"},
		"claimed on a dead node":                    {changes{claimed, nodeDown}, "failed volume-claimed"},
		"claimed since before the drain": {changes{claimed, func(s *storageScene) { s.use.Drained = nil }},
			"waiting volume-releasing"},
		"released before the drain":         {changes{func(s *storageScene) { s.use.Drained = nil }}, "done"},
		"never mounted":                     {changes{func(s *storageScene) { s.user.TaskStates = nil }}, "done"},
		"deregistered":                      {changes{func(s *storageScene) { s.use.Volume = nil }}, "done"},
		"released, the report to come":      {nil, "waiting volume-releasing"},
		"only an earlier user's report":     {changes{unmountedAt(50, true)}, "waiting volume-releasing"},
		"the report is late":                {changes{lasted}, "waiting volume-mounted"},
		"the report never comes":            {changes{retriesOver}, "failed volume-mounted"},
		"the plugin was purged":             {changes{pluginPurged, lasted}, "failed volume-mounted"},
		"the plugin has yet to start":       {changes{pluginPending, retriesOver}, "waiting volume-mounted"},
		"the plugin never starts":           {changes{pluginPending, retriesOver, overdue}, "failed volume-mounted"},
		"the plugin has just come back":     {changes{pluginStarted(390), retriesOver}, "waiting volume-mounted"},
		"many reports, and no plugin":       {changes{eventsGone, pluginPending, lasted}, "waiting volume-mounted"},
		"many reports, and no failure":      {changes{eventsGone, lasted}, "done unmount-unconfirmed"},
		"failing since before the drain":    {changes{beforeTheDrain, unmountFailed}, "waiting volume-mounted"},
		"failed long before the drain":      {changes{beforeTheDrain, unmountFailed, retriesOver}, "done"},
		"mounted for a task that never ran": {changes{neverStarted, unmountFailed}, "waiting volume-mounted"},
		"another user's success follows":    {changes{otherUserReported, lasted}, "waiting volume-releasing"},
		"no failure follows that success":   {changes{otherUserReported, retriesOver}, "done"},
		"the report is forgotten":           {changes{eventsGone, pluginStopped(110)}, "done unmount-unconfirmed"},
		"the node died before its report":   {changes{nodeDown}, "failed volume-mounted"},
		"the unmount is being tried again":  {changes{unmountFailed, lasted}, "waiting volume-mounted"},
		"the second try worked":             {changes{unmountFailed, unmountedAt(102, true)}, "done"},
		"it still fails after the deadline": {changes{unmountFailed, overdue, lasted}, "failed volume-mounted"},
		"the unmount was cut off":           {changes{unmountFailed, pluginStopped(101)}, "failed volume-mounted"},
		"the plugin went first":             {changes{pluginStopped(90), lasted}, "failed volume-mounted"},
		"one of two users reported": {changes{secondUser, unmounted, func(s *storageScene) { s.use.Reported = true }},
			"waiting volume-releasing"},
		"one user may have reported twice": {changes{secondUser, unmounted, unmountedAt(102, true)}, "waiting volume-releasing"},
		"both reported since the release": {changes{
			secondUser, unmounted, unmountedAt(102, true), func(s *storageScene) { s.use.Reported = true },
		}, "done"},
		"the controller was just cut off": {changes{unmounted, controllerStopped(101)}, "waiting detach-unconfirmed"},
		"nothing proves the detach":       {changes{unmounted, controllerStopped(101), lasted}, "failed detach-unconfirmed"},
		"another node has attached it":    {changes{unmounted, controllerStopped(101), runsElsewhere}, "done"},
		"a shared volume proves nothing": {changes{
			unmounted, controllerStopped(101), runsElsewhere, lasted, func(s *storageScene) {
				s.use.Volume.AccessMode = "multi-node-multi-writer"
			},
		}, "failed detach-unconfirmed"},
		"no controller runs anywhere": {changes{
			unmounted, lasted, func(s *storageScene) { s.use.Uncontrolled = true },
		}, "failed detach-unconfirmed"},
		"the controller went well after it": {changes{unmounted, controllerStopped(106)}, "done"},
		"a second controller could take over": {changes{
			unmounted, controllerStopped(101), func(s *storageScene) { s.use.Volume.ControllersExpected = 2 },
		}, "done"},
	} {
		t.Run(name, func(t *testing.T) {
			scene := newStorageScene()
			for _, change := range c.changes {
				change(scene)
			}
			v := storage.Releases(scene.whole(), judge.Goal{})
			if got := stateAndCodes(v); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
			if v.State(true) != verdict.Failed || v.Has(verdict.CodeVolumeClaimed) {
				return
			}
			// A rerun fails too, with nothing but the record to go by.
			scene.use.Recalled, _ = storage.Sighting(scene.whole(), scene.use)
			scene.use.Unmounts = nil
			collected(scene)
			eventsGone(scene)
			if again := storage.Releases(scene.whole(), judge.Goal{}); again.State(true) == verdict.Done {
				t.Errorf("a rerun gives %q", stateAndCodes(again))
			}
		})
	}
}

func stateAndCodes(v verdict.Verdict) string {
	text := v.State(true).String()
	for _, reason := range slices.Concat(v.Reasons(), v.Warnings) {
		text += " " + string(reason.Code)
	}
	return text
}

func TestPluginsStopOnlyAfterTheVolumes(t *testing.T) {
	var leftovers verdict.Verdict
	leftovers.Add(judge.Waiting(verdict.CodeDrainActive, verdict.Subject{NodeID: "node"}, "").
		Lapses(time.Second, verdict.Waiting, verdict.CodeDrainNeeded, ""))
	scene := newStorageScene()
	expect := func(drain verdict.Verdict, goal drained.Goal, want string) {
		t.Helper()
		if got := stateAndCodes(drained.WithStorage(drain, scene.whole(), goal)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	expect(leftovers, drained.Goal{}, "waiting plugins-kept volume-releasing")

	unmountedAt(101, true)(scene)
	expect(leftovers, drained.Goal{}, "waiting drain-active")
	scene.snapshot.Node.LastDrain = &model.LastDrain{Meta: model.DrainMark{Purpose: model.ByHand}.Over(nil)}
	expect(leftovers, drained.Goal{}, "waiting plugins-free")

	scene.snapshot.Allocations = append(scene.snapshot.Allocations, storageAllocation("shipper", model.System, ""))
	expect(leftovers, drained.Goal{}, "waiting plugins-kept volume-in-use")
	expect(verdict.Passed(), drained.Goal{}, "waiting volume-in-use")
	expect(verdict.Passed(), drained.Goal{IgnoreSystem: true}, "done")
	scene.snapshot.Unstoppable = map[string]bool{"shipper": true}
	expect(leftovers, drained.Goal{}, "waiting plugins-free volume-in-use")
}

func TestStrayContainers(t *testing.T) {
	lost := model.TaskEvent{
		Type: model.EventTerminated, Time: storageSecond(100).UnixNano(), Details: model.EventDetails{ExitMessage: "unexpected EOF"},
	}
	for name, c := range map[string]struct {
		driver string
		exit   model.TaskEvent
		docker model.Driver
		want   int
	}{
		"dockerd died":          {"docker", lost, model.Driver{Healthy: true, UpdateTime: storageSecond(0)}, 1},
		"dockerd has come back": {"docker", lost, model.Driver{Healthy: true, UpdateTime: storageSecond(200)}, 0},
		"another driver":        {"exec", lost, model.Driver{}, 0},
		"a clean exit":          {"docker", model.TaskEvent{Type: model.EventTerminated}, model.Driver{}, 0},
		"a failure": {"docker", model.TaskEvent{
			Type: model.EventTerminated, ExitCode: 1, Details: model.EventDetails{ExitMessage: "non-zero"},
		}, model.Driver{}, 0},
	} {
		a := storageAllocation("web", model.Service, "")
		a.Group().Tasks[0].Driver = c.driver
		a.TaskStates["main"] = model.TaskState{State: model.TaskDead, Events: []model.TaskEvent{c.exit}}
		node := &model.Node{Drivers: map[string]model.Driver{"docker": c.docker}}
		refused := drained.StrayContainers(node, []*model.Allocation{a}, drained.Goal{})
		a.Job.Meta.Move = model.MoveAnytime
		accepted := drained.StrayContainers(node, []*model.Allocation{a}, drained.Goal{})
		if len(refused.Reasons()) != c.want || len(accepted.Warnings) != c.want || accepted.Outcome() != verdict.Done {
			t.Errorf("%s: got %v, and with consent %v", name, refused.Reasons(), accepted.Warnings)
		}
	}
}
