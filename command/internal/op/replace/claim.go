package replace

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/lease"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

var records = ledger.Kind[lease.Places[model.JobRecord]]{Prefix: ledger.Root + "jobs/", Format: 1}

// leaseOf is the right to restart or rebalance a job. Its one place belongs to the job for
// as long as anything is unfinished.
func leaseOf(key model.JobKey) lease.Lease[model.JobRecord] {
	subject := verdict.AboutGroup(key, "")
	return lease.Lease[model.JobRecord]{
		Kind: records, Name: nameOf(key), Renewal: 5 * time.Second,
		Waiting: verdict.Because(verdict.CodeMoveClaimed, subject, fmt.Sprintf("Waiting for job %q", key)),
		Lost: verdict.Because(verdict.CodeClaimLost, subject,
			fmt.Sprintf("Another process has taken over the work on job %q, so this one leaves it alone", key)),
	}
}

// nameOf names a job's record. An ID may hold anything, and a variable's path may not.
func nameOf(key model.JobKey) string {
	digest := sha256.Sum256([]byte(key.Namespace + "/" + key.ID))
	return hex.EncodeToString(digest[:16])
}

// Claim is a job's lease, while this process has it. It must be closed.
type Claim struct{ *lease.Held[model.JobRecord] }

// Acquire waits for a job's lease, and takes over the record of a process that has ended.
func Acquire(ctx context.Context, s wait.Session, holder model.Holder, key model.JobKey) (Claim, error) {
	place := model.Place[model.JobRecord]{Owner: nameOf(key), Kept: true, Holder: holder, Note: model.JobRecord{Job: key}}
	held, v := leaseOf(key).Acquire(ctx, s, lease.Request[model.JobRecord]{Place: place, Limit: 1})
	return Claim{held}, v.Err()
}

// Record is the job's, as last written.
func (c Claim) Record() model.JobRecord { return c.Place().Note }

// Update changes the record. The change must be safe to repeat.
func (c Claim) Update(ctx context.Context, change func(*model.JobRecord)) error {
	return c.Change(ctx, func(place *model.Place[model.JobRecord]) { change(&place.Note) })
}

// Close gives the lease back, and leaves the record unless it is empty.
func (c Claim) Close(ctx context.Context) error {
	ctx, cancel := wait.Tidy(ctx, wait.TidyLimit)
	defer cancel()
	if c.Record().Empty() {
		return c.Release(ctx)
	}
	return c.Leave(ctx)
}

// CloseRestart is Close for a record whose restart is over.
func (c Claim) CloseRestart(ctx context.Context) error {
	ctx, cancel := wait.Tidy(ctx, wait.TidyLimit)
	defer cancel()
	if len(c.Record().Moves) == 0 {
		return c.Release(ctx)
	}
	err := c.Update(ctx, func(record *model.JobRecord) { record.Restart = nil })
	return cmp.Or(err, c.Leave(ctx))
}

// Read gives a job's record without its lease. That of a process which seems to be at work
// counts as empty, since it will be. So it is only for a forecast.
func Read(ctx context.Context, client *cluster.Client, key model.JobKey) (model.JobRecord, error) {
	stored, err := leaseOf(key).Read(ctx, client)
	if cluster.Is(err, cluster.Denied) {
		err = hold.Denial()
	}
	if err != nil || len(stored.Value) == 0 || leaseOf(key).SeemsLive(ctx, client, stored.Value[0], stored.Written) {
		return model.JobRecord{}, err
	}
	return stored.Value[0].Note, nil
}

// Unfinished gives all jobs' records, but for those that cannot be read.
func Unfinished(ctx context.Context, client *cluster.Client) ([]model.JobRecord, error) {
	entries, err := records.List(ctx, client, "")
	var all []model.JobRecord
	for _, entry := range entries {
		stored, err := records.Read(ctx, client, entry.Name)
		if err != nil && !ledger.Unreadable(err) {
			return nil, err
		}
		for _, place := range stored.Value {
			all = append(all, place.Note)
		}
	}
	return all, err
}

// Sweep removes the records of jobs that are gone. What it cannot is left for the next.
func Sweep(ctx context.Context, client *cluster.Client) {
	all, _ := Unfinished(ctx, client)
	for _, record := range all {
		stored, err := leaseOf(record.Job).Read(ctx, client)
		if job, fault := client.Job(ctx, record.Job); err == nil && fault == nil && job == nil {
			_ = records.Delete(ctx, client, stored)
		}
	}
}
