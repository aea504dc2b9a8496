package lease

import (
	"context"
	"sync"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Life is what an observer knows of a holder's process.
type Life uint8

// The states of a process.
const (
	// Unheard is a process that has given no sign yet, and has not been silent for long.
	Unheard Life = iota
	Alive
	// Gone is one that has left, has exited, or has been silent for too long.
	Gone
)

// pulse times how long a holder has gone without a sign of life, on our own clock,
// leaving out the time that we spent cut off from Nomad.
type pulse struct {
	client *cluster.Client
	sign   uint64
	heard  bool
	since  time.Time
	cutOff time.Duration
}

// take judges a holder by its latest sign.
func (p *pulse) take(ctx context.Context, holder model.Holder, sign uint64, lapse time.Duration) Life {
	if p.since.IsZero() || sign != p.sign {
		p.heard = !p.since.IsZero()
		p.sign = sign
		p.since = time.Now()
		p.cutOff = p.client.CutOff()
	}
	silence := time.Since(p.since) - (p.client.CutOff() - p.cutOff)
	switch {
	case silence >= lapse || host.Of(ctx).Exited(holder):
		return Gone
	case p.heard:
		return Alive
	default:
		return Unheard
	}
}

// startHeartbeat calls renew at intervals until stop is called, even after ctx has
// ended: a place must last while its holder tidies up.
func startHeartbeat(ctx context.Context, every func() time.Duration, renew func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var beating sync.WaitGroup
	beating.Go(crash.Guard(func() {
		for cluster.Sleep(ctx, every()) == nil {
			renew(ctx)
		}
	}))
	return func() {
		cancel()
		beating.Wait()
	}
}
