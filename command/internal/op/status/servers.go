package status

import (
	"context"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/quorum"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Servers is how a region's servers stand by autopilot's word, which lags a death by 40 s.
type Servers struct {
	// Expected is how many there should be.
	Expected int
	// Spare is a forecast of how many more could stop. It is nil if the token cannot see who votes.
	Spare   *int
	Members []Server
}

// Server is one of them. Without operator:read, the booleans are all false.
type Server struct {
	ID, Name, Address, Version string
	Status                     model.MemberStatus
	Leader, Voter, Healthy     bool
	// Leaving says why it may stop at any time, if it may.
	Leaving string `json:",omitempty"`
}

func (r *Report) readServers(ctx context.Context, s wait.Session) error {
	outlook, err := voter.LookAtAll(ctx, s.Client)
	if err != nil && !warnUnreadable(s, err) {
		return err
	}
	leaving := outlook.Leaving()
	r.Servers.Expected = outlook.Expected()
	if !outlook.Blind() {
		r.Servers.Spare = new(outlook.Spare(slices.Collect(maps.Keys(leaving))))
	}
	whole := len(quorum.Present(outlook.Servers)) >= outlook.Expected()
	for _, server := range outlook.Servers {
		// One that has left is listed for days, and matters only while one is missing.
		if server.Status != model.MemberLeft || !whole {
			r.Servers.Members = append(r.Servers.Members, Server{
				ID: server.ID, Name: server.Name, Address: server.Address, Version: server.Version, Status: server.Status,
				Leader: server.Leader, Voter: server.Voter, Healthy: outlook.Healthy(server), Leaving: leaving[server.Name],
			})
		}
	}
	return nil
}
