package hold

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	leaseRenewal = 5 * time.Second
	leaseLapse   = 20 * time.Second
	leaseMessage = "nomad-ext: surge lease"
)

// Lease is a surge's lease as it was read.
type Lease struct {
	Stored model.SurgeLease
	// Heard is when its holder last wrote, on the leader's clock.
	Heard time.Time
	index uint64
}

// Open reports whether there is a lease that was not released.
func (l Lease) Open() bool { return l.Stored.Term > 0 && l.Stored.Stage != model.LeaseReleased }

// Live reports whether its holder was heard from lately. That is for display: a
// decision waits for a sign of life, since clocks may differ.
func (l Lease) Live(now time.Time) bool {
	return l.Open() && !host.Exited(l.Stored.Holder) && now.Sub(l.Heard) < leaseLapse
}

// leaseIn finds the latest lease in a job's scaling history. Nomad orders the
// events, so the first claim of a term wins it, and only the winner writes more.
func leaseIn(key model.JobKey, events []model.ScalingEvent) (Lease, error) {
	var latest Lease
	for _, event := range events {
		lease, err := model.ParseSurgeLease(event.Meta)
		if err != nil {
			return latest, verdict.Because(verdict.CodeRecordUnreadable, verdict.AboutGroup(key, ""), fmt.Sprintf("Job %q is left alone: %s", key, err))
		}
		if lease == nil {
			continue
		}
		newTerm := lease.Term > latest.Stored.Term
		byWinner := lease.Term == latest.Stored.Term && lease.Stage != model.LeaseClaimed && latest.Stored.Stage != model.LeaseReleased
		if newTerm || byWinner {
			latest = Lease{Stored: *lease, Heard: event.Time, index: event.CreateIndex}
		}
	}
	return latest, nil
}

// ReadLease reads the latest lease on a job. A count that the first release raised
// has none, and is given as the lease of a dead holder.
func ReadLease(ctx context.Context, client *cluster.Client, key model.JobKey) (Lease, error) {
	events, err := client.ScalingEvents(ctx, key)
	if err != nil {
		return Lease{}, err
	}
	return leaseOrRecords(ctx, client, key, events)
}

func leaseOrRecords(ctx context.Context, client *cluster.Client, key model.JobKey, events []model.ScalingEvent) (Lease, error) {
	lease, err := leaseIn(key, events)
	if err != nil || lease.Open() {
		return lease, err
	}
	records := map[string]model.SurgeRecord{}
	for _, event := range events {
		if event.Count == nil || event.CreateIndex < lease.index {
			continue
		}
		record, err := model.ParseSurgeRecord(event.Meta)
		if err != nil {
			return lease, verdict.Because(verdict.CodeRecordUnreadable, verdict.AboutGroup(key, ""), fmt.Sprintf("Cannot tell whether job %q has a raised count: %s", key, err))
		}
		delete(records, event.Group)
		if record != nil {
			records[event.Group] = *record
		}
	}
	if len(records) == 0 {
		return lease, nil
	}
	job, err := client.Job(ctx, key)
	if surge := budget.SurgeOfRecords(job, records); surge != nil {
		return Lease{Stored: model.SurgeLease{Term: lease.Stored.Term + 1, Stage: model.LeaseHeld, Surge: *surge}}, err
	}
	return lease, err
}

// Patience says what to do about a lease whose holder shows a sign of life.
type Patience uint8

// The kinds of patience.
const (
	WaitForLive Patience = iota
	FailIfLive
)

// AwaitLease waits while a live process has a job's lease for a node that matters,
// and gives the lease after that.
func AwaitLease(ctx context.Context, s wait.Session, key model.JobKey, matters func(nodeID string) bool, patience Patience) (lease Lease, waited bool, err error) {
	quiet := silence{client: s.Client}
	var first uint64
	v := s.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		events, err := o.View.WatchScalingEvents(ctx, key)
		if err != nil {
			return verdict.Verdict{}, err
		}
		lease, err = leaseOrRecords(ctx, s.Client, key, events)
		stored := lease.Stored
		if err != nil || !lease.Open() || !matters(stored.Surge.NodeID) || lease.index == 0 || quiet.dead(stored.Holder, fmt.Sprint(lease.index), leaseLapse) {
			return verdict.Passed(), err
		}
		waited = true
		first = cmp.Or(first, lease.index)
		busy := fmt.Sprintf("%s is surging job %q for node %q", stored.Holder, key, stored.Surge.NodeName)
		if patience == FailIfLive && lease.index != first {
			return verdict.Verdict{}, verdict.Because(verdict.CodeSurgeBusy, verdict.AboutGroup(key, ""), busy+"; wait for that process, or stop it")
		}
		return pending(verdict.Because(verdict.CodeSurgeBusy, verdict.AboutGroup(key, ""), "Waiting, because "+busy)), nil
	})
	return lease, waited, v.Err()
}

// OwnLease is a lease that this process has.
type OwnLease struct {
	client *cluster.Client
	key    model.JobKey
	// group is the one whose history takes the events.
	group    string
	renewals *heartbeat

	mu     sync.Mutex
	stored model.SurgeLease
}

// ErrLeaseLost says that another process has taken a lease over, or that its job is gone.
var ErrLeaseLost = errors.New("the lease was lost")

// ClaimLease tries to follow a lease that is released or dead, and gives nil if
// another process was quicker. What a dead holder left is carried over; otherwise
// the lease starts with the given surge.
func ClaimLease(ctx context.Context, client *cluster.Client, job *model.Job, last Lease, holder model.Holder, surge model.Surge) (*OwnLease, error) {
	if last.Open() {
		surge = last.Stored.Surge
	}
	l := &OwnLease{client: client, key: job.Key(), group: job.TaskGroups[0].Name, stored: model.SurgeLease{
		Term: last.Stored.Term + 1, Session: rand.Text()[:12], Stage: model.LeaseClaimed, Holder: holder, Surge: surge,
	}}
	if err := l.write(ctx); errors.Is(err, ErrLeaseLost) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	l.stored.Stage = model.LeaseHeld
	// Every change begins with Record, which finds out if the lease is lost.
	l.renewals = startHeartbeat(ctx, leaseRenewal, func(ctx context.Context) error { return l.Record(ctx, nil) }, func(error) {})
	return l, nil
}

// write adds the lease to the history, and reads back whether it counts.
func (l *OwnLease) write(ctx context.Context) error {
	err := l.client.Write().NoteScaling(ctx, l.key, l.group, leaseMessage, l.stored.Meta())
	if cluster.Is(err, cluster.NotFound) || cluster.Says(err, "does not exist in job") {
		return ErrLeaseLost
	}
	if err != nil {
		return err
	}
	now, err := ReadLease(ctx, l.client, l.key)
	if err == nil && now.Stored.Session != l.stored.Session {
		return ErrLeaseLost
	}
	return err
}

// Surge gives what the lease says has been done.
func (l *OwnLease) Surge() model.Surge {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stored.Surge
}

// Record stores what is about to be done, and proves that the lease is still ours.
// The change may be nil.
func (l *OwnLease) Record(ctx context.Context, change func(*model.Surge)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if change != nil {
		l.stored.Surge.Counts = maps.Clone(l.stored.Surge.Counts)
		change(&l.stored.Surge)
	}
	return l.write(ctx)
}

// Release says that nothing is left to undo.
func (l *OwnLease) Release(ctx context.Context) error {
	l.Drop()
	l.stored.Stage = model.LeaseReleased
	if err := l.write(ctx); !errors.Is(err, ErrLeaseLost) {
		return err
	}
	return nil
}

// Drop stops renewing the lease, so that the next run takes it over.
func (l *OwnLease) Drop() { l.renewals.stop() }
