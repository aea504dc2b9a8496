package hold

import (
	"context"
	"sync"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// heartbeat renews a lease in the background.
type heartbeat struct {
	cancel context.CancelFunc
	ended  sync.WaitGroup
}

// startHeartbeat calls renew at intervals until it is stopped, even after ctx has
// ended: the lease must last while its owner tidies up. A failure is passed to
// lost, and ends it.
func startHeartbeat(ctx context.Context, every time.Duration, renew func(context.Context) error, lost func(error)) *heartbeat {
	h := &heartbeat{}
	ctx, h.cancel = context.WithCancel(context.WithoutCancel(ctx))
	h.ended.Go(crash.Guard(func() {
		for cluster.Sleep(ctx, every) == nil {
			if err := renew(ctx); err != nil && ctx.Err() == nil {
				lost(err)
				return
			}
		}
	}))
	return h
}

// stop returns once no renewal is under way.
func (h *heartbeat) stop() {
	h.cancel()
	h.ended.Wait()
}

// silence times how long a lease has gone without a sign of life. Each side does
// that on its own clock, leaving out the time spent cut off from Nomad.
type silence struct {
	client *cluster.Client
	sign   string
	since  time.Time
	cutOff time.Duration
}

// dead reports whether a holder has exited, or its sign has stayed the same for lapse.
func (s *silence) dead(holder model.Holder, sign string, lapse time.Duration) bool {
	if sign != s.sign {
		s.sign = sign
		s.since = time.Now()
		s.cutOff = s.client.CutOff()
	}
	return host.Exited(holder) || time.Since(s.since)-(s.client.CutOff()-s.cutOff) >= lapse
}

// pending is the verdict of a wait for a holder. It is polled, since no query
// reports a death; that makes no request.
func pending(reason verdict.Reason) verdict.Verdict {
	return verdict.Verdict{Parts: []verdict.Part{verdict.Part{Reason: reason}.Polled()}}
}
