package move_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/move"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	// A stop takes stopTakes to arrive and as long to be scheduled, and its replacement
	// takes startTakes to be healthy.
	stopTakes  = 100 * time.Millisecond
	startTakes = 5 * time.Second
	grace      = 30 * time.Second
)

// rig is a scripted Nomad that replaces what is stopped, on node "new".
type rig struct {
	t      *testing.T
	server *scripted.Server
	// plan, if set, says which allocations fit.
	plan func([]*model.Allocation) fit.Status
	// arrive, if set, changes a replacement when it would become healthy.
	arrive func(*model.Allocation)

	mu          sync.Mutex
	index       uint64
	allocations []*model.Allocation
	stopped     []string
	// fewest is the fewest healthy instances that a stop has left a job with.
	fewest int
	claims map[string]bool
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, server: scripted.New(t), fewest: 1000, claims: map[string]bool{}}
	var nodes []*model.Node
	for _, id := range []string{"a", "b", "new"} {
		nodes = append(nodes, &model.Node{ID: id, Status: model.NodeReady})
	}
	r.server.Set("/v1/nodes", nodes)
	r.server.SetFault(r.serve)
	return r
}

func (r *rig) serve(w http.ResponseWriter, request *http.Request, serve http.HandlerFunc) {
	id, isStop := strings.CutSuffix(strings.TrimPrefix(request.URL.Path, "/v1/allocation/"), "/stop")
	if !isStop {
		serve(w, request)
		return
	}
	time.Sleep(stopTakes)
	r.change(id, func(a *model.Allocation) { a.DesiredTransition.Migrate = true })
	time.AfterFunc(stopTakes, func() { r.replace(id) })
	_, _ = io.WriteString(w, "{}")
}

// service adds a job with a healthy allocation on each of the nodes: web0, web1...
func (r *rig) service(id string, maxParallel int, nodes ...string) {
	group := &model.TaskGroup{Name: "g", Count: len(nodes), Tasks: []*model.Task{{Name: "main"}}}
	group.Migrate.MaxParallel = maxParallel
	group.Update.MaxParallel = 1
	job := &model.Job{ID: id, Namespace: "default", Type: model.Service, TaskGroups: []*model.TaskGroup{group}}
	r.server.Set("/v1/job/"+id, job)
	r.server.Set("/v1/job/"+id+"/evaluations", []model.Evaluation{})
	r.server.Set("/v1/job/"+id+"/deployments", []model.Deployment{})
	for i, node := range nodes {
		r.add(job, fmt.Sprint(id, i), node, new(true))
	}
}

func (r *rig) add(job *model.Job, id, node string, healthy *bool) {
	r.mu.Lock()
	r.allocations = append(r.allocations, &model.Allocation{
		ID: id, Name: id, Namespace: "default", JobID: job.ID, JobType: model.Service, TaskGroup: "g", NodeID: node, Job: job,
		DesiredStatus: model.DesiredRun, ClientStatus: model.ClientRunning, DeploymentStatus: model.Health{Healthy: healthy},
		TaskStates: map[string]model.TaskState{"main": {State: model.TaskRunning}}, CreateIndex: r.index,
	})
	r.mu.Unlock()
	r.change(id, func(*model.Allocation) {})
}

// change replaces an allocation with a changed copy.
func (r *rig) change(id string, change func(*model.Allocation)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.IndexFunc(r.allocations, func(a *model.Allocation) bool { return a.ID == id })
	a := new(*r.allocations[i])
	change(a)
	r.index++
	a.ModifyIndex = r.index
	r.allocations[i] = a
	r.server.Set("/v1/allocation/"+id, a)
	r.server.Set("/v1/job/"+a.JobID+"/allocations", r.where(func(b *model.Allocation) bool { return b.JobID == a.JobID }))
}

func (r *rig) where(keep func(*model.Allocation) bool) []*model.Allocation {
	return slices.DeleteFunc(slices.Clone(r.allocations), func(a *model.Allocation) bool { return !keep(a) })
}

// replace places an allocation's replacement, and stops it. Nomad does both at once,
// so no reader may see the stop first.
func (r *rig) replace(id string) {
	r.mu.Lock()
	job := r.where(func(a *model.Allocation) bool { return a.ID == id })[0].Job
	r.stopped = append(r.stopped, id)
	r.fewest = min(r.fewest, len(r.where(func(a *model.Allocation) bool {
		return a.JobID == job.ID && a.ID != id && judge.Staying(a) && a.Healthy()
	})))
	r.mu.Unlock()
	r.add(job, id+"+", "new", nil)
	r.change(id, func(a *model.Allocation) {
		a.DesiredTransition.Migrate = true
		a.DesiredStatus = model.DesiredStop
		a.NextAllocation = id + "+"
	})
	time.AfterFunc(startTakes, func() {
		r.change(id+"+", func(a *model.Allocation) {
			a.DeploymentStatus.Healthy = new(true)
			if r.arrive != nil {
				r.arrive(a)
			}
		})
	})
}

// claimsOf stores one node's claims in the rig.
type claimsOf struct {
	rig  *rig
	node string
}

func (c claimsOf) set(claiming bool) {
	c.rig.mu.Lock()
	defer c.rig.mu.Unlock()
	c.rig.claims[c.node] = claiming
}

func (c claimsOf) Claim(context.Context) (time.Time, error) {
	c.set(true)
	// Two runs that start together have both claimed before either reads.
	time.Sleep(10 * time.Millisecond)
	return time.Now().Add(20 * time.Second), nil
}

func (c claimsOf) Withdraw(context.Context) error {
	c.set(false)
	return nil
}

func (c claimsOf) Rival(context.Context, []*model.Allocation) (name string, alone bool, err error) {
	c.rig.mu.Lock()
	defer c.rig.mu.Unlock()
	for node, claiming := range c.rig.claims {
		if node != c.node && claiming {
			name = node
		}
	}
	return name, len(c.rig.claims) == 1, nil
}

// follow waits for the replacements of the targets that have left.
func follow(ctx context.Context, o *observe.Observer, targets []*model.Allocation) (verdict.Verdict, error) {
	left := slices.DeleteFunc(slices.Clone(targets), judge.Staying)
	v, err := o.Judge(ctx, func(evidence *judge.Evidence) verdict.Verdict {
		return rollout.Allocations(evidence, left, rollout.AllocationGoal{Goal: judge.Goal{Until: judge.UntilHealthy}, Follow: true})
	})
	return v.Join(verdict.Passed()), err
}

func (r *rig) fits(_ context.Context, allocations []*model.Allocation) (fits []fit.Group, err error) {
	status := fit.Fits
	if r.plan != nil {
		status = r.plan(allocations)
	}
	for _, a := range allocations {
		fits = append(fits, fit.Group{Namespace: a.Namespace, JobID: a.JobID, TaskGroup: a.TaskGroup, Status: status})
	}
	return fits, nil
}

// empty moves a node's allocations, for at most ten minutes.
func (r *rig) empty(node string) verdict.Verdict {
	client, err := cluster.New(cluster.Config{Address: "nomad.invalid", Dial: r.server.Dial, RetryFor: 5 * time.Minute})
	if err != nil {
		r.t.Error(err)
		return verdict.Verdict{}
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(r.t.Context(), 10*time.Minute)
	defer cancel()
	streams := monitor.NewStreams(io.Discard, io.Discard)
	mon := monitor.New(streams.Ui(), streams, monitor.Options{})
	r.mu.Lock()
	targets := r.where(func(a *model.Allocation) bool { return a.NodeID == node })
	r.mu.Unlock()
	v := move.Run(ctx, wait.Session{Client: client, Monitor: mon}, move.Request{
		Allocations: targets, Goal: budget.MoveGoal{Goal: judge.Goal{PlacementGrace: grace}}, Follow: follow, Plan: r.fits, Claims: claimsOf{r, node},
	})
	mon.Close(context.Background(), "test", v, noResults{})
	return v
}

type noResults struct{}

func (noResults) Headline() string                 { return "" }
func (noResults) Summary(verdict.Names) [][]string { return nil }

func (r *rig) want(v verdict.Verdict, state verdict.State, stopped ...string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if got := slices.Sorted(slices.Values(r.stopped)); v.Outcome() != state || !slices.Equal(got, stopped) {
		r.t.Errorf("%s (%v) after stopping %v; want %s after %v", v.Outcome(), v.Reasons(), got, state, stopped)
	}
}

func inRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) { test(newRig(t)) })
}

func makeUnhealthy(a *model.Allocation) {
	a.DeploymentStatus.Healthy = new(false)
	a.TaskStates = nil
}

func TestGroupsMoveSideBySideWithNoPauseBetweenWaves(t *testing.T) {
	inRig(t, func(r *rig) {
		r.service("api", 1, "a", "a", "a")
		r.service("web", 1, "a", "a", "a")
		start := time.Now()
		r.want(r.empty("a"), verdict.Done, "api0", "api1", "api2", "web0", "web1", "web2")
		if took := time.Since(start); took > 3*startTakes+3*time.Second || r.fewest != 2 || r.claims["a"] {
			t.Errorf("took %s, left %d healthy, and still claims %v", took, r.fewest, r.claims["a"])
		}
	})
}

func TestASiblingThatFallsSickDuringThePlanKeepsTheAllocationRunning(t *testing.T) {
	inRig(t, func(r *rig) {
		r.service("web", 1, "a", "b")
		r.plan = func([]*model.Allocation) fit.Status {
			r.change("web1", makeUnhealthy)
			return fit.Fits
		}
		v := r.empty("a")
		r.want(v, verdict.Failed)
		if !v.Has(verdict.CodeGroupShort) {
			t.Errorf("the wait is not explained: %v", v.Reasons())
		}
	})
}

func TestAFailureThatPassesStillEndsTheRun(t *testing.T) {
	inRig(t, func(r *rig) {
		r.service("slow", 1, "a", "a")
		r.service("web", 1, "a", "a")
		r.arrive = func(a *model.Allocation) {
			if a.JobID == "slow" {
				a.DeploymentStatus.Healthy = nil
			} else {
				makeUnhealthy(a)
			}
		}
		mend := func(a *model.Allocation) {
			a.DeploymentStatus.Healthy = new(true)
			a.TaskStates = map[string]model.TaskState{"main": {State: model.TaskRunning}}
		}
		time.AfterFunc(time.Minute, func() { r.change("web0+", mend) })
		time.AfterFunc(2*time.Minute, func() { r.change("slow0+", mend) })
		start := time.Now()
		r.want(r.empty("a"), verdict.Failed, "slow0", "web0")
		if took := time.Since(start); took < 2*time.Minute || took > 2*time.Minute+time.Second {
			t.Errorf("ended after %s, and the last move under way after 2m", took)
		}
	})
}

func TestTwoRunsAtOneInstantTakeTurns(t *testing.T) {
	for range 20 {
		inRig(t, func(r *rig) {
			r.service("web", 1, "a", "a", "b", "b")
			var other verdict.Verdict
			var second sync.WaitGroup
			second.Go(func() { other = r.empty("b") })
			v := r.empty("a")
			second.Wait()
			r.want(v.Join(other), verdict.Done, "web0", "web1", "web2", "web3")
			if r.fewest != 3 {
				t.Errorf("%d of 4 were left healthy", r.fewest)
			}
		})
	}
}

func TestTwoRunsDoNotCountOnTheSameRoom(t *testing.T) {
	for range 20 {
		inRig(t, func(r *rig) {
			r.service("web", 2, "a", "b")
			r.plan = func([]*model.Allocation) fit.Status {
				r.mu.Lock()
				defer r.mu.Unlock()
				if len(r.stopped) > 0 {
					return fit.DoesNotFit
				}
				return fit.Fits
			}
			var other verdict.Verdict
			var second sync.WaitGroup
			second.Go(func() { other = r.empty("b") })
			v := r.empty("a")
			second.Wait()
			if v.Join(other).Outcome() != verdict.Unplaced || len(r.stopped) != 1 {
				t.Errorf("stopped %v with room for one: %v", r.stopped, v.Join(other).Reasons())
			}
		})
	}
}

func TestOnlyWhatHasRoomMoves(t *testing.T) {
	inRig(t, func(r *rig) {
		r.service("api", 1, "a")
		r.service("web", 2, "a", "a")
		plans := 0
		r.plan = func(allocations []*model.Allocation) fit.Status {
			plans++
			if len(allocations)+len(r.stopped) > 2 {
				return fit.DoesNotFit
			}
			return fit.Fits
		}
		start := time.Now()
		r.want(r.empty("a"), verdict.Unplaced, "api0", "web0")
		if took := time.Since(start); took < grace || took > grace+time.Second || plans > 25 {
			t.Errorf("gave up after %s and %d plans", took, plans)
		}
	})
}

func TestRoomThatComesWithinTheGraceIsTaken(t *testing.T) {
	inRig(t, func(r *rig) {
		r.service("web", 1, "a")
		roomAt := time.Now().Add(grace - 3*time.Second)
		r.plan = func([]*model.Allocation) fit.Status {
			if time.Now().Before(roomAt) {
				return fit.DoesNotFit
			}
			return fit.Fits
		}
		r.want(r.empty("a"), verdict.Done, "web0")
	})
}

func TestAStopWhoseAnswerIsLostIsSentOnce(t *testing.T) {
	inRig(t, func(r *rig) {
		r.service("web", 1, "a")
		r.server.SetFault(func(w http.ResponseWriter, request *http.Request, serve http.HandlerFunc) {
			if request.Method == http.MethodGet {
				serve(w, request)
				return
			}
			r.replace("web0")
			scripted.Hangup(w, request, serve)
		})
		r.want(r.empty("a"), verdict.Done, "web0")
	})
}

func TestADecisionDoesNotOutliveAnOutage(t *testing.T) {
	inRig(t, func(r *rig) {
		r.service("web", 1, "a", "b")
		over := time.Now().Add(time.Minute)
		time.AfterFunc(30*time.Second, func() { r.change("web1", makeUnhealthy) })
		r.server.SetFault(func(w http.ResponseWriter, request *http.Request, serve http.HandlerFunc) {
			if request.Method != http.MethodGet && time.Now().Before(over) {
				http.Error(w, "No cluster leader", http.StatusInternalServerError)
				return
			}
			r.serve(w, request, serve)
		})
		r.want(r.empty("a"), verdict.Failed)
	})
}
