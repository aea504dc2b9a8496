package quorum

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// trailingEntries is how far autopilot lets a healthy server fall behind, by default.
const trailingEntries = 250

// Count is one look at a region's servers.
type Count struct {
	Servers []model.Server
	// Barrier is the Raft index of a write made a moment ago. A server that has stored it is up.
	Barrier uint64
	// Forecast takes autopilot's word instead, which calls a dead server healthy for 40 s.
	Forecast bool
	// Recorded is how many servers there were when a run began, or a host that is away left.
	Recorded int
}

// Expected is how many servers should exist. Autopilot drops a dead one within a minute,
// and then calls the rest complete.
func (c Count) Expected() int {
	present := 0
	expected := c.Recorded
	for _, server := range c.Servers {
		if server.Voter || (server.Status != model.MemberLeft && !server.Standby && !c.dropped(server)) {
			present++
		}
		if server.Status != model.MemberLeft {
			expected = max(expected, server.Expect)
		}
	}
	return max(expected, present)
}

// dropped reports whether a server is neither alive nor in a report of autopilot's that lists others.
func (c Count) dropped(server model.Server) bool {
	return c.Reported() && server.Status != model.MemberAlive
}

// Present leaves out the servers that have left, which are listed for days.
func Present(servers []model.Server) []model.Server {
	return slices.DeleteFunc(slices.Clone(servers), func(server model.Server) bool { return server.Status == model.MemberLeft })
}

// Majority is how many servers must stay.
func (c Count) Majority() int { return c.Expected()/2 + 1 }

// TooFew reports whether no server at all could stop without the loss of quorum.
func (c Count) TooFew() bool { return c.Expected() <= 2 }

// Spare is how many servers could stop now, beside some that are about to.
func (c Count) Spare(away []string) int { return max(0, c.staying(away, c.Votes)-c.Majority()) }

// Find gives the server of a name.
func (c Count) Find(name string) (model.Server, bool) {
	i := slices.IndexFunc(c.Servers, func(server model.Server) bool { return server.Name == name })
	if i < 0 {
		return model.Server{Name: name}, false
	}
	return c.Servers[i], true
}

// Reported reports whether autopilot has said who votes. A new leader's first report is empty.
func (c Count) Reported() bool {
	return slices.ContainsFunc(c.Servers, func(server model.Server) bool { return server.Voter })
}

// Healthy is autopilot's word, with our patience. It calls a server unhealthy once the leader's
// last message is 200 ms old, which a busy moment brings about, and a raft_multiplier above 2.
func (c Count) Healthy(server model.Server) bool {
	inTouch := server.Status == model.MemberAlive && server.LastContact > 0 && server.LastContact < Silence
	behind := slices.ContainsFunc(c.Servers, func(other model.Server) bool {
		return other.Leader && other.LastIndex > server.LastIndex+trailingEntries
	})
	return server.Healthy || (inTouch && !behind)
}

// up reports whether a server is known to run, and to have caught up.
func (c Count) up(server model.Server) bool {
	if c.Forecast {
		return c.Healthy(server)
	}
	return c.Barrier > 0 && server.LastIndex >= c.Barrier
}

// Votes reports whether a server is up and has a vote.
func (c Count) Votes(server model.Server) bool { return server.Voter && c.up(server) }

// staying counts the servers that pass a test and are not away.
func (c Count) staying(away []string, test func(model.Server) bool) (count int) {
	for _, server := range c.Servers {
		if !server.Standby && !slices.Contains(away, server.Name) && test(server) {
			count++
		}
	}
	return count
}

// Allows reports whether the servers keep their quorum without some of them.
func (c Count) Allows(away []string) bool { return c.staying(away, c.Votes) >= c.Majority() }

// trouble says why a server does not count, to follow its name. It is empty if it does.
func (c Count) trouble(server model.Server) string {
	switch {
	case server.Status == model.MemberLeft && !server.Voter:
		return "has left"
	case !c.up(server) && c.Forecast:
		return "is not healthy"
	case !c.up(server):
		return "has not stored a new write"
	case !server.Voter && !server.Standby:
		return "has no vote yet"
	default:
		return ""
	}
}

// troubles names each server, but some, that does not count.
func (c Count) troubles(except []string) (lines []string) {
	for _, server := range c.Servers {
		if trouble := c.trouble(server); trouble != "" && !server.Standby && !slices.Contains(except, server.Name) {
			lines = append(lines, fmt.Sprintf("Server %q %s", server.Name, trouble))
		}
	}
	if len(c.Servers) < c.Expected() {
		lines = append(lines, fmt.Sprintf("Only %d servers are known; bootstrap_expect, or our own count from before, says %d",
			len(c.Servers), c.Expected()))
	}
	return lines
}
