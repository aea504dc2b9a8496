package surge

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/lease"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger/legacy"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

var raises = ledger.Kind[lease.Places[model.Raise]]{Prefix: ledger.Root + "surges/", Format: 1}

// leaseOf is the right to change a job's counts. Its one place belongs to a node for as
// long as a count is raised for it.
func leaseOf(key model.JobKey) lease.Lease[model.Raise] {
	// A job's ID may hold anything, and a variable's path may not.
	digest := sha256.Sum256([]byte(key.Namespace + "/" + key.ID))
	subject := verdict.AboutGroup(key, "")
	return lease.Lease[model.Raise]{
		Kind: raises, Name: hex.EncodeToString(digest[:16]), Renewal: 5 * time.Second,
		Waiting: verdict.Because(verdict.CodeSurgeBusy, subject, fmt.Sprintf("Waiting to surge job %q", key)),
		Lost: verdict.Because(verdict.CodeSurgeChanged, subject,
			fmt.Sprintf("The surge of job %q was taken over by another process, so this one leaves it alone", key)),
	}
}

// Stored is a surge's place, as it was read.
type Stored struct {
	model.Place[model.Raise]
	// Live is whether its process seems to have been heard from lately. It is for display.
	Live bool
}

// Read gives the surges in the ledger, and passes to skip those that cannot be read.
func Read(ctx context.Context, client *cluster.Client, skip func(error)) ([]Stored, error) {
	entries, err := raises.List(ctx, client, "")
	if ledger.Unavailable(err) {
		return nil, nil
	}
	var all []Stored
	for _, entry := range entries {
		record, err := raises.Read(ctx, client, entry.Name)
		if ledger.Unreadable(err) {
			skip(err)
		} else if err != nil {
			return nil, err
		}
		for _, place := range record.Value {
			all = append(all, Stored{place, leaseOf(place.Note.Job).SeemsLive(ctx, client, place, record.Written)})
		}
	}
	return all, err
}

// Patience says what to do about a surge whose process shows a sign of life.
type Patience uint8

// The kinds of patience.
const (
	WaitForLive Patience = iota
	FailIfLive
)

// Lease takes the leases of the jobs that are to surge for a node's allocations, and of
// those that an earlier process left raised for the node. earlier lists the jobs that an
// earlier release may have raised. disturbed says that somebody else had a lease, so that
// the cluster may have changed meanwhile.
func (s *Surge) Lease(
	ctx context.Context, allocations []*model.Allocation, earlier []model.JobKey, patience Patience,
) (disturbed bool, err error) {
	keys := s.wanted(allocations)
	for _, key := range model.DistinctJobs(keys, earlier) {
		if err := s.inherit(ctx, key); err != nil {
			return false, err
		}
	}
	stored, err := Read(ctx, s.session.Client, func(err error) { s.session.Monitor.Warn(wait.Cause(ctx, err)) })
	if err != nil {
		return false, err
	}
	for _, place := range stored {
		disturbed = disturbed || place.Owner == s.node.ID || slices.Contains(keys, place.Note.Job)
		if place.Owner == s.node.ID {
			keys = append(keys, place.Note.Job)
		}
	}
	// Every process takes them in the same order.
	for _, key := range model.DistinctJobs(keys) {
		waited, err := s.acquire(ctx, key, patience)
		if err != nil {
			return false, err
		}
		disturbed = disturbed || waited
	}
	return disturbed, nil
}

// wanted lists the jobs of a node's allocations that are to surge.
func (s *Surge) wanted(allocations []*model.Allocation) []model.JobKey {
	var keys []model.JobKey
	for _, a := range allocations {
		terms := s.plan.Drain.Consent.Of(a)
		if judge.Staying(a) && (terms.MustSurge || (terms.Surge && a.JobType == model.Service)) {
			keys = append(keys, a.JobKey())
		}
	}
	return model.DistinctJobs(keys)
}

// acquire takes a job's lease. What a dead process left there is put back, unless it is
// this node's surge and can simply go on.
func (s *Surge) acquire(ctx context.Context, key model.JobKey, patience Patience) (waited bool, err error) {
	jobLease := leaseOf(key)
	jobLease.Judge = func(
		ctx context.Context, o *observe.Observer, place model.Place[model.Raise], life lease.Life,
	) (lease.Standing, error) {
		waited = true
		return s.judgePlace(ctx, o, place, life, patience)
	}
	place := model.Place[model.Raise]{Owner: s.node.ID, Name: s.node.Name, Holder: s.holder, Note: model.Raise{Job: key}}
	held, v := jobLease.Acquire(ctx, s.session, lease.Request[model.Raise]{Place: place, Limit: 1})
	if held == nil {
		return waited, v.Err()
	}
	l := &leased{key: key, place: held}
	s.jobs = append(s.jobs, l)
	if !held.Adopted {
		return waited, nil
	}

	s.session.Monitor.Tell(monitor.StillRaised(key))
	if held.Place().Owner == s.node.ID {
		_, err := s.review(ctx, l)
		return true, err
	}
	if v := s.putBack(ctx, l, patiently); v.Outcome() != verdict.Done {
		return true, v.Err()
	}
	if v := s.awaitScalable(ctx, key); v.Outcome() != verdict.Done {
		return true, v.Err()
	}
	return true, held.Change(ctx, func(own *model.Place[model.Raise]) {
		own.Owner = place.Owner
		own.Name = place.Name
		own.Note = place.Note
	})
}

// judgePlace says whether another process's surge may be taken over. That of another node
// may once its counts can go back: Nomad goes on with a drain whose process has died.
func (s *Surge) judgePlace(
	ctx context.Context, o *observe.Observer, place model.Place[model.Raise], life lease.Life, patience Patience,
) (lease.Standing, error) {
	busy := fmt.Sprintf("%s is surging job %q for node %q", place.Holder, place.Note.Job, place.Name)
	switch {
	case life == lease.Alive && patience == FailIfLive:
		return lease.Standing{}, verdict.Because(verdict.CodeSurgeBusy, verdict.AboutGroup(place.Note.Job, ""),
			busy+"; wait for that process, or stop it")
	case life != lease.Gone || place.Owner == s.node.ID:
		return lease.Standing{Why: busy}, nil
	}
	v, err := observe.Lowering(place.Note, s.plan.Drain.Goal)(ctx, o)
	if err != nil || v.Outcome() == verdict.Done {
		return lease.Standing{State: lease.Orphaned}, err
	}
	return lease.Standing{
		Why: fmt.Sprintf(`it is still raised for node %[1]q, and must stay so (see "nomad-ext status %[1]s")`, place.Name),
	}, nil
}

// Earlier gives the surge that an earlier release left in force on a job, or nil.
func Earlier(ctx context.Context, client *cluster.Client, key model.JobKey) (*legacy.Surge, error) {
	events, err := client.ScalingEvents(ctx, key)
	if err != nil || len(events) == 0 {
		return nil, err
	}
	job, err := client.Job(ctx, key)
	if err != nil {
		return nil, err
	}
	return legacy.ReadSurge(job, events), nil
}

// WarnLeft tells of those that were for a node, to a process that cannot use the ledger
// and so cannot put their counts back.
func (s *Surge) WarnLeft(ctx context.Context, state hold.State) error {
	for _, key := range state.Earlier.Surged {
		earlier, err := Earlier(ctx, s.session.Client, key)
		if err != nil {
			return err
		}
		if earlier == nil || earlier.Place.Owner != state.Node.ID {
			continue
		}
		cause := wait.Cause(ctx, state.Refusal())
		s.session.Monitor.Warn(verdict.Because(verdict.CodeSurgeLeft, verdict.AboutGroup(key, ""),
			fmt.Sprintf("Job %q keeps its raised count", key), slices.Concat([]string{cause.Message}, cause.Details, []string{
				fmt.Sprintf(`Once that is mended, "nomad-ext node-restore %s" puts the count back.`, state.Node.Name),
			})...))
	}
	return nil
}

// inherit moves such a surge into the ledger.
func (s *Surge) inherit(ctx context.Context, key model.JobKey) error {
	client := s.session.Client
	earlier, err := Earlier(ctx, client, key)
	if err != nil || earlier == nil {
		return err
	}
	versions, err := client.WholeJobVersions(ctx, key)
	if err != nil {
		return err
	}
	for _, version := range versions {
		if version.Outline.Version == earlier.BaseVersion {
			earlier.Place.Note.Digest = version.Digest()
			earlier.Place.Note.Stable = version.Outline.Stable
		}
	}
	return leaseOf(key).Amend(ctx, client, func(places lease.Places[model.Raise]) lease.Places[model.Raise] {
		if len(places) > 0 {
			return places
		}
		return append(places, earlier.Place)
	})
}

// busyJobs lists the jobs that are in a surge. Whether one is fit for ours can be told
// only once that is over.
func (s *Surge) busyJobs(ctx context.Context, keys []model.JobKey) ([]model.JobKey, error) {
	var busy []model.JobKey
	for _, key := range keys {
		record, err := leaseOf(key).Read(ctx, s.session.Client)
		if err != nil && !ledger.Unavailable(err) {
			return nil, err
		}
		earlier, err := Earlier(ctx, s.session.Client, key)
		if err != nil {
			return nil, err
		}
		if s.find(key) == nil && (len(record.Value) > 0 || earlier != nil) {
			busy = append(busy, key)
		}
	}
	return busy, nil
}

// Suspects lists the jobs that an earlier release may have raised for a node. Where it left
// no record, as the first did until it drained, that is any of the node's services.
func Suspects(state hold.State, allocations []*model.Allocation) []model.JobKey {
	keys := slices.Clone(state.Earlier.Surged)
	for _, a := range allocations {
		if !state.Node.Eligible() && state.Standing.Absence == nil && a.JobType == model.Service && a.Live() {
			keys = append(keys, a.JobKey())
		}
	}
	return model.DistinctJobs(keys)
}

// Cordoned reports whether the first release took a node out of service for a surge, which
// nothing but the surge's own record shows.
func Cordoned(ctx context.Context, client *cluster.Client, state hold.State, allocations []*model.Allocation) (bool, error) {
	if state.Node.Eligible() || state.Standing.Absence != nil || state.Drained() {
		return false, nil
	}
	for _, key := range Suspects(state, allocations) {
		earlier, err := Earlier(ctx, client, key)
		if err != nil || (earlier != nil && earlier.Cordoned && earlier.Place.Owner == state.Node.ID) {
			return err == nil, err
		}
	}
	return false, nil
}
