package cluster

import (
	"cmp"
	"context"
	"path/filepath"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// directPatience is how long a node's own address may take to answer. A firewall
// often drops what is sent there.
const directPatience = 2 * time.Second

// AgentSettings gives the settings of a full node's agent, or nil if it cannot be
// asked. The servers do not pass that question on, so unless the client talks to
// that very agent, it is asked at the address that it advertises.
func (c *Client) AgentSettings(ctx context.Context, node *model.Node) *model.AgentSettings {
	if known, asked := c.settings.Load(node.ID); asked {
		return known.(*model.AgentSettings)
	}
	self, _ := c.agentSelf(ctx)
	if self.Stats.Client.NodeID != node.ID {
		self = c.askDirectly(ctx, node, cmp.Or(c.config.Region, self.Config.Region, api.GlobalRegion))
	}
	var settings *model.AgentSettings
	if self.Stats.Client.NodeID == node.ID {
		settings = self.settings()
	}
	if ctx.Err() == nil {
		c.settings.Store(node.ID, settings)
	}
	return settings
}

// askDirectly gives nothing on any failure. The token goes in plain text only
// where it does so anyway.
func (c *Client) askDirectly(ctx context.Context, node *model.Node, region string) agentSelf {
	if node.HTTPAddr == "" || (c.encrypted && !node.TLSEnabled) {
		return agentSelf{}
	}
	config := Config{Address: "http://" + node.HTTPAddr, Token: c.config.Token, UserAgent: c.config.UserAgent, Dial: c.config.Dial}
	if node.TLSEnabled {
		config.Address = "https://" + node.HTTPAddr
		config.TLS = c.config.TLS
		config.TLS.TLSServerName = "client." + region + ".nomad"
	}
	direct, err := New(config)
	if err != nil {
		return agentSelf{}
	}
	defer direct.Close()
	ctx, cancel := context.WithTimeout(ctx, directPatience)
	defer cancel()
	reply, _ := agentSelfQuery.once(ctx, direct, api.QueryOptions{})
	return reply.value
}

func (s agentSelf) settings() *model.AgentSettings {
	client := s.Config.Client
	// An agent that cannot parse this does not start.
	maxKillTimeout, _ := time.ParseDuration(client.MaxKillTimeout)
	return &model.AgentSettings{
		GC: model.GCLimits{
			DiskPercent: client.GCDiskUsageThreshold, InodePercent: client.GCInodeUsageThreshold, Allocations: client.GCMaxAllocs,
		},
		MaxKillTimeout: maxKillTimeout,
		StateDir:       cmp.Or(client.StateDir, filepath.Join(s.Config.DataDir, "client")),
		AllocDir:       cmp.Or(client.AllocDir, filepath.Join(s.Config.DataDir, "alloc")),
	}
}
