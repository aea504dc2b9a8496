package lease

import (
	"context"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Signs is a lease's heartbeat for holders that have no limit and no queue, and keep their
// signs of life in a record of their own.
type Signs struct {
	client *cluster.Client
	pulses map[model.Holder]*pulse
}

const (
	signEvery  = 15 * time.Second
	signsLapse = 3 * signEvery
)

// GiveSigns calls give at intervals, until stop is called.
func GiveSigns(ctx context.Context, give func(context.Context)) (stop func()) {
	return startHeartbeat(ctx, func() time.Duration { return signEvery }, give)
}

// WatchSigns starts to watch for them.
func WatchSigns(client *cluster.Client) Signs {
	return Signs{client: client, pulses: map[model.Holder]*pulse{}}
}

// Life judges a holder by its latest sign.
func (s Signs) Life(ctx context.Context, holder model.Holder, sign uint64) Life {
	if s.pulses[holder] == nil {
		s.pulses[holder] = &pulse{client: s.client}
	}
	return s.pulses[holder].take(ctx, holder, sign, signsLapse)
}
