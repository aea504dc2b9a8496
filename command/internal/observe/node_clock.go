package observe

import (
	"context"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// clockLasts is how long a reading of a node's clock is carried forward on ours.
const clockLasts = time.Minute

// nodeClock tells the time on one node.
type nodeClock struct {
	// shown is what it showed at readAt, on our clock.
	shown, readAt time.Time
	booted        time.Time
}

// read gives the node's time, and when its host started. An agent that does not answer has
// come at least as far as its own last stamp, and its boot is not known.
func (c *nodeClock) read(
	ctx context.Context, client *cluster.Client, node *model.Node, allocations []*model.Allocation,
) (now, booted time.Time, err error) {
	if c.readAt.IsZero() || time.Since(c.readAt) > clockLasts {
		if err := c.ask(ctx, client, node); err != nil {
			return now, booted, err
		}
	}
	if stamp := storage.LastStamp(node, allocations); stamp.After(c.shown.Add(time.Since(c.readAt))) {
		c.shown = stamp.Add(-time.Since(c.readAt))
	}
	return c.shown.Add(time.Since(c.readAt)), c.booted, nil
}

func (c *nodeClock) ask(ctx context.Context, client *cluster.Client, node *model.Node) error {
	if !c.readAt.IsZero() {
		c.shown = c.shown.Add(time.Since(c.readAt))
	}
	c.readAt = time.Now()
	if node.Unreachable() {
		return nil
	}
	stats, err := client.HostStats(ctx, node.ID)
	if stats != nil {
		c.shown = time.Unix(0, stats.Timestamp)
		c.readAt = time.Now()
		c.booted = c.shown.Add(-time.Duration(stats.Uptime) * time.Second)
	}
	return err
}
