package nomad

import (
	"fmt"
	"net/http"
	"slices"
	"time"
)

// What was measured on three servers with default settings.
const (
	// dropAfter is how long autopilot calls a dead server a healthy voter.
	dropAfter = 40 * time.Second
	// catchUp is how long one that has started takes to show a new entry, and promotion how
	// long one that was dropped then goes without a vote.
	catchUp   = 3 * time.Second
	promotion = 15 * time.Second
	election  = 3 * time.Second
	// firstReport is how long a new leader's autopilot may list no server.
	firstReport      = 2 * time.Second
	contactThreshold = 200 * time.Millisecond
)

// Server is a server as it really is. One that has a node's name is that node's agent too.
// A workstation talks to the first.
type Server struct {
	Name    string
	Version string
	// Stops counts the times that it has stopped.
	Stops int
	// Broken keeps it from starting.
	Broken bool
	// LastContact is the age of the leader's last message to it, in autopilot's report.
	LastContact time.Duration

	cluster *Cluster
	address string
	up      bool
	// changed is when it last stopped or started, and stored the last entry that it had then.
	changed time.Time
	stored  uint64
	// dropped is set if it lost its vote in its last absence.
	dropped bool
}

func (c *Cluster) addServers() {
	for number := 1; number <= c.config.Servers; number++ {
		c.servers = append(c.servers, &Server{
			Name: fmt.Sprint("s", number), Version: c.version(), cluster: c, address: fmt.Sprint("192.0.2.", number), up: true,
		})
	}
	c.leader = c.servers[0]
}

// Servers lists them.
func (c *Cluster) Servers() []*Server { return slices.Clone(c.servers) }

// Server gives the one of a name, or nil.
func (c *Cluster) Server(name string) *Server {
	if i := slices.IndexFunc(c.servers, func(s *Server) bool { return s.Name == name }); i >= 0 {
		return c.servers[i]
	}
	return nil
}

// Leader gives the server that leads, or last did.
func (c *Cluster) Leader() *Server { return c.leader }

// Answers reports whether the agent of a node, or for nil the first server, takes connections.
func (c *Cluster) Answers(agent *Node) bool {
	if agent == nil {
		return c.servers[0].up
	}
	return agent.agentUp
}

// Quorate reports whether a majority of the servers are up and vote.
func (c *Cluster) Quorate() bool { return 2*len(where(c.servers, (*Server).Votes)) > len(c.servers) }

// Up reports whether its process runs.
func (s *Server) Up() bool { return s.up }

// Votes reports whether it is up, has caught up, and has a vote.
func (s *Server) Votes() bool { return s.current() && s.listedAsVoter() }

func (s *Server) current() bool { return s.up && time.Since(s.changed) >= catchUp }

func (s *Server) left() bool { return !s.up && time.Since(s.changed) >= dropAfter }

func (s *Server) listedAsVoter() bool {
	return !s.left() && (!s.up || !s.dropped || time.Since(s.changed) >= catchUp+promotion)
}

// Stop ends its process. If it led, there is an election.
func (s *Server) Stop() {
	c := s.cluster
	if !s.up {
		return
	}
	s.stored = s.lastIndex()
	s.up = false
	s.changed = time.Now()
	s.Stops++
	if heirs := where(c.servers, (*Server).Votes); c.leader == s && len(heirs) > 0 {
		c.Elections++
		c.leader = heirs[0]
		c.elected = time.Now().Add(election)
	}
}

// Start starts a stopped server.
func (s *Server) Start() {
	if !s.up && !s.Broken {
		s.dropped = s.left()
		s.up = true
		s.changed = time.Now()
	}
}

// Restart stops it, and starts it again after a while.
func (s *Server) Restart(away time.Duration) {
	s.Stop()
	s.cluster.soon(away, s.Start)
}

func (s *Server) lastIndex() uint64 {
	if s.current() {
		return s.cluster.index
	}
	return s.stored
}

func (s *Server) id() string { return idOf(s.Name + ".global") }

// needsLeader refuses a request while there is none, but for those that any agent answers.
func (c *Cluster) needsLeader(r *request) (reply, bool) {
	local := slices.Contains([]string{"/v1/agent/members", "/v1/agent/monitor", "/v1/agent/health", "/v1/"}, r.URL.Path)
	return fail("No cluster leader"), !local && (!c.Quorate() || time.Now().Before(c.elected))
}

func (c *Cluster) getMembers(*request) reply {
	var members []object
	for _, s := range c.servers {
		status := "alive"
		if s.left() {
			status = "left"
		}
		tags := object{
			"build": s.Version, "region": "global", "id": s.id(), "expect": fmt.Sprint(len(c.servers)),
			"rpc_addr": s.address, "port": "4647",
		}
		if c.config.NoExpect {
			delete(tags, "expect")
		}
		members = append(members, object{"Name": s.Name + ".global", "Addr": s.address, "Status": status, "Tags": tags})
	}
	return reply{value: object{"ServerName": "s1", "ServerRegion": "global", "Members": members}}
}

func (c *Cluster) getLeader(*request) reply { return reply{value: c.leader.address + ":4647"} }

func (c *Cluster) getPeers(*request) reply {
	var peers []string
	for _, s := range where(c.servers, func(s *Server) bool { return !s.left() }) {
		peers = append(peers, s.address+":4647")
	}
	return reply{value: peers}
}

func (c *Cluster) getAutopilot(*request) reply {
	var servers []object
	if time.Since(c.elected) < firstReport {
		return reply{value: object{"Servers": servers}}
	}
	for _, s := range where(c.servers, func(s *Server) bool { return !s.left() }) {
		servers = append(servers, object{
			"ID": s.id(), "Name": s.Name + ".global", "Address": s.address + ":4647", "Version": s.Version, "SerfStatus": "alive",
			"Leader": s == c.leader, "Voter": s.listedAsVoter(), "LastIndex": s.lastIndex(),
			"Healthy": s.LastContact <= contactThreshold, "LastContact": s.LastContact.String(),
		})
	}
	voters := len(where(c.servers, (*Server).listedAsVoter))
	return reply{value: object{"Healthy": true, "FailureTolerance": (voters - 1) / 2, "Servers": servers}}
}

func (c *Cluster) getMonitor(r *request) reply {
	for _, s := range c.servers {
		if s.Name+".global" == r.params.Get("server_id") && s.up {
			stops := s.Stops
			return reply{text: "{}", lasts: func() bool { return s.Stops == stops }}
		}
	}
	return fail("failed to get conn: connection refused")
}

func (c *Cluster) transferLeadership(r *request) reply {
	for _, s := range c.servers {
		if s.id() == r.params.Get("id") && s.Votes() {
			c.leader = s
			c.Transfers++
			return reply{value: object{}}
		}
	}
	return refuse(http.StatusInternalServerError, "failed to make TimeoutNow RPC")
}
