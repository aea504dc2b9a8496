// Package freeze lets an operator hold back all unattended work: while a freeze
// stands, no host starts a reboot and no run starts another target.
package freeze

import (
	"context"
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// The record lies among those of rolls, so that every token that may roll can obey it.
var kind = ledger.Kind[stored]{Prefix: ledger.Root + "roll/", Format: 1}

const name = "freeze"

type stored struct {
	By      model.Holder
	Message string `json:",omitempty"`
	// Since is for people to read.
	Since time.Time
	// Timer is nil for a freeze that lasts until it is ended.
	Timer *timer `json:",omitempty"`
}

type record = ledger.Record[stored]

// Freeze is one that stands.
type Freeze struct {
	User, Host string
	Message    string
	Since      time.Time
	// Until is about when it ends by itself, on this machine's clock. It is zero if it does not.
	Until time.Time `json:",omitzero"`
}

func describe(r record, left time.Duration) *Freeze {
	f := &Freeze{User: r.Value.By.User, Host: r.Value.By.Host, Message: r.Value.Message, Since: r.Value.Since}
	if r.Value.Timer != nil {
		f.Until = time.Now().Add(left)
	}
	return f
}

// String says who, when and why, within a sentence.
func (f Freeze) String() string {
	const layout = "Jan 2 15:04 MST"
	text := fmt.Sprintf("frozen by %s@%s since %s", f.User, f.Host, f.Since.Local().Format(layout))
	if !f.Until.IsZero() {
		text += ", until " + f.Until.Local().Format(layout)
	}
	if f.Message != "" {
		text += fmt.Sprintf(": %q", f.Message)
	}
	return text
}

// Reason is why something does not start.
func (f Freeze) Reason() verdict.Reason {
	return verdict.Because(verdict.CodeFrozen, verdict.Subject{},
		"The cluster is "+f.String(), `"nomad-ext freeze -end" lifts the freeze`)
}

// Start freezes the cluster, for a length of time or, with 0, until End. It replaces a
// freeze that stands, unless that would last longer.
func Start(ctx context.Context, client *cluster.Client, by model.Holder, message string, length time.Duration) (*Freeze, error) {
	for {
		last, standing, err := check(ctx, client)
		if err != nil {
			return nil, err
		}
		if standing != nil && length > 0 && (last.Value.Timer == nil || left(last) > length) {
			return standing, verdict.Because(verdict.CodeFrozen, verdict.Subject{},
				"The cluster is already "+standing.String(), `-for would cut that short; run "nomad-ext freeze -end" first`)
		}
		last.Value = stored{By: by, Message: message, Since: client.Now()}
		if length > 0 {
			last.Value.Timer = &timer{Left: length}
			last.Value.Timer.Leader, err = client.LeaderAddress(ctx)
		}
		if err == nil {
			_, err = kind.Put(ctx, client, last)
		}
		if err == nil {
			return describe(last, length), nil
		}
		if !cluster.Is(err, cluster.Conflict) {
			return nil, err
		}
	}
}

// End lifts the freeze, also one that cannot be read, and reports whether there was one.
func End(ctx context.Context, client *cluster.Client) (bool, error) {
	for {
		last, err := kind.Read(ctx, client, name)
		if err != nil && !ledger.Unreadable(err) {
			return false, err
		}
		err = kind.Delete(ctx, client, last)
		if !cluster.Is(err, cluster.Conflict) {
			return err == nil && last.Exists(), err
		}
	}
}

// Check gives the freeze that stands, or nil. It may write, to learn whether its time
// is up. A Nomad without variables has no freeze.
func Check(ctx context.Context, client *cluster.Client) (*Freeze, error) {
	_, standing, err := check(ctx, client)
	if cluster.Is(err, cluster.Unsupported) {
		return nil, nil
	}
	return standing, err
}

// Show is Check without a write. It guesses whether the time is up by comparing two
// clocks, so it is only for display.
func Show(ctx context.Context, client *cluster.Client) (*Freeze, error) {
	last, err := kind.Read(ctx, client, name)
	if err != nil || !last.Exists() {
		return nil, err
	}
	if last.Value.Timer == nil {
		return describe(last, 0), nil
	}
	leader, err := client.LeaderAddress(ctx)
	rest := left(last)
	if leader == last.Value.Timer.Leader {
		rest -= client.Now().Sub(last.Written)
	}
	if err != nil || rest <= 0 {
		return nil, err
	}
	return describe(last, rest), nil
}
