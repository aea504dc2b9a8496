package command

import (
	"strconv"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/status"
)

// servers is the table of the servers, and quorum the one that sums it up.
func (r *statusResults) servers() [][]string {
	rows := [][]string{{"Server", "Address", "Version", "State", "Note"}}
	for _, server := range r.Servers.Members {
		rows = append(rows, []string{server.Name, server.Address, server.Version, r.serverState(server), server.Leaving})
	}
	return rows
}

func (r *statusResults) serverState(server status.Server) string {
	switch {
	case r.Servers.Spare == nil || server.Status != model.MemberAlive:
		return string(server.Status)
	case server.Leader:
		return "leads"
	case !server.Healthy:
		return "unhealthy"
	case server.Voter:
		return "votes"
	default:
		return "has no vote"
	}
}

func (r *statusResults) quorum() [][]string {
	if len(r.Servers.Members) == 0 {
		return nil
	}
	spare := "unknown: the token lacks operator:read"
	if r.Servers.Spare != nil {
		spare = strconv.Itoa(*r.Servers.Spare)
	}
	return [][]string{{"Servers Expected", "Can Be Spared (Forecast)"}, {strconv.Itoa(r.Servers.Expected), spare}}
}
