package observe

import (
	"context"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// sources has a line for each kind of evidence, cheapest first. Every command's
// rules can ask for any of them.
var sources = []source{
	sourceOf((*Observer).addDetails, nil),
	sourceOf((*Observer).addRevisions, nil),
	sourceOf((*Observer).addHistories, nil),
	sourceOf((*Observer).addSummaries, nil),
	sourceOf((*Observer).addVictims, nil),
	sourceOf((*Observer).addHosts, (*Observer).readHosts),
	sourceOf((*Observer).addFleet, (*Observer).forgetFleet),
	sourceOf((*Observer).addFullNodes, nil),
	sourceOf((*Observer).addServing, nil),
	sourceOf((*Observer).addGroupPlans, nil),
	sourceOf((*Observer).addVitals, (*Observer).forgetVitals),
	sourceOf((*Observer).addPlugins, (*Observer).forgetPlugins),
	sourceOf((*Observer).addListings, nil),
	sourceOf((*Observer).addHolds, (*Observer).forgetHolds),
	sourceOf((*Observer).addVolumes, (*Observer).forgetVolumes),
	sourceOf((*Observer).addShortages, (*Observer).forgetShortages),
}

// source supplies one type of want.
type source struct {
	// supply fetches the wants of its type that are not in tried, adds them to it,
	// and reports whether there were any.
	supply func(o *Observer, ctx context.Context, wants []verdict.Want, tried map[string]bool) (bool, error)
	// renew, if set, updates or forgets at the start of a round what has gone stale.
	renew func(*Observer, context.Context) error
}

func sourceOf[W verdict.Want](
	fetch func(*Observer, context.Context, []W) error, renew func(*Observer, context.Context) error,
) source {
	supply := func(o *Observer, ctx context.Context, wants []verdict.Want, tried map[string]bool) (bool, error) {
		var own []W
		for _, want := range wants {
			if typed, ok := want.(W); ok && !tried[want.Key()] {
				tried[want.Key()] = true
				own = append(own, typed)
			}
		}
		if len(own) == 0 {
			return false, nil
		}
		return true, fetch(o, ctx, own)
	}
	return source{supply: supply, renew: renew}
}

func (o *Observer) addDetails(ctx context.Context, wants []judge.WantDetail) error {
	keys := make([]model.JobKey, len(wants))
	for i, want := range wants {
		keys[i] = want.Job
	}
	return o.readDetails(ctx, keys)
}

func (o *Observer) readDetails(ctx context.Context, keys []model.JobKey) error {
	details, err := o.View.WatchJobDetails(ctx, keys)
	for key, detail := range details {
		o.job(key).Detail = new(judge.JobDetail(detail))
		if detail.Job != nil {
			o.learn(detail.Job)
		}
	}
	return err
}

func (o *Observer) addRevisions(ctx context.Context, wants []judge.WantRevision) error {
	for _, want := range wants {
		a := want.Allocation
		job := o.job(a.JobKey())
		if want.SpecOnly && job.Specs[a.JobVersion].Group(a.TaskGroup) != nil {
			continue
		}
		if _, known := job.DeploymentOf[judge.RevisionOf(a)]; known && !want.SpecOnly {
			continue
		}
		full, err := o.client.Allocation(ctx, a.ID)
		if err != nil {
			return err
		}
		if full == nil {
			continue
		}
		o.learn(full.Job)
		job.DeploymentOf[judge.RevisionOf(full)] = full.DeploymentID
		// What one evaluation did to one group at one version is in one deployment.
		for _, sibling := range job.Allocations {
			if sibling.EvalID == full.EvalID && sibling.TaskGroup == full.TaskGroup && sibling.JobVersion == full.JobVersion {
				job.DeploymentOf[judge.RevisionOf(sibling)] = full.DeploymentID
			}
		}
	}
	return nil
}

func (o *Observer) addHistories(ctx context.Context, wants []judge.WantHistory) (err error) {
	for _, want := range wants {
		o.job(want.Job).History, err = o.client.JobVersions(ctx, want.Job)
		if err != nil && !cluster.Is(err, cluster.NotFound) {
			return err
		}
	}
	return nil
}

func (o *Observer) addSummaries(ctx context.Context, wants []judge.WantSummary) (err error) {
	for _, want := range wants {
		o.job(want.Job).Summary, err = o.client.JobSummary(ctx, want.Job)
		if err != nil {
			return err
		}
	}
	return nil
}

func (o *Observer) addVictims(ctx context.Context, wants []judge.WantVictim) error {
	if o.evidence.Victims == nil {
		o.evidence.Victims = map[string]judge.Victim{}
	}
	for _, want := range wants {
		a, err := o.client.Allocation(ctx, want.ID)
		if err != nil && !cluster.Is(err, cluster.Denied) {
			return err
		}
		o.evidence.Victims[want.ID] = judge.Victim{Allocation: a, Hidden: err != nil}
	}
	return nil
}

func (o *Observer) addHosts(ctx context.Context, wants []judge.WantHost) error {
	known := len(o.hosts)
	for _, want := range wants {
		o.hosts[model.Short(want.NodeID)] = true
	}
	if len(o.hosts) == known {
		return nil
	}
	return o.readHosts(ctx)
}

// readHosts reads the nodes that judgements have asked for. A token that is good
// for one namespace does without them.
func (o *Observer) readHosts(ctx context.Context) (err error) {
	o.evidence.Hosts, err = o.View.WatchNodes(ctx, slices.Collect(maps.Keys(o.hosts)))
	if cluster.Is(err, cluster.Denied) {
		return nil
	}
	return err
}
