package drain_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// rig is a scripted Nomad with job "web" on node "old". It replaces a stopped
// allocation at once, and has no drainer.
type rig struct {
	t      *testing.T
	server *scripted.Server
	job    *model.Job
	output strings.Builder

	mu          sync.Mutex
	index       uint64
	nodes       map[string]*model.Node
	allocations []*model.Allocation
	// denied holds the last words of the paths that the token may not write to.
	denied []string
	// writes names each change, in order.
	writes []string
	drains []api.NodeUpdateDrainRequest
	// sickReplacements makes each replacement miss its healthy deadline.
	sickReplacements bool
	// onCordon, if set, is called just before the node becomes ineligible.
	onCordon func()
}

func inRig(t *testing.T, nodesOfWeb []string, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, server: scripted.New(t), nodes: map[string]*model.Node{}, index: 1000, denied: []string{"plan"}}
		for _, id := range []string{"old", "rival", "new"} {
			r.nodes[id] = &model.Node{
				ID: id, Name: id, Status: model.NodeReady, SchedulingEligibility: model.Eligible,
				Attributes: map[string]string{"nomad.version": "1.11.3"}, Meta: map[string]string{},
			}
		}
		group := &model.TaskGroup{Name: "g", Count: len(nodesOfWeb), Tasks: []*model.Task{{Name: "main"}}}
		group.Migrate.MaxParallel = 1
		r.job = &model.Job{ID: "web", Namespace: "default", Type: model.Service, TaskGroups: []*model.TaskGroup{group}}
		for i, node := range nodesOfWeb {
			r.place(fmt.Sprint("web", i), node)
		}
		r.server.SetFault(r.serve)
		test(r)
	})
}

func (r *rig) place(id, node string) {
	r.allocations = append(r.allocations, &model.Allocation{
		ID: id, Name: id, Namespace: "default", JobID: "web", JobType: model.Service, TaskGroup: "g", NodeID: node, Job: r.job,
		DesiredStatus: model.DesiredRun, ClientStatus: model.ClientRunning, DeploymentStatus: model.Health{Healthy: new(true)},
		TaskStates: map[string]model.TaskState{"main": {State: model.TaskRunning}}, CreateIndex: r.index,
	})
}

// publish gives the server a copy of the present state.
func (r *rig) publish() {
	r.index++
	set := func(path string, value any) {
		text, err := json.Marshal(value)
		if err != nil {
			r.t.Error(err)
		}
		r.server.Set(path, json.RawMessage(text))
	}
	for _, a := range r.allocations {
		a.ModifyIndex = r.index
		set("/v1/allocation/"+a.ID, a)
	}
	var nodes []*model.Node
	for id, node := range r.nodes {
		node.ModifyIndex = r.index
		nodes = append(nodes, node)
		set("/v1/node/"+id, node)
	}
	set("/v1/nodes", nodes)
	set("/v1/node/old/allocations", slices.DeleteFunc(slices.Clone(r.allocations), func(a *model.Allocation) bool { return a.NodeID != "old" }))
	set("/v1/job/web/allocations", r.allocations)
	set("/v1/job/web", r.job)
	for _, empty := range []string{"/v1/job/web/evaluations", "/v1/job/web/deployments", "/v1/job/nomad-ext-probe/allocations", "/v1/deployments",
		"/v1/evaluations"} {
		set(empty, []struct{}{})
	}
	set("/v1/job/web/scale", struct{ JobID string }{"web"})
	set("/v1/acl/token/self", struct{ Type string }{"client"})
}

func (r *rig) serve(w http.ResponseWriter, request *http.Request, serve http.HandlerFunc) {
	verb := path.Base(request.URL.Path)
	if request.Method == http.MethodGet && verb != "metadata" && verb != "deployments" {
		serve(w, request)
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case request.URL.Path == "/v1/deployments" || slices.Contains(r.denied, verb):
		// A plan begins with that list.
		http.Error(w, "Permission denied", http.StatusForbidden)
	case verb == "deployments":
		w.Header().Set("X-Nomad-Index", "1")
		w.Header().Set("X-Nomad-LastContact", "0")
		_, _ = io.WriteString(w, "[]")
	case verb == "signal":
		http.Error(w, "Task not found", http.StatusInternalServerError)
	case request.Method == http.MethodGet:
		w.Header().Set("X-Nomad-Index", "1")
		w.Header().Set("X-Nomad-LastContact", "0")
		_ = json.NewEncoder(w).Encode(api.NodeMetaResponse{Meta: r.nodes[request.FormValue("node_id")].Meta})
	default:
		r.write(verb, request)
		r.publish()
		_, _ = io.WriteString(w, "{}")
	}
}

func (r *rig) write(verb string, request *http.Request) {
	node := r.nodes["old"]
	switch verb {
	case "metadata":
		var apply api.NodeMetaApplyRequest
		r.decode(request, &apply)
		for key, value := range apply.Meta {
			verb = strings.TrimPrefix(path.Ext(key), ".")
			delete(node.Meta, key)
			if value == nil {
				verb = "un" + verb
			} else {
				node.Meta[key] = *value
			}
		}
	case "eligibility":
		if r.onCordon != nil {
			r.onCordon()
		}
		node.SchedulingEligibility = model.Ineligible
		node.Events = []model.NodeEvent{{Message: "Node marked as ineligible for scheduling", Timestamp: time.Now(), CreateIndex: r.index + 1}}
	case "stop":
		verb = path.Base(path.Dir(request.URL.Path))
		old := r.allocations[slices.IndexFunc(r.allocations, func(a *model.Allocation) bool { return a.ID == verb })]
		old.DesiredTransition.Migrate = true
		old.DesiredStatus = model.DesiredStop
		old.ClientStatus = model.ClientComplete
		old.TaskStates = map[string]model.TaskState{"main": {State: model.TaskDead}}
		old.NextAllocation = verb + "+"
		old.ModifyTime = time.Now().UnixNano()
		r.place(verb+"+", "new")
		if next := r.allocations[len(r.allocations)-1]; r.sickReplacements {
			next.DeploymentStatus.Healthy = new(false)
			next.TaskStates = nil
		}
	case "drain":
		var sent api.NodeUpdateDrainRequest
		r.decode(request, &sent)
		r.drains = append(r.drains, sent)
		node.SchedulingEligibility = model.Ineligible
		node.LastDrain = &model.LastDrain{StartedAt: time.Now(), Status: model.DrainComplete, Meta: sent.Meta}
	}
	r.writes = append(r.writes, verb)
}

func (r *rig) decode(request *http.Request, into any) {
	if err := json.NewDecoder(request.Body).Decode(into); err != nil {
		r.t.Error(err)
	}
}

// drain drains node "old", for at most the given time.
func (r *rig) drain(limit time.Duration, options drain.Options) verdict.Verdict {
	r.publish()
	client, err := cluster.New(cluster.Config{Address: "nomad.invalid", Dial: r.server.Dial, RetryFor: time.Minute})
	if err != nil {
		r.t.Fatal(err)
	}
	defer client.Close()
	ctx, cancel := context.WithTimeoutCause(r.t.Context(), limit, verdict.Because(verdict.CodeTimeout, verdict.Subject{}, "timeout"))
	defer cancel()
	streams := monitor.NewStreams(io.Discard, &r.output)
	mon := monitor.New(streams.Ui(), streams, monitor.Options{})
	options.Goal = judge.Goal{Until: judge.UntilHealthy, PlacementGrace: time.Minute}
	options.Holder = model.Holder{Command: model.CommandDrain}
	options.Preflight = fit.PreflightAuto
	v, _ := drain.Run(ctx, wait.Session{Client: client, Monitor: mon}, new(*r.nodes["old"]), options)
	mon.Close(context.Background(), "test", v, noResults{})
	return v
}

type noResults struct{}

func (noResults) Headline() string                 { return "" }
func (noResults) Summary(verdict.Names) [][]string { return nil }

// want checks the writes, and that the verdict has the code or else is done.
func (r *rig) want(v verdict.Verdict, code verdict.Code, writes string) {
	r.t.Helper()
	if got := strings.Join(r.writes, " "); got != writes || (code == "" && v.Outcome() != verdict.Done) || (code != "" && !v.Has(code)) {
		r.t.Errorf("wrote %q and ended with %v; want %q and %q\n%s", got, v.Reasons(), writes, code, &r.output)
	}
}

func TestTheGuardRecordsBeforeItChangesAndDrainsLast(t *testing.T) {
	inRig(t, []string{"old", "old"}, func(r *rig) {
		v := r.drain(time.Hour, drain.Options{Guard: drain.GuardAsked})
		r.want(v, "", "record eligibility moving web0 unmoving moving web1 unmoving drain")
	})
}

func TestTheGuardMovesWhatWasPlacedJustBeforeTheHold(t *testing.T) {
	inRig(t, nil, func(r *rig) {
		r.onCordon = func() {
			r.job.TaskGroups[0].Count = 1
			r.place("late", "old")
		}
		r.want(r.drain(time.Hour, drain.Options{Guard: drain.GuardAsked}), "", "record eligibility moving late unmoving drain")
	})
}

func TestWithoutTheRightToStopTheGuardIsRefusedOrLeftOut(t *testing.T) {
	inRig(t, []string{"old"}, func(r *rig) {
		r.denied = append(r.denied, "signal", "stop")
		r.want(r.drain(time.Second, drain.Options{Guard: drain.GuardAsked}), verdict.CodeDenied, "")
		r.want(r.drain(time.Second, drain.Options{Guard: drain.GuardByDefault}), verdict.CodeTimeout, "drain")
		if !strings.Contains(r.output.String(), "without the guard") {
			t.Errorf("no warning in:\n%s", &r.output)
		}
	})
}

func TestTheDeadlineSendsNoDrainUnderTheGuard(t *testing.T) {
	inRig(t, []string{"old", "new"}, func(r *rig) {
		r.allocations[1].ClientStatus = model.ClientFailed
		r.want(r.drain(time.Hour, drain.Options{Guard: drain.GuardAsked, Deadline: time.Minute}), verdict.CodeDeadlinePassed, "record eligibility")
	})
}

func TestTheClaimOfADeadDrainIsWaitedOut(t *testing.T) {
	// The clock of these tests starts with the year 2000.
	claims := map[string]bool{"1 2000-01-01T00:00:00Z word": true, "2 from a newer release": true, "1 1999-12-31T23:00:00Z word": false, "": false}
	for claim, respected := range claims {
		inRig(t, []string{"old", "rival"}, func(r *rig) {
			r.nodes["rival"].SchedulingEligibility = model.Ineligible
			r.nodes["rival"].Meta[hold.MovingKey] = claim
			start := time.Now()
			v := r.drain(time.Hour, drain.Options{Guard: drain.GuardAsked, Deadline: 10 * time.Minute})
			took := time.Since(start)
			if !respected {
				r.want(v, "", "record eligibility moving web0 unmoving drain")
				return
			}
			r.want(v, "", "record eligibility moving unmoving moving web0 unmoving drain")
			if left := r.drains[0].DrainSpec.Deadline; took < 45*time.Second || took > 47*time.Second || left > 10*time.Minute-45*time.Second {
				t.Errorf("with %q it took %s, and left batch work %s", claim, took, left)
			}
		})
	}
}

func TestASecondRunFailsTooWhereNoHoldCanBeStored(t *testing.T) {
	inRig(t, []string{"old"}, func(r *rig) {
		r.nodes["old"].Attributes["nomad.version"] = "1.3.14"
		r.sickReplacements = true
		for range 2 {
			r.want(r.drain(time.Hour, drain.Options{Guard: drain.GuardAsked}), verdict.CodeAllocUnhealthy, "eligibility web0")
			time.Sleep(time.Minute)
		}
	})
}

func TestADrainIsTightenedAndNeverLoosened(t *testing.T) {
	const none, forced = 0, -time.Second
	cases := []struct {
		under, asked time.Duration
		given, sent  bool
		says         string
	}{
		{under: time.Hour, asked: forced, given: true, sent: true},
		{under: none, asked: forced, given: true, sent: true},
		{under: none, asked: time.Hour, given: true, sent: true},
		{under: time.Hour, asked: 20 * time.Minute, given: true, sent: true},
		{under: time.Hour, asked: 40 * time.Minute, given: true, says: "keeps its earlier deadline"},
		{under: time.Hour, asked: none, given: true, says: "keeps its earlier deadline"},
		{under: forced, asked: time.Minute, given: true, says: "is forced"},
		{under: forced, asked: forced, given: true},
		{under: none, asked: none, given: true},
		{under: none, asked: time.Hour},
	}
	for _, c := range cases {
		inRig(t, []string{"old"}, func(r *rig) {
			// Half of the drain's time has passed.
			node := r.nodes["old"]
			node.SchedulingEligibility = model.Ineligible
			node.DrainStrategy = &model.DrainStrategy{Deadline: c.under, IgnoreSystemJobs: true, ForceDeadline: time.Now().Add(c.under / 2)}
			node.LastDrain = &model.LastDrain{StartedAt: time.Now(), Meta: map[string]string{"by": "them"}}
			r.drain(time.Second, drain.Options{Deadline: c.asked, DeadlineGiven: c.given})
			var want []api.NodeUpdateDrainRequest
			if c.sent {
				want = append(want, api.NodeUpdateDrainRequest{
					NodeID: "old", DrainSpec: &api.DrainSpec{Deadline: c.asked, IgnoreSystemJobs: true}, Meta: map[string]string{"by": "them"},
				})
			}
			if !reflect.DeepEqual(r.drains, want) || !strings.Contains(r.output.String(), c.says) {
				t.Errorf("%+v sent %+v, and said:\n%s", c, r.drains, &r.output)
			}
		})
	}
}

func TestForceDoesNotWaitForATurn(t *testing.T) {
	inRig(t, []string{"old"}, func(r *rig) {
		r.nodes["old"].SchedulingEligibility = model.Ineligible
		r.nodes["old"].DrainStrategy = &model.DrainStrategy{}
		r.drain(time.Second, drain.Options{Deadline: -time.Second, DeadlineGiven: true, MaxConcurrent: 1, TurnGroup: "g"})
		if len(r.writes) == 0 || r.writes[0] != "drain" {
			t.Errorf("wrote %v", r.writes)
		}
	})
}
