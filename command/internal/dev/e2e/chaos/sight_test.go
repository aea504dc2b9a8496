package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
)

const (
	poll = 350 * time.Millisecond
	// restAfter is longer than any pause between two steps that Nomad takes unasked.
	restAfter = 1400 * time.Millisecond
	// stuckAfter is when work that Nomad has in hand, but that shows no change, is
	// taken to be stuck.
	stuckAfter = 25 * time.Second
	// raceWindow is how long after Nomad shows an event the command may still exit
	// on what it read before. A slow Nomad widens it, by at most maxLag.
	raceWindow = 1500 * time.Millisecond
	maxLag     = 3 * time.Second
)

// view is what Nomad says. The oracle uses it for what only Nomad can know:
// eligibility, what it still means to place, and its health statuses.
type view struct {
	nodes       []*api.NodeListStub
	jobs        []*api.JobListStub
	allocs      []*api.AllocationListStub
	evals       []*api.Evaluation
	deployments []*api.Deployment
	// counts are those of the groups that may surge.
	counts map[*group]int
}

// sight is the machine at one moment, and Nomad's view just after it.
type sight struct {
	at        time.Duration
	clock     time.Time
	lines     []line
	instances []*instance
	nomad     view
}

// glance takes the part of a sight that needs no Nomad.
func (r *run) glance() sight {
	s := sight{at: uptime(), clock: time.Now(), lines: r.journal.read()}
	s.instances = replay(s.lines)
	for _, i := range s.instances {
		for name, p := range i.tasks {
			p.alive = p.alive && i.owns(p.pid)
			i.tasks[name] = p
		}
	}
	return s
}

func (r *run) look() (sight, error) { return r.complete(r.glance()) }

func (r *run) complete(s sight) (sight, error) {
	err := persist("Nomad's view", func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		q := (&api.QueryOptions{Namespace: api.AllNamespacesNamespace}).WithContext(ctx)
		client := r.cluster.eyes
		var errs [6]error
		s.nomad.nodes, _, errs[0] = client.Nodes().List(q)
		s.nomad.evals, _, errs[1] = client.Evaluations().List(q)
		s.nomad.allocs, _, errs[2] = client.Allocations().List(q)
		s.nomad.jobs, _, errs[3] = client.Jobs().List(q)
		s.nomad.deployments, _, errs[4] = client.Deployments().List(q)
		s.nomad.counts, errs[5] = r.readCounts(ctx)
		return errors.Join(errs[:]...)
	})
	s.nomad.allocs = slices.DeleteFunc(s.nomad.allocs, func(a *api.AllocationListStub) bool { return r.job(a.JobID) == nil })
	s.nomad.evals = slices.DeleteFunc(s.nomad.evals, func(e *api.Evaluation) bool { return r.job(e.JobID) == nil })
	return s, err
}

func (r *run) readCounts(ctx context.Context) (map[*group]int, error) {
	counts := map[*group]int{}
	for _, j := range r.scenario.jobs {
		if j.move != surge {
			continue
		}
		stored, _, err := r.cluster.eyes.Jobs().Info(j.id, (&api.QueryOptions{Namespace: j.namespace}).WithContext(ctx))
		if notFound(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		for _, g := range j.groups {
			counts[g] = *stored.LookupTaskGroup(g.name).Count
		}
	}
	return counts, nil
}

func first[T any](items []*T, matches func(*T) bool) *T {
	index := slices.IndexFunc(items, matches)
	if index < 0 {
		return nil
	}
	return items[index]
}

func (v view) node(name string) *api.NodeListStub {
	return first(v.nodes, func(n *api.NodeListStub) bool { return n.Name == name })
}

func (v view) eligible(name string) bool {
	return v.node(name).SchedulingEligibility == api.NodeSchedulingEligible
}

// alloc gives nil for an allocation that was collected or purged.
func (v view) alloc(id string) *api.AllocationListStub {
	return first(v.allocs, func(a *api.AllocationListStub) bool { return a.ID == id })
}

// wants reports whether the job is neither stopped nor gone.
func (v view) wants(j *job) bool {
	return slices.ContainsFunc(v.jobs, func(stub *api.JobListStub) bool { return stub.ID == j.id && !stub.Stop })
}

// deployment gives the job's latest, or nil.
func (v view) deployment(j *job) *api.Deployment {
	var latest *api.Deployment
	for _, d := range v.deployments {
		if d.JobID == j.id && (latest == nil || d.CreateIndex > latest.CreateIndex) {
			latest = d
		}
	}
	return latest
}

func (v view) blocked(j *job, g *group) bool {
	return slices.ContainsFunc(v.evals, func(e *api.Evaluation) bool {
		return e.JobID == j.id && e.Status == api.EvalStatusBlocked && e.FailedTGAllocs[g.name] != nil
	})
}

// dropped reports whether the job lacks an allocation that Nomad has no plan to make.
func (v view) dropped(j *job) bool {
	if !v.wants(j) || j.onEveryNode() ||
		slices.ContainsFunc(v.evals, func(e *api.Evaluation) bool { return e.JobID == j.id && due(e) }) {
		return false
	}
	return slices.ContainsFunc(j.groups, func(g *group) bool {
		placed := 0
		for _, a := range v.allocs {
			if a.JobID == j.id && a.TaskGroup == g.name && a.DesiredStatus == api.AllocDesiredStatusRun && !v.canary(a.ID) {
				placed++
			}
		}
		return placed < g.count
	})
}

// dropped also covers what a collection hides: a new version that runs nowhere after its
// deployment failed, and the failure of a system job, which Nomad does not place again.
func (s sight) dropped(j *job) bool {
	isAbandoned := s.version(j) > 0 && s.saw(0, j.id, collected) && !isRunning(s.nomad.deployment(j)) &&
		!slices.ContainsFunc(s.instances, func(i *instance) bool { return i.job == j.id && i.version == s.version(j) && i.alive() })
	isForgotten := j.onEveryNode() && slices.ContainsFunc(s.instances, func(i *instance) bool {
		isReplaced := slices.ContainsFunc(s.nomad.allocs, func(a *api.AllocationListStub) bool {
			return a.JobID == j.id && a.NodeName == i.node
		})
		return i.job == j.id && broke(i) && !isReplaced
	})
	return isAbandoned || isForgotten || s.nomad.dropped(j)
}

// hasFallen reports whether one of a job's places is held by an allocation that has failed.
func (v view) hasFallen(j *job) bool {
	return slices.ContainsFunc(v.allocs, func(a *api.AllocationListStub) bool {
		return a.JobID == j.id && a.ClientStatus == api.AllocClientStatusFailed && a.NextAllocation == ""
	})
}

// due leaves out the evaluation that ends a disconnect, which is an hour away.
func due(e *api.Evaluation) bool {
	return e.Status == api.EvalStatusPending && time.Until(e.WaitUntil) < time.Minute
}

// rescheduling reports whether Nomad waits out a delay to replace a failure of the job.
func (v view) rescheduling(j *job) bool {
	return slices.ContainsFunc(v.evals, func(e *api.Evaluation) bool { return e.JobID == j.id && due(e) && !e.WaitUntil.IsZero() })
}

// health gives Nomad's health status, or nil.
func (v view) health(id string) *bool {
	a := v.alloc(id)
	if a == nil || a.DeploymentStatus == nil {
		return nil
	}
	return a.DeploymentStatus.Healthy
}

func (v view) healthy(id string) bool   { return v.health(id) != nil && *v.health(id) }
func (v view) unhealthy(id string) bool { return v.health(id) != nil && !*v.health(id) }

func (v view) canary(id string) bool {
	a := v.alloc(id)
	return a != nil && a.DeploymentStatus != nil && a.DeploymentStatus.Canary
}

func (s sight) of(j *job, g *group) []*instance {
	return slices.DeleteFunc(slices.Clone(s.instances), func(i *instance) bool { return i.job != j.id || i.group != g.name })
}

// events gives the events that began at or after a time, and may have touched the job.
func (s sight) events(since time.Duration, jobID string) []eventKind {
	var kinds []eventKind
	for _, l := range s.lines {
		if l.what == eventBegan && l.at >= since && (jobID == "" || l.job == jobID || l.job == blank) {
			kinds = append(kinds, eventKind(l.task))
		}
	}
	return kinds
}

func (s sight) saw(since time.Duration, jobID string, kinds ...eventKind) bool {
	return slices.ContainsFunc(s.events(since, jobID), func(kind eventKind) bool { return slices.Contains(kinds, kind) })
}

// racing reports whether something was done to the job too late for a command that
// began at since to know of it.
func (r *run) racing(s sight, since time.Duration, jobID string) bool {
	racing := false
	for _, l := range s.lines {
		isEvent := l.what == eventBegan || l.what == eventKnown
		if !isEvent || l.at < since || !eventKind(l.task).harms() || (l.job != jobID && l.job != blank) {
			continue
		}
		racing = l.what == eventBegan || s.at-l.at < r.window(s.at)
	}
	return racing
}

// version gives the job's latest.
func (s sight) version(j *job) int {
	version := 0
	for _, kind := range s.events(0, j.id) {
		if kind == newVersion || kind == brokenVersion {
			version++
		}
	}
	return version
}

// state is equal for two sights if nothing happened between them.
func (s sight) state() string {
	var rows []string
	for _, n := range s.nomad.nodes {
		rows = append(rows, fmt.Sprintf("node %s %s %s draining=%t", n.Name, n.Status, n.SchedulingEligibility, n.Drain))
	}
	for _, a := range s.nomad.allocs {
		health := "none"
		if healthy := s.nomad.health(a.ID); healthy != nil {
			health = fmt.Sprint(*healthy)
		}
		rows = append(rows, fmt.Sprintf("alloc %s %s v%d on %s %s/%s healthy=%s canary=%t next=%s",
			a.Name, short(a.ID), a.JobVersion, a.NodeName, a.DesiredStatus,
			a.ClientStatus, health, s.nomad.canary(a.ID), short(a.NextAllocation)))
	}
	for _, d := range s.nomad.deployments {
		rows = append(rows, fmt.Sprintf("deployment %s v%d %s", d.JobID, d.JobVersion, d.Status))
	}
	for _, e := range s.nomad.evals {
		if e.Type == api.JobTypeBatch {
			// These tell who had batch work run again.
			rows = append(rows, fmt.Sprintf("evaluation %s at %s by %s for node %s", e.JobID,
				time.Unix(0, e.CreateTime).Format("15:04:05.00"), e.TriggeredBy, short(e.NodeID)))
		}
		if e.Status == api.EvalStatusBlocked {
			rows = append(rows, fmt.Sprintf("blocked %s %s failures=%d", e.JobID, e.TriggeredBy, len(e.FailedTGAllocs)))
		}
	}
	slices.Sort(rows)
	entries := len(slices.DeleteFunc(slices.Clone(s.lines), func(l line) bool { return l.what == remark }))
	return fmt.Sprintf("%s\n%d entries in the journal\n", strings.Join(rows, "\n"), entries)
}

// busy reports whether something is sure to change without the harness.
func (r *run) busy(s sight) bool {
	for _, i := range s.instances {
		for name, p := range i.tasks {
			endless := slices.Contains(r.group(i).lasting(), name) || (name == initTask && r.group(i).away == stuck)
			if p.alive && (p.last == stopping || !endless) {
				return true
			}
		}
	}
	for _, a := range s.nomad.allocs {
		live := a.ClientStatus == api.AllocClientStatusRunning
		i := find(s.instances, a.ID)
		switch {
		case s.isOff(a.NodeName):
		case a.ClientStatus == api.AllocClientStatusPending:
			return true
		case !live:
		case a.DesiredStatus != api.AllocDesiredStatusRun || i == nil || !i.alive():
			return true
		case s.nomad.health(a.ID) == nil && r.group(i).checks && s.at-i.tasks[mainTask].since < sickDeadline+time.Second:
			return true
		}
	}
	return slices.ContainsFunc(s.nomad.evals, due)
}

// watcher keeps the latest sight for all who wait, and knows how long it has held.
type watcher struct {
	mu      sync.Mutex
	latest  sight
	changed time.Time
	looks   []look
	// blockedAt is when each job was last seen to lack room.
	blockedAt map[string]time.Duration
}

// look is when the watcher asked Nomad, and how long the answers took.
type look struct {
	clock    time.Time
	at, took time.Duration
}

// window is how old the knowledge of a command may be at a time, given how fast Nomad answered then.
func (r *run) window(at time.Duration) time.Duration {
	r.watcher.mu.Lock()
	defer r.watcher.mu.Unlock()
	var slowest time.Duration
	for _, l := range r.watcher.looks {
		if l.at < at && l.at+l.took > at-raceWindow-maxLag {
			slowest = max(slowest, l.took)
		}
	}
	return raceWindow + min(2*slowest, maxLag)
}

// calm is the time since a moment, counted in looks, so that it passes slowly on a slow machine.
func (w *watcher) calm(since time.Time) time.Duration {
	var calm time.Duration
	for n := len(w.looks) - 1; n > 0 && w.looks[n-1].clock.After(since); n-- {
		calm += min(w.looks[n].clock.Sub(w.looks[n-1].clock), 3*poll/2)
	}
	return calm
}

// watch gives a recent sight, and how long the cluster has been at rest since a time.
func (r *run) watch(since time.Time) (sight, time.Duration, error) {
	w := &r.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.latest.clock) >= poll {
		s, err := r.look()
		if err != nil {
			return s, 0, err
		}
		if s.state() != w.latest.state() {
			w.changed = s.clock.Add(-time.Millisecond)
		}
		w.looks = append(w.looks, look{clock: s.clock, at: s.at, took: time.Since(s.clock)})
		for _, e := range s.nomad.evals {
			if e.Status == api.EvalStatusBlocked && len(e.FailedTGAllocs) > 0 {
				w.blockedAt[e.JobID] = s.at
			}
		}
		w.latest = s
	}
	rest := min(w.calm(w.changed), w.calm(since))
	if r.busy(w.latest) {
		rest -= stuckAfter
	}
	return w.latest, rest, nil
}

func (r *run) wasBlocked(since time.Duration, j *job) bool {
	r.watcher.mu.Lock()
	defer r.watcher.mu.Unlock()
	return r.watcher.blockedAt[j.id] >= since
}

// settle waits until the cluster has been at rest for a while, counted from a time.
func (r *run) settle(since time.Time) (sight, error) {
	for start := time.Now(); time.Since(start) < patience; time.Sleep(poll / 2) {
		s, rest, err := r.watch(since)
		if err != nil || rest >= restAfter {
			return s, err
		}
	}
	return sight{}, errors.New("the cluster does not come to rest")
}
