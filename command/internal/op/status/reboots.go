package status

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/due"
	"github.com/nomad-ext/nomad-ext/command/internal/freeze"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Reboot is a host that has found that it needs one.
type Reboot struct {
	NodeID, NodeName string
	Since            time.Time
	// Obstacle is why its last check did not reboot it, or nil.
	Obstacle *due.Obstacle
}

// readReboots reads the freeze, and which of some nodes are due.
func (r *Report) readReboots(ctx context.Context, s wait.Session, nodes []*model.Node) (err error) {
	r.Freeze, err = freeze.Show(ctx, s.Client)
	if err != nil && !warnUnreadable(s, err) {
		return err
	}
	hosts, err := due.List(ctx, s.Client, func(err error) bool { return warnUnreadable(s, err) })
	for _, h := range hosts {
		if slices.ContainsFunc(nodes, func(n *model.Node) bool { return n.ID == h.NodeID }) {
			r.Reboots = append(r.Reboots, Reboot{NodeID: h.NodeID, NodeName: h.NodeName, Since: h.Since, Obstacle: h.Obstacle})
		}
	}
	return err
}
