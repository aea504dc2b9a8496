package judge_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/nomad-ext/nomad-ext/command/internal/dev/judgetest"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// healthScene is a running allocation of a deployment, whose one check has passed
// for a minute.
type healthScene struct {
	state  *judge.JobState
	alloc  *model.Allocation
	group  *model.TaskGroup
	vitals judge.Vitals
	// unread keeps the vitals out of the evidence.
	unread bool
}

func newHealthScene(jobType model.JobType, status *bool) *healthScene {
	state, a := FinishedJob(jobType)
	a.DeploymentStatus.Healthy = status
	state.DeploymentOf = map[judge.Revision]string{judge.RevisionOf(a): "deployment"}
	group := state.Detail.Job.TaskGroups[0]
	state.Detail = nil
	group.Update = model.UpdateStrategy{MaxParallel: 1, HealthCheck: model.HealthByChecks, MinHealthyTime: 10 * time.Second}
	group.Migrate = model.MigrateStrategy{HealthCheck: model.HealthByChecks, MinHealthyTime: 10 * time.Second}
	group.Tasks[0].Services = []model.ServiceBlock{{Provider: model.ProviderNomad, Checks: []model.CheckBlock{{Name: "door"}}}}
	report := judge.CheckReport{Checks: []model.Check{{Name: "door", Service: "web", Status: model.CheckPassing}}}
	return &healthScene{
		state: state, alloc: a, group: group, vitals: judge.Vitals{Up: time.Minute, Steady: time.Minute, Report: report},
	}
}

func (s *healthScene) red() {
	s.vitals.Report.Checks[0].Status = model.CheckFailing
	s.vitals.Report.Checks[0].Output = "HTTP 503: no database"
}

func (s *healthScene) maintained() { s.vitals.Report.HiddenBy = "Node Maintenance Mode" }

func (s *healthScene) undeployed() { s.state.DeploymentOf[judge.RevisionOf(s.alloc)] = "" }

func (s *healthScene) restarted(ago time.Duration) {
	s.alloc.DeploymentStatus.Timestamp = time.Unix(100, 0)
	s.alloc.TaskStates["main"] = model.TaskState{State: model.TaskRunning, StartedAt: time.Unix(200, 0)}
	s.vitals.Up = ago
}

func (s *healthScene) evidence() *judge.Evidence {
	evidence := &judge.Evidence{Jobs: judge.Jobs{s.state.Key: s.state}}
	if !s.unread {
		evidence.Vitals = map[string]judge.Vitals{s.alloc.ID: s.vitals}
	}
	return evidence
}

func (s *healthScene) judge() verdict.Verdict {
	j := judge.NewJudgement(s.evidence(), judge.Goal{})
	j.Add(j.Follow(j.Evidence.Jobs.View(s.state.Key), s.alloc, judge.Following{Until: judge.UntilHealthy}))
	return j.Found
}

func TestHealthyMeansNow(t *testing.T) {
	const healthy, pending = "done>done", "waiting>waiting health-pending"
	const failing, unhealthy = "waiting>failed check-failing", "waiting>failed alloc-unhealthy"
	const quiet = "waiting>failed agent-quiet"
	good := new(true)
	bad := new(false)
	asItIs := func(*healthScene) {}
	justGreen := func(s *healthScene) { s.vitals.Steady = time.Second }
	consulUnasked := func(s *healthScene) { s.vitals.Report = judge.CheckReport{NotAsked: true} }
	noChecks := func(s *healthScene) { s.group.Tasks[0].Services = nil }
	apart := func(s *healthScene) { s.group.Update.MaxParallel = 0 }
	byTasks := func(s *healthScene) { s.group.Update.HealthCheck = model.HealthByTaskStates }
	manual := func(s *healthScene) { s.group.Update.HealthCheck = model.HealthManual }
	silent := func(s *healthScene) { s.vitals.Report = judge.CheckReport{Unread: "no path to node", Retry: true} }
	agent := func(state judge.AgentState) func(*healthScene) {
		return func(s *healthScene) { s.vitals.Agent.State = state }
	}
	unlisted := func(s *healthScene) { s.vitals.Report = judge.CheckReport{Unlisted: true} }
	red := (*healthScene).red
	undeployed := (*healthScene).undeployed
	type changes []func(*healthScene)
	for name, c := range map[string]struct {
		jobType model.JobType
		status  *bool
		changes changes
		want    string
	}{
		"passing":    {model.Service, good, changes{justGreen}, healthy},
		"turned red": {model.Service, good, changes{red}, failing},
		"no result yet": {model.Service, good,
			changes{func(s *healthScene) { s.vitals.Report.Checks = nil }}, failing},
		"red, and ignored": {model.Service, good,
			changes{red, func(s *healthScene) { s.vitals.Report.Checks[0].Ignored = true }}, healthy},
		"red, deployed by task states": {model.Service, good, changes{red, byTasks}, healthy},
		"red, migrated by checks":      {model.Service, good, changes{red, byTasks, undeployed}, failing},
		"red, deployment unknown": {model.Service, good,
			changes{red, byTasks, func(s *healthScene) { s.state.DeploymentOf = nil }}, pending},
		"red, passed by an operator":  {model.Service, good, changes{red, manual}, healthy},
		"its checks were just unread": {model.Service, good, changes{silent, justGreen}, "waiting>waiting checks-unread"},
		"its checks stay unread":      {model.Service, good, changes{silent}, healthy + " !checks-unread"},
		"Consul is not asked":         {model.Service, good, changes{consulUnasked}, healthy + " !checks-unread"},
		"just restarted": {model.Service, good,
			changes{noChecks, func(s *healthScene) { s.restarted(time.Second) }}, pending},
		"restarted long ago":          {model.Service, good, changes{func(s *healthScene) { s.restarted(time.Hour) }}, healthy},
		"its agent is quiet":          {model.Service, good, changes{agent(judge.AgentQuiet)}, quiet},
		"quiet, with no checks":       {model.Service, good, changes{agent(judge.AgentQuiet), noChecks}, quiet},
		"quiet, and late":             {model.Service, bad, changes{agent(judge.AgentQuiet)}, quiet},
		"quiet, system":               {model.System, nil, changes{agent(judge.AgentQuiet), undeployed}, quiet},
		"its agent may be ahead":      {model.Service, good, changes{agent(judge.AgentAhead)}, "waiting>waiting checks-unread"},
		"agents are out of reach":     {model.Service, good, changes{agent(judge.AgentOutOfReach)}, healthy + " !agents-out-of-reach"},
		"out of reach, and red":       {model.Service, good, changes{agent(judge.AgentOutOfReach), red}, failing},
		"dropped by Consul":           {model.Service, good, changes{unlisted}, "waiting>failed not-in-consul"},
		"yet to reach Consul":         {model.Service, nil, changes{unlisted}, pending},
		"in maintenance":              {model.Service, good, changes{(*healthScene).maintained}, healthy},
		"late, and recovered":         {model.Service, bad, changes{asItIs}, healthy + " !healthy-late"},
		"late, and recovering":        {model.Service, bad, changes{justGreen}, unhealthy},
		"late, and still red":         {model.Service, bad, changes{red}, unhealthy},
		"late, with no checks":        {model.Service, bad, changes{noChecks}, healthy + " !healthy-late"},
		"late, with unseen checks":    {model.Service, bad, changes{consulUnasked}, unhealthy},
		"late, with unread checks":    {model.Service, bad, changes{silent}, unhealthy},
		"failed by an operator":       {model.Service, bad, changes{manual}, unhealthy},
		"a status is to come":         {model.Service, nil, changes{asItIs}, pending},
		"apart from the deployment":   {model.Service, nil, changes{apart}, healthy},
		"apart, and red":              {model.Service, nil, changes{apart, red}, failing},
		"apart, with no deployment":   {model.Service, nil, changes{apart, undeployed}, pending},
		"system, in a deployment":     {model.System, nil, changes{asItIs}, pending},
		"system":                      {model.System, nil, changes{undeployed}, healthy},
		"system, red":                 {model.System, nil, changes{undeployed, red}, failing},
		"system, just green":          {model.System, nil, changes{undeployed, justGreen}, pending},
		"system, red, by task states": {model.System, nil, changes{undeployed, red, byTasks}, healthy},
		"system, just restarted": {model.System, nil,
			changes{undeployed, noChecks, func(s *healthScene) { s.restarted(time.Second) }}, pending},
		"system, and Consul is not asked": {model.System, nil, changes{undeployed, consulUnasked}, healthy + " !checks-unread"},
	} {
		s := newHealthScene(c.jobType, c.status)
		for _, change := range c.changes {
			change(s)
		}
		if got := Summary(s.judge()); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestAResultFromBeforeARestartIsNone(t *testing.T) {
	for name, c := range map[string]struct {
		// began is 0 for Consul. A restart is at second 200.
		began     int64
		restarted bool
		initial   string
		up        time.Duration
		counts    bool
	}{
		"from before":                      {began: 190, restarted: true},
		"from the same second":             {began: 200, restarted: true},
		"from after":                       {began: 201, restarted: true, counts: true},
		"by a clock that was set back":     {began: 190, restarted: true, up: 32 * time.Second, counts: true},
		"Consul's, with no restart":        {counts: true},
		"Consul's, within an interval":     {restarted: true, up: 31 * time.Second},
		"Consul's, after an interval":      {restarted: true, up: 32 * time.Second, counts: true},
		"Consul's, which begins as a pass": {initial: "passing"},
	} {
		s := newHealthScene(model.Service, new(true))
		s.group.Tasks[0].Services[0].Checks[0] = model.CheckBlock{
			Interval: 30 * time.Second, Timeout: 2 * time.Second, InitialStatus: c.initial,
		}
		s.vitals.Report.Checks[0].Began = c.began
		if c.restarted {
			s.restarted(time.Minute)
		}
		s.vitals.Report = s.vitals.Report.SinceStart(s.alloc, s.group, c.up)
		if got := s.serving().State; got != map[bool]judge.ServingState{true: judge.Serves, false: judge.Starting}[c.counts] {
			t.Errorf("%s: state %d", name, got)
		}
	}
}

func TestAFailingCheckIsNamedWithItsOutput(t *testing.T) {
	for _, status := range []*bool{nil, new(true), new(false)} {
		s := newHealthScene(model.Service, status)
		s.red()
		part := s.judge().Parts[0]
		named := func(line string) bool {
			return strings.Contains(line, `"door"`) && strings.Contains(line, "no database")
		}
		if !slices.ContainsFunc(part.Details, named) || !part.Poll {
			t.Errorf("%+v", part)
		}
	}
}

func TestARecoveryHasTimeToCountButFlappingDoesNotRenewIt(t *testing.T) {
	s := newHealthScene(model.Service, new(false))
	s.vitals.Steady = 0
	recovering := s.judge().Parts[0]
	s.red()
	relapsed := s.judge().Parts[0]
	if recovering.Key() != relapsed.Key() || recovering.Lapse.After <= s.group.Update.MinHealthyTime+relapsed.Lapse.After {
		t.Fatalf("%+v, then %+v", recovering.Lapse, relapsed.Lapse)
	}
}

func TestHealthNowWantsTheChecks(t *testing.T) {
	s := newHealthScene(model.Service, new(true))
	s.alloc.Job = s.state.Specs[1]
	v := judge.HealthNow(&judge.Evidence{}, s.alloc, judge.Goal{})
	want := judge.WantVitals{Allocation: s.alloc, Group: s.group, Provider: model.ProviderNomad}
	if AfterGrace(v).State(false) != verdict.Waiting || !slices.Contains(v.Wants, verdict.Want(want)) {
		t.Fatalf("%+v", v)
	}
}

func TestAVersionThatWasOnlyLate(t *testing.T) {
	const late, refused = "done>done !healthy-late", "failed>failed alloc-unhealthy deployment-failed"
	const deadline = "Failed due to progress deadline"
	for name, c := range map[string]struct {
		status      model.DeploymentStatus
		description string
		change      func(*healthScene, *model.DeploymentGroup)
		want        string
	}{
		"ran out of time": {model.DeploymentFailed, deadline, nil, late},
		"failed by hand":  {model.DeploymentFailed, "Deployment marked as failed", nil, refused},
		"reverted": {model.DeploymentFailed, deadline + " - rolling back to job version 0", nil,
			"failed>failed alloc-unhealthy version-reverted"},
		"still red": {model.DeploymentFailed, deadline, func(s *healthScene, _ *model.DeploymentGroup) { s.red() }, refused},
		"half placed": {model.DeploymentFailed,
			deadline, func(s *healthScene, _ *model.DeploymentGroup) { s.group.Count = 2 }, refused},
		"only a canary": {model.DeploymentFailed,
			deadline, func(_ *healthScene, g *model.DeploymentGroup) { g.DesiredCanaries = 1 }, refused},
		"proving itself": {model.DeploymentFailed, deadline, func(s *healthScene, _ *model.DeploymentGroup) { s.vitals.Steady = 0 },
			"waiting>failed alloc-unhealthy"},
		"yet to fail": {"running", "", nil, late},
		"yet to be reverted": {"running", "", func(_ *healthScene, g *model.DeploymentGroup) { g.AutoRevert = true },
			"waiting>waiting !healthy-late deployment-active"},
	} {
		s := newHealthScene(model.Service, new(false))
		var group model.DeploymentGroup
		if c.change != nil {
			c.change(s, &group)
		}
		job := s.state.Specs[1]
		s.state.Detail = &judge.JobDetail{Job: job, Deployments: []*model.Deployment{{
			JobVersion: job.Version, JobCreateIndex: job.CreateIndex, Status: c.status, StatusDescription: c.description,
			TaskGroups: map[string]model.DeploymentGroup{"g": group},
		}}}
		evidence := &judge.Evidence{Jobs: judge.Jobs{s.state.Key: s.state}, Vitals: map[string]judge.Vitals{s.alloc.ID: s.vitals}}
		if got := Summary(rollout.Jobs(evidence,
			rollout.JobSnapshot{Targets: []rollout.JobTarget{{Job: job, Until: judge.UntilHealthy}}}, judge.Goal{})); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
