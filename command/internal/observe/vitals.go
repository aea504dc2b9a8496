package observe

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// No blocking query reports a check, and each of Nomad's takes a request for each
// allocation. So checks are read when first asked for and again to confirm an
// ending, and in between at a pace that does not grow with the job.
const (
	// rereadAfter is the shortest interval that a check can have.
	rereadAfter = time.Second
	// restAfter is how long a check must have passed before it is read only that often.
	restAfter = 10 * time.Second
	// rereadsPerSecond bounds the readings in between.
	rereadsPerSecond = 10
)

// checkReader reports on the checks of each allocation, in order. Trouble with the
// provider goes into the reports.
type checkReader func(*Observer, context.Context, []judge.WantVitals) ([]judge.CheckReport, error)

// checkReaders has a line for each provider that can be asked.
var checkReaders = map[model.Provider]checkReader{
	model.ProviderNomad:   (*Observer).readNomadChecks,
	model.ProviderConsul:  (*Observer).readConsulChecks,
	model.ProviderCatalog: (*Observer).readConsulListings,
}

// vitalsLog remembers how allocations have been doing, which Nomad does not.
type vitalsLog struct {
	records map[string]*vitalsRecord
	// agents holds each node's, by its ID.
	agents map[string]*agentRecord
	// listed holds the allocations and groups that Consul has shown.
	listed map[verdict.Subject]bool
	// rereadAt is when checks were last read within the pace.
	rereadAt time.Time
}

// vitalsRecord covers one run of an allocation's tasks at one job version.
type vitalsRecord struct {
	version uint64
	// started is when the last of the tasks started, on their node's clock, and seen
	// when we first saw that, on ours.
	started, seen time.Time
	// witnessed is set if we saw an earlier run too.
	witnessed bool

	report judge.CheckReport
	// readAt is zero until the checks are read. epoch is the view's at that time.
	readAt time.Time
	epoch  int
	// since is when the checks were first seen as they are now.
	since time.Time
}

// record finds an allocation's record, or starts one after a restart or an update.
func (l *vitalsLog) record(a *model.Allocation) *vitalsRecord {
	var started time.Time
	for _, task := range a.TaskStates {
		if task.StartedAt.After(started) {
			started = task.StartedAt
		}
	}
	r := l.records[a.ID]
	if r == nil || r.version != a.JobVersion || !r.started.Equal(started) {
		r = &vitalsRecord{version: a.JobVersion, started: started, seen: time.Now(), witnessed: r != nil}
		l.records[a.ID] = r
	}
	return r
}

func (r *vitalsRecord) store(report judge.CheckReport, epoch int) {
	r.readAt = time.Now()
	r.epoch = epoch
	if !r.since.IsZero() && r.report.Red() && !report.Read() {
		// A check that was seen to fail does not pass by going silent.
		return
	}
	if r.since.IsZero() || report.Passing() != r.report.Passing() || report.Read() != r.report.Read() {
		r.since = r.readAt
	}
	r.report = report
}

// dueAt is when the checks are next worth reading.
func (r *vitalsRecord) dueAt() time.Time {
	if r.report.Passing() && r.readAt.Sub(r.since) >= restAfter {
		return r.readAt.Add(restAfter)
	}
	if r.witnessed && !r.report.Passing() {
		// After a restart, min_healthy_time counts from when we see the checks pass.
		return r.readAt.Add(rereadAfter / 4)
	}
	return r.readAt.Add(rereadAfter)
}

// forgetVitals keeps a round from judging by vitals that it has not asked for.
func (o *Observer) forgetVitals(context.Context) error {
	o.evidence.Vitals = map[string]judge.Vitals{}
	return nil
}

func (o *Observer) addVitals(ctx context.Context, wants []judge.WantVitals) error {
	if err := o.readAgents(ctx, wants); err != nil {
		return err
	}
	var unread, due []judge.WantVitals
	for _, want := range wants {
		r := o.vitals.record(want.Allocation)
		switch {
		case want.Provider == "" || o.vitals.agents[want.Allocation.NodeID].quiet():
		case r.readAt.IsZero() || r.epoch != o.View.Epoch():
			unread = append(unread, want)
		case !r.report.NotAsked && time.Now().After(r.dueAt()):
			due = append(due, want)
		}
	}
	if err := o.readChecks(ctx, unread); err != nil {
		return err
	}
	if err := o.rereadChecks(ctx, due); err != nil {
		return err
	}
	for _, want := range wants {
		r := o.vitals.record(want.Allocation)
		vitals := judge.Vitals{Agent: o.agentReport(want.Allocation.NodeID), Up: o.timeUp(want.Allocation, r), Report: r.report}
		if !r.since.IsZero() {
			vitals.Steady = time.Since(r.since)
		}
		o.evidence.Vitals[want.Allocation.ID] = vitals
	}
	return nil
}

// timeUp is how long the tasks are known to have run: by our clock since we first saw
// them, or by their node's since they started.
func (o *Observer) timeUp(a *model.Allocation, r *vitalsRecord) time.Duration {
	up := time.Since(r.seen)
	if r.started.IsZero() {
		return up
	}
	up = max(up, o.vitals.agents[a.NodeID].clock().Sub(r.started))
	for _, check := range r.report.Checks {
		up = max(up, time.Unix(check.Began, 0).Sub(r.started))
	}
	return up
}

// rereadChecks reads as many of the due checks as the pace allows, those that hold
// the wait up first. Each that has come to pass earns two more readings, so that a
// large job which recovers is not noticed ten allocations at a time.
func (o *Observer) rereadChecks(ctx context.Context, due []judge.WantVitals) error {
	allowed := int(rereadsPerSecond * min(time.Since(o.vitals.rereadAt).Seconds(), 1))
	if allowed == 0 || len(due) == 0 {
		return nil
	}
	recordOf := func(want judge.WantVitals) *vitalsRecord { return o.vitals.records[want.Allocation.ID] }
	slices.SortFunc(due, func(a, b judge.WantVitals) int {
		return cmp.Or(recordOf(a).dueAt().Compare(recordOf(b).dueAt()), cmp.Compare(a.Allocation.ID, b.Allocation.ID))
	})
	var open, passing []judge.WantVitals
	for _, want := range due {
		if recordOf(want).report.Passing() {
			passing = append(passing, want)
		} else {
			open = append(open, want)
		}
	}
	due = slices.Concat(open, passing)
	o.vitals.rereadAt = time.Now()
	for allowed > 0 && len(due) > 0 {
		batch := due[:min(allowed, len(due))]
		due = due[len(batch):]
		start := time.Now()
		if err := o.readChecks(ctx, batch); err != nil {
			return err
		}
		allowed = 0
		for _, want := range batch {
			if r := recordOf(want); r.report.Passing() && !r.since.Before(start) {
				allowed += 2
			}
		}
	}
	return nil
}

// readChecks asks each provider about its share of the allocations.
func (o *Observer) readChecks(ctx context.Context, wants []judge.WantVitals) error {
	shares := map[model.Provider][]judge.WantVitals{}
	for _, want := range wants {
		shares[want.Provider] = append(shares[want.Provider], want)
	}
	for provider, share := range shares {
		reports := slices.Repeat([]judge.CheckReport{{NotAsked: true}}, len(share))
		if read := checkReaders[provider]; read != nil {
			var err error
			reports, err = read(o, ctx, share)
			if err != nil {
				return err
			}
		}
		for i, want := range share {
			r := o.vitals.record(want.Allocation)
			r.store(reports[i].SinceStart(want.Allocation, want.Group, o.timeUp(want.Allocation, r)), o.View.Epoch())
		}
	}
	return nil
}
