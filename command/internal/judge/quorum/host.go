// Package quorum holds the rules for a region's servers: which share a host with a node,
// how many can be spared, and when one is back.
package quorum

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// OnHost gives the servers that share a host with a node. Nomad has no mark for that, so
// they are told by name or by address. One that has left may be retired, and does not count.
func OnHost(servers []model.Server, node *model.Node) []model.Server {
	names := []string{node.Name, node.Attributes["unique.hostname"]}
	advertised, _, _ := net.SplitHostPort(node.HTTPAddr)
	addresses := slices.DeleteFunc([]string{advertised, node.Address, node.Attributes["unique.network.ip-address"]}, anyHosts)
	return slices.DeleteFunc(slices.Clone(servers), func(server model.Server) bool {
		named := slices.ContainsFunc(names, func(name string) bool { return name != "" && strings.EqualFold(name, server.Name) })
		reached := slices.Contains(addresses, server.Address) || slices.Contains(addresses, server.ClientAddress)
		return server.Status == model.MemberLeft || server.Standby || (!named && !reached)
	})
}

// anyHosts reports whether an address says nothing about which host has it.
func anyHosts(address string) bool {
	ip, err := netip.ParseAddr(address)
	if err != nil {
		return address == ""
	}
	return ip.IsUnspecified() || ip == netip.IPv6Loopback() || ip == netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

// Names gives the servers' names, each once.
func Names(servers []model.Server) []string {
	var names []string
	for _, server := range servers {
		if !slices.Contains(names, server.Name) {
			names = append(names, server.Name)
		}
	}
	return names
}
