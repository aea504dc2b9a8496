// Package observe builds each judgement's snapshot, and fetches the evidence that
// it still wants. It only reads.
package observe

import (
	"context"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Step reads a snapshot and judges it.
type Step func(context.Context, *Observer) (verdict.Verdict, error)

// Observer gathers the evidence for one wait, from round to round. It is for one
// goroutine.
type Observer struct {
	// View gives the reads that keep themselves current.
	View *cluster.View
	// Waits is set if more rounds follow, so that evidence can be given time to arrive.
	Waits bool

	client   *cluster.Client
	evidence judge.Evidence
	// jobs keeps what never changes about each job.
	jobs judge.Jobs
	// hosts holds the ID prefixes of the nodes that judgements have asked for.
	hosts  map[string]bool
	vitals vitalsLog
	// pluginsDenied is set once the token has been refused plugin:read.
	pluginsDenied bool
	volumesDenied bool
	// shortagesAt holds when each job without room was last planned.
	shortagesAt map[model.JobKey]time.Time
	fleet       fleetLog
}

// New starts an observer that knows nothing yet.
func New(client *cluster.Client) *Observer {
	return &Observer{
		View: client.NewView(), client: client, jobs: judge.Jobs{}, hosts: map[string]bool{},
		evidence: judge.Evidence{Fleet: judge.Fleet{Full: map[string]*model.Node{}}},
		vitals: vitalsLog{
			records: map[string]*vitalsRecord{}, agents: map[string]*agentRecord{}, listed: map[verdict.Subject]bool{},
		},
	}
}

// Judge applies a rule, and again each time that it asks for evidence that this
// round has not tried to fetch. What cannot be had leaves its parts waiting.
func (o *Observer) Judge(ctx context.Context, rule func(*judge.Evidence) verdict.Verdict) (verdict.Verdict, error) {
	tried := make([]map[string]bool, len(sources))
	for i, source := range sources {
		tried[i] = map[string]bool{}
		if source.renew == nil {
			continue
		}
		if err := source.renew(o, ctx); err != nil {
			return verdict.Verdict{}, err
		}
	}
	for {
		v := rule(&o.evidence)
		fetched, err := o.supply(ctx, v.Wants, tried)
		if err != nil || !fetched {
			return v, err
		}
	}
}

// supply fetches the first kind of evidence that has a new want. The rule is then
// applied again, since it may no longer need the other kinds.
func (o *Observer) supply(ctx context.Context, wants []verdict.Want, tried []map[string]bool) (fetched bool, err error) {
	for i, source := range sources {
		fetched, err := source.supply(o, ctx, wants, tried[i])
		if fetched || err != nil {
			return fetched, err
		}
	}
	return false, nil
}

// Jobs reads the allocations of each job, without detail, as this round's
// evidence. The keys are distinct.
func (o *Observer) Jobs(ctx context.Context, keys []model.JobKey) (judge.Jobs, error) {
	allocations, err := o.View.WatchJobAllocations(ctx, keys)
	if err != nil {
		return nil, err
	}
	o.evidence.Jobs = make(judge.Jobs, len(keys))
	for _, key := range keys {
		job := o.job(key)
		job.Allocations = allocations[key]
		job.Detail = nil
		o.evidence.Jobs[key] = job
	}
	return o.evidence.Jobs, nil
}

func (o *Observer) job(key model.JobKey) *judge.JobState {
	if o.jobs[key] == nil {
		o.jobs[key] = &judge.JobState{Key: key, Specs: map[uint64]*model.Job{}, DeploymentOf: map[judge.Revision]string{}}
	}
	return o.jobs[key]
}

// learn keeps a job version that came with something else.
func (o *Observer) learn(job *model.Job) {
	if !job.Outline {
		o.job(job.Key()).Specs[job.Version] = job
	}
}

// Machine gives a node, or nil if there is none, and its agent's statistics if it
// is ready and answers.
func (o *Observer) Machine(ctx context.Context, id string) (*model.Node, *model.HostStats, error) {
	node, err := o.View.WatchNode(ctx, id)
	if err != nil || node == nil || node.Status != model.NodeReady {
		return node, nil, err
	}
	stats, err := o.client.HostStats(ctx, id)
	return node, stats, err
}
