package fleet_test

import (
	"strings"
	"testing"
	"time"

	. "github.com/nomad-ext/nomad-ext/command/internal/dev/judgetest"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// systemScene is a system job that runs on node "other", and is not on node "n".
type systemScene struct {
	evidence *judge.Evidence
	state    *judge.JobState
	job      *model.Job
	group    *model.TaskGroup
	node     *model.Node
	past     fleet.NodePast
}

func readyNode(id string) *model.Node {
	return &model.Node{
		ID: id, Name: id, Datacenter: "dc1", NodePool: "default", Status: model.NodeReady, SchedulingEligibility: model.Eligible,
		Attributes: map[string]string{"kernel.name": "linux", "consul.version": "1.15.2"}, Meta: map[string]string{"roles": "edge, db"},
		Drivers: map[string]model.Driver{"docker": {Detected: true, Healthy: true}},
	}
}

func newSystemScene() *systemScene {
	state, a := FinishedJob(model.System)
	a.NodeID = "other"
	job := state.Detail.Job
	job.Datacenters = []string{"dc*"}
	job.NodePool = "default"
	job.TaskGroups[0].Tasks[0].Driver = "docker"
	s := &systemScene{state: state, job: job, group: job.TaskGroups[0], node: readyNode("n")}
	other := readyNode("other")
	s.evidence = &judge.Evidence{
		Vitals: Answering(state.Allocations...),
		Jobs:   judge.Jobs{state.Key: state}, Hosts: map[string]*model.Node{"n": s.node, "other": other},
		Fleet: judge.Fleet{
			Listed: true, Nodes: []*model.Node{s.node, other}, Plans: map[string]judge.GroupPlan{}, Serving: map[string]bool{},
		},
	}
	return s
}

// place gives node "n" an allocation.
func (s *systemScene) place(desired model.DesiredStatus, status model.ClientStatus) *model.Allocation {
	tasks := map[model.ClientStatus]model.TaskState{
		model.ClientRunning: {State: model.TaskRunning}, model.ClientComplete: {State: model.TaskDead},
		model.ClientFailed: {State: model.TaskDead, Failed: true},
	}
	a := *s.state.Allocations[0]
	a.ID = string(status)
	a.NodeID = "n"
	a.NodeName = "n"
	a.CreateIndex = 30
	a.DesiredStatus = desired
	a.ClientStatus = status
	a.TaskStates = map[string]model.TaskState{"main": tasks[status]}
	s.state.Allocations = append(s.state.Allocations, &a)
	s.evidence.Vitals[a.ID] = judge.Vitals{}
	return &a
}

func (s *systemScene) drained() { s.place(model.DesiredStop, model.ClientComplete) }

func (s *systemScene) evaluated(node string, status model.EvalStatus, metric *model.Metric) {
	index := uint64(20 + len(s.state.Detail.Evaluations))
	e := &model.Evaluation{ID: node + string(status), NodeID: node, Status: status, CreateIndex: index, ModifyIndex: index}
	if metric != nil {
		e.FailedTGAllocs = map[string]*model.Metric{"g": metric}
	}
	s.state.Detail.Evaluations = append(s.state.Detail.Evaluations, e)
}

func (s *systemScene) constrain(left, operator, right string) {
	s.job.Constraints = append(s.job.Constraints, model.Constraint{LTarget: left, Operand: operator, RTarget: right})
}

// planned gives the job a demand that only the scheduler can judge, and its answer.
func (s *systemScene) planned(plan judge.GroupPlan) {
	s.group.Networks = []model.Network{{Mode: "bridge"}}
	s.evidence.Fleet.Plans[judge.WantGroupPlan{Job: s.job, Group: "g", Nodes: []*model.Node{s.node}}.Key()] = plan
}

func (s *systemScene) restore() verdict.Verdict {
	return fleet.InService(s.evidence, fleet.ServiceSnapshot{
		NodeID: "n", Node: s.node, Jobs: []model.JobKey{s.state.Key}, Past: s.past,
	}, StandardGoal(judge.UntilRunning))
}

func (s *systemScene) jobWait() verdict.Verdict {
	return rollout.Jobs(s.evidence,
		rollout.JobSnapshot{Targets: []rollout.JobTarget{{Job: s.job, Until: judge.UntilHealthy}}}, StandardGoal(judge.UntilHealthy))
}

var noRoom = &model.Metric{NodesEvaluated: 1, NodesExhausted: 1}

func TestEveryCommandKnowsWhereASystemJobBelongs(t *testing.T) {
	const whole, dropped, blocked = "done>done", "waiting>unplaced placement-dropped", "waiting>unplaced placement-blocked"
	const broken = "waiting>unplaced system-job-missing"
	for name, c := range map[string]struct {
		change func(*systemScene)
		want   string
	}{
		"running": {func(s *systemScene) { s.place(model.DesiredRun, model.ClientRunning) }, whole},
		"starting": {func(s *systemScene) { s.place(model.DesiredRun, model.ClientPending) },
			"waiting>waiting alloc-pending"},
		"failed":                {func(s *systemScene) { s.place(model.DesiredRun, model.ClientFailed) }, "failed>failed alloc-failed"},
		"failed and collected":  {func(*systemScene) {}, dropped},
		"forgotten after drain": {(*systemScene).drained, dropped},
		"scheduler gave up":     {func(s *systemScene) { s.evaluated("n", model.EvalFailed, nil) }, "waiting>failed eval-failed"},
		"no room, and the blocked evaluation names another node": {func(s *systemScene) {
			s.evaluated("n", model.EvalComplete, noRoom)
			s.evaluated("third", model.EvalBlocked, nil)
		}, blocked},
		"no room on a node that has since left": {func(s *systemScene) {
			s.place(model.DesiredRun, model.ClientRunning)
			s.evaluated("third", model.EvalComplete, noRoom)
		}, whole},
		"another datacenter": {func(s *systemScene) { s.node.Datacenter = "eu1" }, whole},
		"another pool":       {func(s *systemScene) { s.node.NodePool = "gpu" }, whole},
		"every pool": {func(s *systemScene) {
			s.node.NodePool = "gpu"
			s.job.NodePool = model.AllPools
		}, dropped},
		"constrained away":     {func(s *systemScene) { s.constrain("${node.unique.name}", "!=", "n") }, whole},
		"constrained to it":    {func(s *systemScene) { s.constrain("${meta.roles}", "set_contains", "db") }, dropped},
		"new enough":           {func(s *systemScene) { s.constrain("${attr.consul.version}", "semver", ">= 1.8.0") }, dropped},
		"too old":              {func(s *systemScene) { s.constrain("${attr.consul.version}", "semver", ">= 1.16.0") }, whole},
		"in order":             {func(s *systemScene) { s.constrain("${node.unique.name}", ">", "m") }, dropped},
		"out of order":         {func(s *systemScene) { s.constrain("${node.unique.name}", "<=", "m") }, whole},
		"lost an attribute":    {func(s *systemScene) { s.drained(); s.constrain("${attr.vault.version}", "is_set", "") }, broken},
		"given other metadata": {func(s *systemScene) { s.drained(); s.constrain("${meta.roles}", "=", "web") }, whole},
		"lost its driver":      {func(s *systemScene) { s.drained(); s.node.Drivers = nil }, broken},
		"never had the driver": {func(s *systemScene) { s.node.Drivers = nil }, whole + " !system-job-missing"},
		"never had the volume": {func(s *systemScene) {
			s.group.Volumes = map[string]model.Volume{"v": {Type: "host", Source: "logs"}}
		}, whole},
		"the plan would place":   {func(s *systemScene) { s.planned(judge.GroupPlan{}) }, dropped},
		"the plan finds no room": {func(s *systemScene) { s.planned(judge.GroupPlan{Failure: noRoom}) }, blocked},
		"the plan rules it out": {func(s *systemScene) {
			s.planned(judge.GroupPlan{Failure: &model.Metric{NodesFiltered: 1}})
		}, whole},
		"the plan is refused": {func(s *systemScene) { s.planned(judge.GroupPlan{Refused: "403"}) },
			whole + " !system-job-unverified"},
		"refused, but it ran": {func(s *systemScene) { s.drained(); s.planned(judge.GroupPlan{Refused: "403"}) }, dropped},
		"the plan is unread": {func(s *systemScene) { s.group.Networks = []model.Network{{Mode: "bridge"}} },
			"waiting>waiting placement-pending"},
	} {
		for command, ask := range map[string]func(*systemScene) verdict.Verdict{
			"restore": (*systemScene).restore, "job-wait": (*systemScene).jobWait,
		} {
			s := newSystemScene()
			c.change(s)
			if got := Summary(ask(s)); got != c.want {
				t.Errorf("%s, %s: got %q, want %q", command, name, got, c.want)
			}
		}
	}
}

func TestInService(t *testing.T) {
	ranBefore := func(s *systemScene) {
		s.node.Drivers = nil
		s.past = fleet.NodePast{Ran: []model.JobKey{s.state.Key}, Left: 100}
	}
	for name, c := range map[string]struct {
		change func(*systemScene)
		want   string
	}{
		"not scheduled yet": {func(s *systemScene) { s.evaluated("n", model.EvalPending, nil) }, "waiting>waiting placement-pending"},
		"failed before the restore": {func(s *systemScene) {
			s.past.Index = s.place(model.DesiredRun, model.ClientFailed).CreateIndex
		}, "waiting>unplaced placement-dropped"},
		"about to be stopped": {func(s *systemScene) {
			s.place(model.DesiredRun, model.ClientRunning).DesiredTransition.Migrate = true
		}, "waiting>waiting placement-pending"},
		"running, as of before a reboot": {func(s *systemScene) {
			s.place(model.DesiredRun, model.ClientRunning)
			s.past.Booted = time.Unix(100, 0)
		}, "waiting>done"},
		"only the record says that it ran": {ranBefore, "waiting>unplaced system-job-missing"},
		"the same, forced": {func(s *systemScene) { ranBefore(s); s.past.Excused = true },
			"done>done !system-job-missing"},
		"job stopped": {func(s *systemScene) { s.job.Stop = true }, "done>done"},
		"job purged":  {func(s *systemScene) { s.state.Detail.Job = nil }, "done>done"},
		"job unread":  {func(s *systemScene) { s.state.Detail = nil }, "waiting>waiting placement-pending"},
		"down again":  {func(s *systemScene) { s.node.Status = model.NodeDown }, "waiting>waiting node-not-ready"},
		"made ineligible anew": {func(s *systemScene) {
			s.node.SchedulingEligibility = model.Ineligible
		}, "failed>failed not-ours"},
		"purged": {func(s *systemScene) { s.node = nil }, "failed>failed node-gone"},
	} {
		s := newSystemScene()
		c.change(s)
		if got := Summary(s.restore()); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestJobWaitTellsOfNodesOutOfService(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*systemScene)
		want   string
	}{
		"drained":       {func(s *systemScene) { s.evidence.Fleet.Serving["n"] = false }, "done>done"},
		"still serving": {func(s *systemScene) { s.evidence.Fleet.Serving["n"] = true }, "done>done !system-job-missing"},
		"an old version": {func(s *systemScene) {
			s.place(model.DesiredRun, model.ClientRunning).JobVersion = 0
		}, "done>done !system-job-outdated"},
		"nodes forbidden": {func(s *systemScene) {
			s.evidence.Fleet = judge.Fleet{Listed: true, Denied: true}
		}, "done>done !system-job-unverified"},
		"nodes unread": {func(s *systemScene) { s.evidence.Fleet = judge.Fleet{} }, "waiting>waiting placement-pending"},
	} {
		s := newSystemScene()
		s.node.SchedulingEligibility = model.Ineligible
		c.change(s)
		if got := Summary(s.jobWait()); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestOnlyNodesInDoubtAreReadInFull(t *testing.T) {
	s := newSystemScene()
	s.constrain("${node.class}", "=", "edge")
	s.constrain("${meta.roles}", "regexp", "^edge")
	full := *s.node
	full.NodeClass = "edge"
	stub := full
	stub.Attributes = nil
	stub.Meta = nil
	otherClass := stub
	otherClass.ID = "plain"
	otherClass.NodeClass = ""
	s.evidence.Fleet.Nodes = []*model.Node{&stub, &otherClass}
	if v := s.jobWait(); len(v.Wants) != 2 || v.Wants[1] != (judge.WantFullNode{Stub: &stub}) ||
		AfterGrace(v).State(false) != verdict.Waiting {
		t.Fatalf("wants %+v, parts %+v", v.Wants, v.Parts)
	}
	s.evidence.Fleet.Full = map[string]*model.Node{"n": &full}
	if reasons := AfterGrace(s.jobWait()).Reasons(); len(reasons) != 1 || !strings.Contains(reasons[0].Message, `missing from "n"`) {
		t.Fatalf("%+v", reasons)
	}
}
