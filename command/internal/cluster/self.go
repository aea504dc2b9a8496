package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

type agentSelf struct {
	Config struct {
		Region  string
		DataDir string
		Client  struct {
			StateDir              string
			AllocDir              string
			MaxKillTimeout        string
			GCDiskUsageThreshold  float64
			GCInodeUsageThreshold float64
			GCMaxAllocs           int
		}
	}
	Stats struct {
		Client struct {
			NodeID string `json:"node_id"`
		}
	}
}

var agentSelfQuery = query[agentSelf]{call: call{what: "ask the agent about itself", needs: "agent:read"}, path: "/v1/agent/self"}

func (c *Client) agentSelf(ctx context.Context) (agentSelf, error) { return agentSelfQuery.get(ctx, c) }

// SelfID is the ID of the node whose agent the client talks to.
func (c *Client) SelfID(ctx context.Context) (string, error) {
	self, err := c.agentSelf(ctx)
	id := self.Stats.Client.NodeID
	if Is(err, Denied) {
		id, err = c.selfFromMetrics(ctx)
	}
	if err == nil && id == "" {
		err = verdict.Because(verdict.CodeUsage, verdict.Subject{}, fmt.Sprintf(
			"The agent at %s is only a server, and has no node of its own; point -address at this host's client", c.address))
	}
	if err == nil && c.config.CheckSelf {
		err = c.refuseAnotherMachine(ctx, id)
	}
	return id, err
}

// selfFromMetrics reads the node's ID off the client's own gauges, which need no
// token. They appear a moment after the agent starts, and are missing for a
// moment at the start of each ten-second interval.
func (c *Client) selfFromMetrics(ctx context.Context) (string, error) {
	type gauge struct {
		Name   string
		Labels struct {
			NodeID string `json:"node_id"`
		}
	}
	for deadline := time.Now().Add(forwarded); ; {
		metrics, err := query[struct{ Gauges []gauge }]{call: call{what: "read the agent's metrics"}, path: "/v1/metrics"}.get(ctx, c)
		if err != nil {
			return "", err
		}
		if i := slices.IndexFunc(metrics.Gauges, func(g gauge) bool {
			return strings.Contains(g.Name, ".client.") && g.Labels.NodeID != ""
		}); i >= 0 {
			return metrics.Gauges[i].Labels.NodeID, nil
		}
		health, err := query[struct{ Client *struct{} }]{
			call: call{what: "read the agent's health"}, path: "/v1/agent/health",
		}.get(ctx, c)
		if err != nil || health.Client == nil {
			return "", err
		}
		if time.Now().After(deadline) {
			return "", &Error{Kind: Denied,
				Message: "Cannot learn this node's ID: the token lacks agent:read and the agent publishes no node metrics; " +
					"grant agent:read, or name the node"}
		}
		if err := Sleep(ctx, pollEvery); err != nil {
			return "", err
		}
	}
}

// ServersAtLeast reports whether every server of the region runs the given release
// or a later one. During an upgrade, any of them may be the one that answers.
func (c *Client) ServersAtLeast(ctx context.Context, major, minor int) (bool, error) {
	reply, err := membersQuery.get(ctx, c)
	if err != nil {
		return false, err
	}
	found := false
	for _, m := range reply.Members {
		// A server that was replaced stays listed for three days, as failed or left.
		if m.Tags.Region != cmp.Or(c.config.Region, reply.ServerRegion) || m.Status != model.MemberAlive {
			continue
		}
		var version [2]int
		_, scanErr := fmt.Sscanf(m.Tags.Build, "%d.%d", &version[0], &version[1])
		recent := scanErr == nil && slices.Compare(version[:], []int{major, minor}) >= 0
		if !recent {
			return false, nil
		}
		found = true
	}
	return found, nil
}
