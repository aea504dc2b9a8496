// Package voter keeps the servers' quorum while hosts that are servers go away: it proves
// who is up, lets such hosts take turns, hands leadership over, and waits for a vote to return.
package voter

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/quorum"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	barrierPath = ledger.Root + "servers/barrier"
	// barrierEvery is the time between barriers, and barrierLife how long one proves anything.
	// Autopilot's report is made every 2 s.
	barrierEvery = 2 * time.Second
	barrierLife  = 7 * time.Second
)

// Prover counts the servers that are up, by writing and seeing who stores the write.
// Nothing from before its first count is evidence.
type Prover struct {
	Client *cluster.Client

	barriers []barrier
}

type barrier struct {
	index uint64
	sent  time.Time
}

// Count looks at the servers. No query wakes for them, so a wait on it must be polled.
func (p *Prover) Count(ctx context.Context) (quorum.Count, error) {
	var count quorum.Count
	if len(p.barriers) == 0 || time.Since(p.barriers[len(p.barriers)-1].sent) >= barrierEvery {
		sent := time.Now()
		index, err := p.Client.Write().Barrier(ctx, barrierPath)
		if err != nil {
			return count, err
		}
		p.barriers = append(p.barriers, barrier{index: index, sent: sent})
	}
	var err error
	count.Servers, err = p.Client.Servers(ctx)
	p.barriers = slices.DeleteFunc(p.barriers, func(b barrier) bool { return time.Since(b.sent) > barrierLife })
	if len(p.barriers) > 0 {
		count.Barrier = p.barriers[0].index
	}
	return count, err
}

// EachSpared proves that the servers of each of some hosts could go, were it the only one.
// It writes only barriers, so a run asks this before it stores anything.
func (o Outlook) EachSpared(ctx context.Context, s wait.Session, hosts []quorum.Departure) verdict.Verdict {
	if len(hosts) == 0 {
		return verdict.Passed()
	}
	s.Monitor = s.Monitor.Aside()
	prover := &Prover{Client: s.Client}
	return s.Until(ctx, func(ctx context.Context, _ *observe.Observer) (verdict.Verdict, error) {
		count, err := prover.Count(ctx)
		count.Recorded = o.Expected()
		for _, host := range hosts {
			if v := quorum.MayGo(count, host); v.Outcome() != verdict.Done && !count.TooFew() {
				return v, err
			}
		}
		return verdict.Passed(), err
	})
}
