package voter

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/quorum"
	"github.com/nomad-ext/nomad-ext/command/internal/lease"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

type (
	place = model.Place[model.ServerAbsence]
	seen  = lease.Seen[model.ServerAbsence]
)

// places has one for each host that may take a server away, or is waiting to. A barrier
// shows who has gone; a place shows who is about to. How many may go is the count's
// decision, so the lease has no limit, and its order is the queue.
var places = lease.Lease[model.ServerAbsence]{
	Kind:    ledger.Kind[[]place]{Prefix: ledger.Root + "servers/", Format: 1},
	Name:    "places",
	Renewal: 3 * time.Second,
	Judge:   standing,
	Lost: verdict.Because(verdict.CodeTurnLost, verdict.Subject{},
		"This host has lost its place among the servers that may go, so it stops"),
}

// standing keeps a node's place for as long as the node is out of service: until then, its
// host may be switched off at any moment.
func standing(ctx context.Context, o *observe.Observer, p place, life lease.Life) (lease.Standing, error) {
	servers := quorum.Named(p.Note.Servers)
	switch {
	case life != lease.Gone:
		return lease.Standing{Why: fmt.Sprintf("%s is in the hands of %s", servers, p.Holder)}, nil
	case p.Note.NodeID == "":
		return lease.Standing{Why: fmt.Sprintf("%s may be restarting for %s; resume that run, or abort it", servers, p.Holder)}, nil
	}
	node, err := o.View.WatchNode(ctx, p.Note.NodeID)
	if err != nil || node == nil || node.Eligible() {
		return lease.Standing{State: lease.Over}, err
	}
	name := judge.ShellWord(node.Name)
	return lease.Standing{Why: fmt.Sprintf(`%s may stop at any time, since node %q is drained. "nomad-ext node-restore %s" `+
		`ends that; with -release-turn the node stays drained`, servers, node.Name, name)}, nil
}

// withAbsent gives a count that seems too small for a quorum the size that the hosts with a
// place have noted. Any other stands, so that servers can be replaced for good.
func withAbsent(count quorum.Count, all []seen) quorum.Count {
	if count.TooFew() {
		for _, p := range all {
			count.Recorded = max(count.Recorded, p.Note.Expected)
		}
	}
	return count
}

// others gives the hosts that count against one: those that may go, and those that asked
// before it. session is its own place's, or empty if it has none yet.
func others(all []seen, owner, session string) (counted []quorum.Other) {
	// A host that may go already is not held up by those that are waiting for it.
	ahead := !slices.ContainsFunc(all, func(p seen) bool { return p.Owner == owner && p.Note.Granted })
	for _, p := range all {
		if session != "" && p.Session == session {
			ahead = false
		}
		if p.Owner != owner && (ahead || p.Note.Granted) {
			counted = append(counted, quorum.Other{ServerAbsence: p.Note, Why: p.Why})
		}
	}
	return counted
}

// Release gives up the places that are kept for a node, or for a server that is not rolled as
// one, and reports whether there were any. A token that cannot read them has none.
func Release(ctx context.Context, client *cluster.Client, owner string) (released bool, err error) {
	owned := func(p place) bool { return p.Owner == owner && p.Kept }
	err = places.Amend(ctx, client, func(stored []place) []place {
		released = released || slices.ContainsFunc(stored, owned)
		return slices.DeleteFunc(stored, owned)
	})
	if ledger.Unavailable(err) || ledger.Unreadable(err) {
		// A node's place ends by itself once the node takes work.
		return false, nil
	}
	return released, err
}

// Free is Release for a caller that need not know whether there were any.
func Free(ctx context.Context, client *cluster.Client, owner string) error {
	_, err := Release(ctx, client, owner)
	return err
}

// Transfer gives the places that are kept for a node to the one that its host has become.
func Transfer(ctx context.Context, client *cluster.Client, from, to string) error {
	err := places.Amend(ctx, client, func(stored []place) []place {
		for i, p := range stored {
			if p.Owner == from && p.Kept {
				stored[i].Owner = to
				stored[i].Note.NodeID = to
			}
		}
		return stored
	})
	if ledger.Unreadable(err) {
		return nil
	}
	return err
}

// keptFor names the servers whose places are kept for a node.
func keptFor(ctx context.Context, client *cluster.Client, nodeID string) (names []string, err error) {
	record, err := places.Read(ctx, client)
	for _, p := range record.Value {
		if p.Owner == nodeID && p.Kept {
			names = append(names, p.Note.Servers...)
		}
	}
	return names, err
}
