package freeze

import (
	"context"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
)

// timer counts a freeze down on one clock, the leader's, which stamps each write of a
// variable. Whoever must know how much is left writes the record again, and the time
// between the two stamps has passed. If the leader changed in between, that time is not
// counted: an election can lengthen a freeze, and a wrong clock cannot shorten it.
type timer struct {
	// Leader is the server that stamps this write.
	Leader string
	// Left is what was left at From, an earlier stamp of the same server. If From is
	// zero, it is what is left at this write.
	Left time.Duration
	From time.Time `json:",omitzero"`
}

// left is what was left of a timed freeze when it was last written.
func left(r record) time.Duration {
	t := r.Value.Timer
	if t.From.IsZero() {
		return t.Left
	}
	return t.Left - max(0, r.Written.Sub(t.From))
}

// check reads the record, and removes it if its time is up.
func check(ctx context.Context, client *cluster.Client) (record, *Freeze, error) {
	last, err := kind.Read(ctx, client, name)
	if err == nil && last.Value.Timer != nil && left(last) > 0 {
		last, err = stamp(ctx, client, last)
	}
	switch {
	case err != nil || !last.Exists():
		return last, nil, err
	case last.Value.Timer == nil:
		return last, describe(last, 0), nil
	case left(last) > 0:
		return last, describe(last, left(last)), nil
	}
	err = kind.Delete(ctx, client, last)
	switch {
	case cluster.Is(err, cluster.Conflict):
		return check(ctx, client)
	case ledger.Unavailable(err):
		return last, nil, nil
	default:
		return record{Name: name}, nil, err
	}
}

// stamp writes a timed freeze again, and reads it back for the leader's stamp.
// Somebody else's write in between is as good. To a token that may only read, the
// freeze stands until somebody else has found that its time is up.
func stamp(ctx context.Context, client *cluster.Client, last record) (record, error) {
	leader, err := client.LeaderAddress(ctx)
	if err != nil {
		return last, err
	}
	next := last
	next.Value.Timer = &timer{Leader: leader, Left: left(last)}
	if leader == last.Value.Timer.Leader {
		next.Value.Timer.From = last.Written
	}
	_, err = kind.Put(ctx, client, next)
	if err != nil && !cluster.Is(err, cluster.Conflict, cluster.Denied) {
		return last, err
	}
	return kind.Read(ctx, client, name)
}
