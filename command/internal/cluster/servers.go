package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// healthPath answers 429, with its usual report, when a server is unhealthy.
const healthPath = "/v1/operator/autopilot/health"

type member struct {
	Name, Addr string
	Status     model.MemberStatus
	Tags       struct {
		ID, Region, Build, Expect, Nonvoter string
		RPCAddr                             string `json:"rpc_addr"`
	}
}

type members struct {
	ServerName, ServerRegion string
	Members                  []member
}

// membersQuery is never forwarded, but lists the servers of every region.
var membersQuery = query[members]{call: call{what: "list the servers", needs: nodeRead}, path: "/v1/agent/members"}

// Members lists the region's servers by name, without autopilot's word on them. That
// takes no more than node:read.
func (c *Client) Members(ctx context.Context) ([]model.Server, error) {
	reply, err := membersQuery.get(ctx, c)
	if c.config.Region != "" && Is(err, Denied, TokenRejected) {
		// The token may be local to the other region.
		return c.peers(ctx)
	}
	region := cmp.Or(c.config.Region, reply.ServerRegion)
	var servers []model.Server
	for _, m := range reply.Members {
		if m.Tags.Region != region {
			continue
		}
		expect, _ := strconv.Atoi(m.Tags.Expect)
		// The community edition takes non_voting_server too, and gives the server a vote all the same.
		standby := m.Tags.Nonvoter != "" && strings.Contains(m.Tags.Build, "+ent")
		servers = append(servers, model.Server{
			ID: m.Tags.ID, Name: strings.TrimSuffix(m.Name, "."+region), Region: region,
			Address: m.Addr, ClientAddress: m.Tags.RPCAddr,
			Version: m.Tags.Build, Status: m.Status, Expect: expect, Standby: standby,
		})
	}
	return byName(servers), err
}

// peers lists the servers from the region's own answers: autopilot's if the token may
// have it, and otherwise the bare addresses, which need no token.
func (c *Client) peers(ctx context.Context) ([]model.Server, error) {
	servers, err := c.withHealth(ctx, nil)
	if !Is(err, Denied) {
		return servers, err
	}
	addresses, err := query[[]string]{call: call{what: "list the servers"}, path: "/v1/status/peers"}.get(ctx, c)
	for _, address := range addresses {
		servers = append(servers, model.Server{Name: address, Address: hostOf(address), Status: model.MemberAlive})
	}
	return servers, err
}

// Servers is Members, with autopilot's report. Just after an election that is empty.
func (c *Client) Servers(ctx context.Context) ([]model.Server, error) {
	servers, err := c.Members(ctx)
	if err != nil {
		return nil, err
	}
	return c.withHealth(ctx, servers)
}

func (c *Client) withHealth(ctx context.Context, servers []model.Server) ([]model.Server, error) {
	request := call{what: "see which servers vote", needs: operatorRead}
	report, err := query[struct{ Servers []api.ServerHealth }]{call: request, path: healthPath, fleeting: true}.get(ctx, c)
	if err != nil {
		return nil, err
	}
	for _, health := range report.Servers {
		i := slices.IndexFunc(servers, func(server model.Server) bool { return server.ID == health.ID })
		if i < 0 {
			i = len(servers)
			servers = append(servers, unlisted(health))
		}
		server := &servers[i]
		server.Voter = health.Voter
		server.Leader = health.Leader
		server.Healthy = health.Healthy
		server.LastIndex = health.LastIndex
		server.LastContact = health.LastContact
	}
	return byName(servers), nil
}

// unlisted describes a server that the agent's gossip lacks, as it does just after its start.
func unlisted(health api.ServerHealth) model.Server {
	server := model.Server{
		ID: health.ID, Name: health.Name, Address: hostOf(health.Address), Version: health.Version,
		Status: model.MemberStatus(health.SerfStatus),
	}
	if dot := strings.LastIndex(health.Name, "."); dot > 0 {
		server.Name = health.Name[:dot]
		server.Region = health.Name[dot+1:]
	}
	return server
}

// byName keeps a member before a namesake that only Raft still has.
func byName(servers []model.Server) []model.Server {
	slices.SortStableFunc(servers, func(a, b model.Server) int { return cmp.Compare(a.Name, b.Name) })
	return servers
}

func hostOf(address string) string {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return address
	}
	return host
}

// acceptReport lets autopilot's report be read whatever it says.
func acceptReport(request *http.Request, response *http.Response) {
	if request.URL.Path == healthPath && response.StatusCode == http.StatusTooManyRequests {
		response.StatusCode = http.StatusOK
	}
}

// Barrier makes a write that changes nothing, by deleting a variable that never exists,
// and gives its Raft index. A server that has stored that index was up after the call began.
func (w Writer) Barrier(ctx context.Context, path string) (index uint64, err error) {
	err = w.do(ctx, variableCall("destroy", path), func(ctx context.Context) error {
		options := &api.WriteOptions{Namespace: model.DefaultNamespace}
		meta, err := w.client.api.Variables().Delete(path, options.WithContext(ctx))
		if variables.lacking(w.client, err) {
			return &Error{Kind: Unsupported, Message: variables.absence}
		}
		if err == nil {
			index = meta.LastIndex
		}
		return err
	})
	return index, err
}

// TransferLeadership asks the leader to hand over to a server. It fails with Unsupported
// unless both the agent and the leader run Nomad 1.7 or later.
func (w Writer) TransferLeadership(ctx context.Context, to model.Server) error {
	request := call{what: fmt.Sprintf("make server %q the leader", to.Name), needs: "to be a management token", brief: forwarded / 2}
	return w.do(ctx, request, func(ctx context.Context) error {
		path := withParams("/v1/operator/raft/transfer-leadership", "id", to.ID)
		_, err := w.client.api.Raw().Write(path, nil, nil, new(api.WriteOptions).WithContext(ctx))
		if err == nil {
			return nil
		}
		if failure := w.client.classify(err); Says(failure, "invalid method") || Says(failure, "can't find method") {
			return &Error{Kind: Unsupported, Message: "Nomad can hand leadership over only from 1.7"}
		}
		return err
	})
}
