package cluster

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// bootTolerance covers an uptime that is in whole seconds, and read a moment after its timestamp.
const bootTolerance = 3 * time.Second

// refuseAnotherMachine keeps a NOMAD_ADDR from a shell's profile from making -self
// mean another host, while this one is switched off.
func (c *Client) refuseAnotherMachine(ctx context.Context, id string) error {
	address, err := url.Parse(c.address)
	if err != nil || address.Scheme == "unix" || host.IsLocal(ctx, address.Hostname()) {
		return err
	}
	node, err := c.ResolveNode(ctx, id)
	if err != nil {
		return err
	}
	stats, err := c.HostStats(ctx, id)
	if err != nil {
		return err
	}
	here := host.Here(ctx, address.Hostname())
	namesakes, err := nodesQuery("filter", "Name matches `(?i)^"+literal(shortName(here.Hostname))+"($|[.])`").get(ctx, c)
	if err != nil || runsHere(here, node, stats, namesakes) {
		return err
	}
	return verdict.Because(verdict.CodeNotSelf, verdict.Subject{NodeID: id},
		fmt.Sprintf("NOMAD_ADDR leads to node %q, which is not this machine, %q", node.Name, here.Hostname),
		"Point it at this machine's own agent. If you do mean that node, pass -address="+c.address)
}

// runsHere reports whether a node's agent runs on this machine. Host names alone
// prove nothing, since clones share them. namesakes are the nodes named as this machine is.
func runsHere(here host.Place, node *model.Node, stats *model.HostStats, namesakes []*model.Node) bool {
	if !here.Booted.IsZero() && !sharesKernel(here, stats) {
		return false
	}
	if shortName(node.Attributes["unique.hostname"]) == shortName(here.Hostname) {
		return true
	}
	// A container that runs a client of its own counts as a machine.
	isAnotherNode := slices.ContainsFunc(namesakes, func(other *model.Node) bool { return other.ID != node.ID })
	return here.Contained && !here.Booted.IsZero() && !isAnotherNode
}

// sharesKernel asks whether the two clocks are one. If they are two, any answer but no is chance.
func sharesKernel(here host.Place, stats *model.HostStats) bool {
	if stats == nil {
		return false
	}
	booted := time.Unix(0, stats.Timestamp).Add(-time.Duration(stats.Uptime) * time.Second)
	return booted.Sub(here.Booted).Abs() <= bootTolerance
}

func shortName(hostname string) string {
	name, _, _ := strings.Cut(strings.ToLower(hostname), ".")
	return name
}
