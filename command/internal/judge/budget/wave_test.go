package budget

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/nomad-ext/nomad-ext/command/internal/dev/judgetest"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// moveScene is a cluster in which the allocations on node "here" are to move.
type moveScene struct {
	evidence judge.Evidence
	snapshot MoveSnapshot
	goal     MoveGoal
	byID     map[string]*model.Allocation
	reports  map[string]judge.CheckReport
}

func newMoveScene() *moveScene {
	s := &moveScene{byID: map[string]*model.Allocation{}, reports: map[string]judge.CheckReport{}}
	s.evidence = judge.Evidence{Jobs: judge.Jobs{}, Hosts: map[string]*model.Node{}}
	for _, id := range []string{"here", "there"} {
		s.evidence.Hosts[id] = &model.Node{ID: id, Status: model.NodeReady}
	}
	s.snapshot = MoveSnapshot{UnderWay: verdict.Passed(), Started: map[string]bool{}}
	s.goal.Goal.PlacementGrace = time.Minute
	return s
}

// service adds a healthy job. Its allocations are named after it: web0, web1 and so
// on, those that are here first.
func (s *moveScene) service(id string, here, there, maxParallel int) {
	group := &model.TaskGroup{Name: "g", Count: here + there, Tasks: []*model.Task{{Name: "main"}}}
	group.Migrate.MaxParallel = maxParallel
	group.Update.MaxParallel = 1
	job := &model.Job{ID: id, Namespace: "default", Type: model.Service, TaskGroups: []*model.TaskGroup{group}}
	s.evidence.Jobs[job.Key()] = &judge.JobState{
		Key: job.Key(), Specs: map[uint64]*model.Job{0: job}, Detail: &judge.JobDetail{Job: job},
	}
	for i := range here + there {
		node := "there"
		if i < here {
			node = "here"
		}
		s.instance(job, fmt.Sprint(id, i), node)
	}
}

func (s *moveScene) instance(job *model.Job, id, node string) *model.Allocation {
	a := &model.Allocation{
		ID: id, Name: id, Namespace: "default", JobID: job.ID,
		JobType: model.Service, TaskGroup: "g", NodeID: node, NodeName: node, Job: job,
		DesiredStatus: model.DesiredRun, ClientStatus: model.ClientRunning, DeploymentStatus: model.Health{Healthy: new(true)},
		TaskStates:  map[string]model.TaskState{"main": {State: model.TaskRunning, StartedAt: time.Unix(1, 0)}},
		CreateIndex: uint64(len(s.byID)),
	}
	s.byID[id] = a
	state := s.evidence.Jobs[job.Key()]
	state.Allocations = append(state.Allocations, a)
	if node == "here" {
		s.snapshot.Targets = append(s.snapshot.Targets, a)
	}
	return a
}

func (s *moveScene) web() *judge.JobState {
	return s.evidence.Jobs[model.JobKey{Namespace: "default", ID: "web"}]
}

// leave stops an allocation as this run would have, and places nothing.
func (s *moveScene) leave(id string) {
	old := s.byID[id]
	old.DesiredTransition.Migrate = true
	old.DesiredStatus = model.DesiredStop
	old.ModifyIndex = uint64(len(s.byID))
	s.snapshot.Started[id] = true
}

// replace moves an allocation, and gives its replacement, which is healthy.
func (s *moveScene) replace(id string) *model.Allocation {
	s.leave(id)
	s.byID[id].NextAllocation = id + "+"
	return s.instance(s.byID[id].Job, id+"+", "there")
}

func (s *moveScene) deploy(status model.DeploymentStatus, share model.DeploymentGroup) {
	next := *s.web().Detail.Job
	next.Version = 1
	s.web().Detail.Job = &next
	s.web().Detail.Deployments = []*model.Deployment{
		{ID: "d", JobVersion: 1, Status: status, TaskGroups: map[string]model.DeploymentGroup{"g": share}},
	}
}

func (s *moveScene) canary(node string) {
	s.deploy("running", model.DeploymentGroup{DesiredCanaries: 1})
	s.instance(s.web().Detail.Job, "canary", node).DeploymentStatus.Canary = true
}

func (s *moveScene) judge() (verdict.Verdict, string) {
	s.evidence.Vitals = Answering(slices.Collect(maps.Values(s.byID))...)
	for id, report := range s.reports {
		s.evidence.Vitals[id] = judge.Vitals{Up: time.Hour, Steady: time.Hour, Report: report}
	}
	s.snapshot.Stages = map[string]Stage{}
	for _, a := range s.snapshot.Targets {
		if !a.Live() {
			s.snapshot.Stages[a.ID] = Begun
		} else if a.DesiredTransition.Migrate {
			s.snapshot.Stages[a.ID] = Acting
		}
	}
	v, wave := NextMoves(&s.evidence, s.snapshot, s.goal)
	var ids []string
	for _, a := range wave {
		ids = append(ids, a.ID)
	}
	return v, strings.Join(ids, " ")
}

func makeStarting(a *model.Allocation) {
	a.DeploymentStatus.Healthy = nil
	a.ClientStatus = model.ClientPending
	a.TaskStates = nil
}

func makeUnhealthy(a *model.Allocation) {
	makeStarting(a)
	a.DeploymentStatus.Healthy = new(false)
}

// crashSidecar leaves an allocation's main task running beside a sidecar that restarts.
func crashSidecar(a *model.Allocation) {
	group := a.Group()
	if group.Task("logs") == nil {
		group.Tasks = append(group.Tasks, &model.Task{Name: "logs", Lifecycle: &model.Lifecycle{Hook: "poststart", Sidecar: true}})
	}
	exit := model.TaskEvent{Type: model.EventTerminated, ExitCode: 1}
	a.TaskStates["logs"] = model.TaskState{State: model.TaskPending, Restarts: 1, Events: []model.TaskEvent{exit}}
}

// report gives some allocations a check, and one result of it.
func (s *moveScene) report(report judge.CheckReport, ids ...string) {
	for _, id := range ids {
		s.byID[id].Group().Services = []model.ServiceBlock{{Name: "web", Checks: []model.CheckBlock{{Name: "door"}}}}
		s.reports[id] = report
	}
}

func TestWhoseTurnItIs(t *testing.T) {
	web := verdict.AboutGroup(model.JobKey{Namespace: "default", ID: "web"}, "g")
	raised := map[verdict.Subject]model.SurgeCount{web: {Original: 1, Raised: 2}}
	pinAll := consent.Patterns{"*"}
	green := judge.CheckReport{Checks: []model.Check{{Name: "door", Status: model.CheckPassing}}}
	amber := judge.CheckReport{Checks: []model.Check{{Name: "door", Status: model.CheckFailing, Warns: true}}}
	unlisted := judge.CheckReport{Unlisted: true}
	cases := []struct {
		name                     string
		here, there, maxParallel int
		change                   func(*moveScene)
		wave                     string
		code                     verdict.Code
		says                     string
	}{
		{name: "one of three", here: 3, maxParallel: 1, wave: "web0"},
		{name: "two of five", here: 3, there: 2, maxParallel: 2, wave: "web0 web1"},
		{name: "the only instance", here: 1, maxParallel: 1, wave: "web0"},
		{name: "max_parallel above the count", here: 2, maxParallel: 5, wave: "web0 web1"},
		{name: "max_parallel of 0", here: 1, there: 1, code: verdict.CodeGuardRefused, says: "-surge=web"},
		{name: "max_parallel of 0, raised", here: 1, there: 1, wave: "web0",
			change: func(s *moveScene) { s.goal.Rules.Raised = raised }},
		{name: "a raised group keeps its usual count", here: 1, there: 1, maxParallel: 2, code: verdict.CodeGroupShort,
			change: func(s *moveScene) {
				s.goal.Rules.Raised = raised
				makeUnhealthy(s.byID["web1"])
			}},
		{name: "marked, and not yet replaced", here: 3, maxParallel: 2,
			change: func(s *moveScene) { s.byID["web0"].DesiredTransition.Migrate = true }},
		{name: "a replacement that is starting", here: 3, maxParallel: 1, code: verdict.CodeMoveWaiting, says: "2 up and must keep 2",
			change: func(s *moveScene) {
				makeStarting(s.replace("web0"))
				s.snapshot.UnderWay.Add(judge.Waiting(verdict.CodeAllocPending, verdict.AboutAllocation(s.byID["web0+"]), "starting"))
			}},
		{name: "a sibling that waits for its predecessor", here: 1, there: 1, maxParallel: 1, code: verdict.CodeGroupShort,
			says: `waits for "web1" on "there" to stop`, change: func(s *moveScene) { makeStarting(s.replace("web1")) }},
		{name: "a sibling that another process has reserved", here: 1, there: 2, maxParallel: 1, code: verdict.CodeGroupShort,
			says: "about to be stopped by them", change: func(s *moveScene) { s.goal.Rules.Reserved = map[string]string{"web1": "them"} }},
		{name: "every instance is sick", here: 2, maxParallel: 1, wave: "web0 web1",
			change: func(s *moveScene) {
				makeUnhealthy(s.byID["web0"])
				makeUnhealthy(s.byID["web1"])
			}},
		{name: "every sidecar restarts", here: 2, maxParallel: 1, wave: "web0", change: func(s *moveScene) {
			crashSidecar(s.byID["web0"])
			crashSidecar(s.byID["web1"])
		}},
		{name: "the sidecar of the last that runs", here: 1, there: 1, maxParallel: 1, code: verdict.CodeGroupShort,
			change: func(s *moveScene) {
				crashSidecar(s.byID["web0"])
				makeUnhealthy(s.byID["web1"])
			}},
		{name: "the same, whose check fails", here: 1, there: 1, maxParallel: 1, wave: "web0", change: func(s *moveScene) {
			crashSidecar(s.byID["web0"])
			s.report(judge.CheckReport{Checks: []model.Check{{Name: "door", Status: model.CheckFailing}}}, "web0")
			makeUnhealthy(s.byID["web1"])
		}},
		{name: "every check warns", here: 3, maxParallel: 1, wave: "web0",
			change: func(s *moveScene) { s.report(amber, "web0", "web1", "web2") }},
		{name: "Consul lists none", here: 3, maxParallel: 1, wave: "web0",
			change: func(s *moveScene) { s.report(unlisted, "web0", "web1", "web2") }},
		{name: "Consul lists only the one elsewhere", here: 2, there: 1, maxParallel: 1, wave: "web0 web1",
			change: func(s *moveScene) {
				s.report(unlisted, "web0", "web1")
				s.report(green, "web2")
			}},
		{name: "at any time", here: 2, wave: "web0 web1", change: func(s *moveScene) {
			s.web().Detail.Job.Meta.Move = model.MoveAnytime
		}},
		{name: "a count that was submitted again since its surge", here: 1, maxParallel: 1, wave: "web0",
			change: func(s *moveScene) { s.goal.Rules.Raised = raised }},
		{name: "regardless, past a bad replacement", here: 3, maxParallel: 1, wave: "web1",
			change: func(s *moveScene) {
				s.goal.Regardless = true
				makeUnhealthy(s.replace("web0"))
			}},
		{name: "a replacement that is unhealthy", here: 3, maxParallel: 1,
			change: func(s *moveScene) { makeUnhealthy(s.replace("web0")) }},
		{name: "a replacement that is healthy", here: 3, maxParallel: 1, wave: "web1",
			change: func(s *moveScene) { s.replace("web0") }},
		{name: "a replacement whose poststop task fails when its job stops it", here: 3, maxParallel: 1, code: verdict.CodeGroupShort,
			change: func(s *moveScene) {
				stopped := s.replace("web0")
				stopped.DesiredStatus = model.DesiredStop
				stopped.ClientStatus = model.ClientFailed
			}},
		{name: "a failed replacement, rescheduled with success", here: 3, maxParallel: 1, code: verdict.CodeAllocFailed,
			change: func(s *moveScene) {
				s.replace("web0").ClientStatus = model.ClientFailed
				s.replace("web0+")
			}},
		{name: "the same, in an earlier run", here: 3, maxParallel: 1, wave: "web1",
			change: func(s *moveScene) {
				s.replace("web0").ClientStatus = model.ClientFailed
				s.replace("web0+")
				clear(s.snapshot.Started)
			}},
		{name: "a sick instance elsewhere", here: 1, there: 2, maxParallel: 1, code: verdict.CodeGroupShort, says: "web2",
			change: func(s *moveScene) { makeUnhealthy(s.byID["web2"]) }},
		{name: "healthy once, and failed since", here: 1, there: 2, maxParallel: 1, code: verdict.CodeGroupShort,
			change: func(s *moveScene) { s.byID["web2"].ClientStatus = model.ClientFailed }},
		{name: "the sick instance goes first", here: 2, there: 1, maxParallel: 1, wave: "web1",
			change: func(s *moveScene) { makeUnhealthy(s.byID["web1"]) }},
		{name: "scaled up, and not yet placed", here: 2, maxParallel: 1, code: verdict.CodeGroupShort, says: "missing",
			change: func(s *moveScene) {
				group := *s.web().Detail.Job.TaskGroups[0]
				group.Count = 3
				s.web().Detail.Job = &model.Job{TaskGroups: []*model.TaskGroup{&group}}
			}},
		{name: "on a node that Nomad drains", here: 1, there: 1, maxParallel: 1, code: verdict.CodeGroupShort,
			change: func(s *moveScene) { s.evidence.Hosts["there"].Drain = true }},
		{name: "on a node that is not known", here: 1, there: 1, maxParallel: 1, code: verdict.CodeGroupShort,
			change: func(s *moveScene) { delete(s.evidence.Hosts, "there") }},
		{name: "the job is unread", here: 1, maxParallel: 1, change: func(s *moveScene) { s.web().Detail = nil }},
		{name: "the job is purged", here: 1, maxParallel: 1, change: func(s *moveScene) { s.web().Detail.Job = nil }},
		{name: "still fetching its disk", here: 1, maxParallel: 1, code: verdict.CodeMoveWaiting, says: "disk",
			change: func(s *moveScene) {
				s.byID["web0"].Group().EphemeralDisk.Migrate = true
				makeStarting(s.byID["web0"])
			}},
		{name: "a rolling deployment", here: 2, maxParallel: 1, code: verdict.CodeDeploymentActive,
			change: func(s *moveScene) { s.deploy("running", model.DeploymentGroup{}) }},
		{name: "canaries that promote themselves", here: 2, maxParallel: 1, code: verdict.CodeDeploymentActive,
			change: func(s *moveScene) { s.deploy("running", model.DeploymentGroup{DesiredCanaries: 1, AutoPromote: true}) }},
		{name: "a paused deployment", here: 2, maxParallel: 1, wave: "web0",
			change: func(s *moveScene) { s.deploy(model.DeploymentPaused, model.DeploymentGroup{}) }},
		{name: "a canary is no spare", here: 2, maxParallel: 1, wave: "web0", change: func(s *moveScene) { s.canary("there") }},
		{name: "a canary goes last", here: 1, maxParallel: 1, wave: "web0", change: func(s *moveScene) { s.canary("here") }},
		{name: "a canary beside a healthy group", there: 1, maxParallel: 1, wave: "canary", change: func(s *moveScene) {
			s.canary("here")
		}},
		{name: "a canary that is all that runs", there: 1, maxParallel: 1, code: verdict.CodeGroupShort,
			change: func(s *moveScene) {
				s.canary("here")
				s.byID["web0"].ClientStatus = model.ClientFailed
			}},
		{name: "a canary with a disk", there: 1, maxParallel: 1, code: verdict.CodeGuardRefused,
			change: func(s *moveScene) {
				s.byID["web0"].Group().EphemeralDisk.Migrate = true
				s.canary("here")
			}},
		{name: "pinned, after one that waits for the node", here: 2, there: 1, maxParallel: 1, code: verdict.CodeGroupShort,
			change: func(s *moveScene) {
				s.goal.Empties = true
				s.goal.Rules.Consent.Pinned = pinAll
				s.leave("web0")
			}},
		{name: "the same, in a restart of all", here: 2, maxParallel: 1, code: verdict.CodeGroupShort,
			change: func(s *moveScene) {
				s.goal.Rules.Consent.Pinned = pinAll
				s.leave("web0")
			}},
		{name: "the same, wholly on the node", here: 2, maxParallel: 1, wave: "web1",
			change: func(s *moveScene) {
				s.goal.Empties = true
				s.goal.Rules.Consent.Pinned = pinAll
				s.leave("web0")
			}},
		{name: "pinned, with a member missing elsewhere", here: 1, there: 2, maxParallel: 1, code: verdict.CodeGroupShort,
			change: func(s *moveScene) {
				s.goal.Rules.Consent.Pinned = pinAll
				s.leave("web2")
			}},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			s := newMoveScene()
			s.service("web", c.here, c.there, c.maxParallel)
			if c.change != nil {
				c.change(s)
			}
			v, wave := s.judge()
			if wave != c.wave {
				t.Errorf("the wave is %q, want %q: %v", wave, c.wave, v.Reasons())
			}
			if v.State(false) == verdict.Done {
				t.Error("done, with allocations still to move")
			}
			explained := slices.ContainsFunc(v.Reasons(), func(r verdict.Reason) bool {
				return r.Code == c.code && strings.Contains(fmt.Sprint(r.Message, r.Details), c.says)
			})
			if c.code != "" && !explained {
				t.Errorf("got %+v, want %s with %q", v.Reasons(), c.code, c.says)
			}
		})
	}
}

func TestTroubleInOneGroupStopsAll(t *testing.T) {
	for code, state := range map[verdict.Code]verdict.State{
		verdict.CodeAllocUnhealthy: verdict.Waiting, verdict.CodeReschedulePending: verdict.Waiting,
		verdict.CodePlacementBlocked: verdict.Waiting, verdict.CodeCheckFailing: verdict.Waiting, verdict.CodeDiskLost: verdict.Failed,
	} {
		s := newMoveScene()
		s.service("api", 2, 0, 1)
		s.service("web", 1, 0, 1)
		next := s.replace("web0")
		if _, wave := s.judge(); wave != "api0" {
			t.Fatalf("without trouble the wave is %q", wave)
		}
		s.snapshot.UnderWay = verdict.Of(state, verdict.Because(code, verdict.AboutAllocation(next), "trouble"))
		v, wave := s.judge()
		if wave != "" || v.State(false) != state {
			t.Errorf("with %s the wave is %q and the state %v, want none and %v", code, wave, v.State(false), state)
		}
	}
}

func TestARescheduleIsSeenOutOnlyOnAnotherNode(t *testing.T) {
	for node, want := range map[string]verdict.State{"there": verdict.Failed, "yonder": verdict.Waiting} {
		s := newMoveScene()
		s.service("web", 1, 0, 1)
		failed := s.replace("web0")
		failed.ClientStatus = model.ClientFailed
		retry := s.replace(failed.ID)
		retry.NodeID = node
		makeStarting(retry)
		s.snapshot.UnderWay.Add(judge.Waiting(verdict.CodeAllocPending, verdict.AboutAllocation(retry), "starting"))
		s.snapshot.UnderWay.Traced = []*model.Allocation{failed, retry}
		v, _ := s.judge()
		if got := v.State(false); got != want {
			t.Errorf("on %q the state is %s, want %s", node, got, want)
		}
		if bad := drained.BadReplacements(v, "here"); !slices.Equal(bad, []*model.Allocation{failed}) {
			t.Errorf("on %q a rollback would follow %v", node, bad)
		}
	}
}

func TestNoRoomEndsAsUnplacedOnceTheOtherMovesHave(t *testing.T) {
	s := newMoveScene()
	s.service("web", 1, 0, 1)
	s.snapshot.NoRoom = map[verdict.Subject]Misfit{judge.GroupOf(s.byID["web0"]): {}}
	v, _ := s.judge()
	if v.State(false) != verdict.Waiting || AfterGrace(v).State(false) != verdict.Unplaced {
		t.Errorf("got %v, then %v", v.State(false), AfterGrace(v).State(false))
	}
	s.snapshot.UnderWay = verdict.Of(verdict.Waiting,
		verdict.Because(verdict.CodeDiskCopying, verdict.Subject{JobID: "db"}, "copying"))
	v, _ = s.judge()
	if state := AfterGrace(v).State(false); state != verdict.Waiting {
		t.Errorf("%v with a disk still on its way", state)
	}
}

func TestAWaveReadsOnlyTheJobsThatItCanTake(t *testing.T) {
	s := newMoveScene()
	for i := range 300 {
		s.service(fmt.Sprintf("job%03d-", i), 1, 0, 1)
	}
	for _, job := range s.evidence.Jobs {
		job.Detail = nil
	}
	v, _ := s.judge()
	if len(v.Wants) != maxWave {
		t.Errorf("%d wants for a wave of %d", len(v.Wants), maxWave)
	}
}

func TestNoWaveBreaksTheFloor(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	moved := 0
	for range 2000 {
		s := newMoveScene()
		here := 1 + random.IntN(4)
		there := random.IntN(4)
		maxParallel := 1 + random.IntN(3)
		s.service("web", here, there, maxParallel)
		serving := map[string]bool{}
		for i := range here + there {
			id := fmt.Sprint("web", i)
			switch random.IntN(10) {
			case 0:
				makeUnhealthy(s.byID[id])
			case 1:
				makeStarting(s.replace(id))
			case 2:
				s.byID[id].ClientStatus = model.ClientFailed
			case 3:
				serving[s.replace(id).ID] = true
			default:
				serving[id] = true
			}
		}
		_, wave := s.judge()
		before := len(serving)
		for id := range strings.FieldsSeq(wave) {
			delete(serving, id)
			moved++
		}
		if floor := here + there - maxParallel; len(serving) < min(floor, before) {
			t.Fatalf("stopping %s leaves %v, below %d", wave, serving, floor)
		}
	}
	if moved < 500 {
		t.Errorf("only %d moves were allowed", moved)
	}
}
