package freeze

import (
	"context"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Await returns once no freeze stands. Until then it says why it waits.
func Await(ctx context.Context, s wait.Session) verdict.Verdict {
	standing, err := Check(ctx, s.Client)
	switch {
	case err != nil:
		return wait.Failed(ctx, err)
	case standing == nil:
		return verdict.Passed()
	}
	g := &gate{client: s.Client, standing: standing}
	return s.Until(ctx, g.step)
}

// gate follows a freeze. Other waiters write the record as they count it down, so a
// change is no reason to write again: only the end of the time that was left is.
type gate struct {
	client   *cluster.Client
	standing *Freeze
}

func (g *gate) step(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
	last, err := kind.Watch(ctx, g.client, o.View, name)
	if err != nil {
		return verdict.Verdict{}, err
	}
	if g.outdated(last) {
		g.standing, err = Check(ctx, g.client)
	}
	if err != nil || g.standing == nil {
		return verdict.Passed(), err
	}
	part := verdict.Part{Reason: g.standing.Reason(), Notable: true, Poll: !g.standing.Until.IsZero()}
	return verdict.Verdict{Parts: []verdict.Part{part}}, nil
}

func (g *gate) outdated(last record) bool {
	if g.standing == nil {
		return last.Exists()
	}
	timeIsUp := !g.standing.Until.IsZero() && !time.Now().Before(g.standing.Until)
	return timeIsUp || !last.Value.Since.Equal(g.standing.Since)
}

// Warn tells somebody who acts by hand that a freeze stands. It never stops them.
func Warn(ctx context.Context, s wait.Session) {
	if standing, _ := Show(ctx, s.Client); standing != nil {
		s.Monitor.Warn(verdict.Because(verdict.CodeFrozen, verdict.Subject{},
			"The cluster is "+standing.String(), "A freeze holds only reboots and runs, so this goes on"))
	}
}
