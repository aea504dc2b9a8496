// Package due keeps what the checks of an unattended reboot must know of each other: since
// when a host has needed one, what holds it back, and which moves have failed.
package due

import (
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// A record is named by its node's ID, and only that node's host writes it.
var kind = ledger.Kind[Host]{Prefix: ledger.Root + "reboots/", Format: 1}

// Host is one that needs a reboot. Its times are on its own clock.
type Host struct {
	NodeID, NodeName string
	// BootID is the boot that needs it.
	BootID string
	Since  time.Time
	// Obstacle is why the last check did not reboot, if it has ended.
	Obstacle *Obstacle `json:",omitempty"`
	// Failed lists the moves that are not to be tried again before RetryAt.
	Failed  []Move    `json:",omitempty"`
	RetryAt time.Time `json:",omitzero"`
}

// Obstacle is a reason, without its details.
type Obstacle struct {
	Code    verdict.Code
	Message string
}

// Move is that of a job as it was when the move failed. Its digest leaves out the counts, which
// another host's surge or an autoscaler changes.
type Move struct {
	Job    model.JobKey
	Digest string
}

// Read gives the record of this boot of a node's own host, or else a new one.
func Read(ctx context.Context, client *cluster.Client, node *model.Node) (Host, error) {
	record, err := kind.Read(ctx, client, node.ID)
	boot := host.Of(ctx).BootID()
	if record.Exists() && record.Value.BootID == boot {
		return record.Value, err
	}
	return Host{NodeID: node.ID, NodeName: node.Name, BootID: boot, Since: time.Now().UTC().Truncate(time.Second)}, err
}

// Store writes a host's record, if it has changed.
func Store(ctx context.Context, client *cluster.Client, h Host) error {
	last, err := kind.Read(ctx, client, h.NodeID)
	if err != nil {
		return err
	}
	if !last.Exists() {
		sweep(ctx, client)
	}
	_, err = kind.Change(ctx, client, last, func(stored *Host) (ledger.Outcome, error) {
		if reflect.DeepEqual(*stored, h) {
			return ledger.Leave, nil
		}
		*stored = h
		return ledger.Store, nil
	})
	return err
}

// sweep removes the records of nodes that Nomad has forgotten. What it cannot remove is
// left for the next host.
func sweep(ctx context.Context, client *cluster.Client) {
	ids, _ := names(ctx, client)
	nodes, err := client.NewView().WatchNodes(ctx, ids)
	for _, id := range ids {
		if err == nil && nodes[id] == nil {
			Clear(ctx, client, id)
		}
	}
}

func names(ctx context.Context, client *cluster.Client) ([]string, error) {
	entries, err := kind.List(ctx, client, "")
	ids := make([]string, len(entries))
	for i, entry := range entries {
		ids[i] = entry.Name
	}
	return ids, err
}

// Clear ends the record of a host that needs no reboot. One that stays behind is only
// shown for too long, so a failure is no error.
func Clear(ctx context.Context, client *cluster.Client, nodeID string) {
	if record, err := kind.Read(ctx, client, nodeID); err == nil || ledger.Unreadable(err) {
		_ = kind.Delete(ctx, client, record)
	}
}

// Purge is the command by which an operator does the same.
func Purge(nodeID string) string {
	return "nomad var purge -namespace=" + model.DefaultNamespace + " " + kind.Prefix + nodeID
}

// Booted is Clear for this host, if its record is of an earlier boot.
func Booted(ctx context.Context, client *cluster.Client, nodeID string) {
	if record, err := kind.Read(ctx, client, nodeID); err == nil && record.Value.BootID != host.Of(ctx).BootID() {
		_ = kind.Delete(ctx, client, record)
	}
}

// List gives the hosts that are due, the longest first. It passes over a record whose
// error skip accepts.
func List(ctx context.Context, client *cluster.Client, skip func(error) bool) ([]Host, error) {
	ids, err := names(ctx, client)
	if err != nil {
		return nil, err
	}
	hosts := make([]Host, len(ids))
	err = cluster.Each(ctx, ids, func(ctx context.Context, i int, id string) error {
		record, err := kind.Read(ctx, client, id)
		if err != nil && !skip(err) {
			return err
		}
		hosts[i] = record.Value
		return nil
	})
	return slices.DeleteFunc(hosts, func(h Host) bool { return h.NodeID == "" }), err
}
