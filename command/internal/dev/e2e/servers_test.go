package e2e

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

var upgradeFrom = flag.String("upgrade-from", "", "the nomad program on which the servers of TestServerRollUpgrades start")

// restarts does what a hook asks for, and notes how the cluster stood at each stop.
type restarts struct {
	w       *world
	request string

	mu sync.Mutex
	// stops has the name of each server that was stopped, then "led" if it did, then how many others voted.
	stops []string
	// stayDown keeps the next servers from starting again.
	stayDown bool
}

func (w *world) obeyRestarts(binary string) *restarts {
	r := &restarts{w: w}
	var stop func()
	r.request, stop = w.OnRequest(func(name string) {
		server := w.Server(name)
		others := slices.DeleteFunc(w.Voters(), func(voter string) bool { return voter == name })
		if leader, _ := w.Leader(); leader == server {
			name += " led"
		}
		r.mu.Lock()
		r.stops = append(r.stops, fmt.Sprint(name, " ", len(others)))
		stayDown := r.stayDown
		r.mu.Unlock()
		server.Binary = binary
		if err := server.Stop(); err != nil {
			w.t.Error(err)
		}
		if !stayDown {
			if err := server.Restart(w.ctx()); err != nil && w.t.Context().Err() == nil {
				w.t.Error(err)
			}
		}
	})
	w.t.Cleanup(stop)
	return r
}

// flag is a hook that returns before its server stops.
func (r *restarts) flag() string { return "-exec=" + r.request + " $NOMAD_EXT_SERVER_NAME" }

func (r *restarts) setStayDown(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stayDown = down
}

func (r *restarts) seen() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.stops)
}

// roles names the leader, and the followers in order.
func (w *world) roles() (leader string, followers []string) {
	w.must(w.AwaitVoters(w.ctx()))
	leading, err := w.Leader()
	w.must(err)
	return leading.Name, slices.DeleteFunc(w.Voters(), func(name string) bool { return name == leading.Name })
}

func TestServerRollUpgrades(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{Servers: 3, RaftMultiplier: steadyLeader, ACL: true, TLS: true, Binary: *upgradeFrom})
	if !w.AtLeast("1.4") {
		w.run(1, "server-roll", "-json", "-yes", "-exec=true").reason("unsupported")
		return
	}
	binary := w.Binary
	if *upgradeFrom != "" {
		binary = os.Getenv("NOMAD_BIN")
	}
	r := w.obeyRestarts(binary)
	leader, followers := w.roles()
	w = w.with("NOMAD_ADDR=" + w.Server(leader).Addr)

	operator := w.as(w.policy("roll"))
	operator.run(0, "server-roll", "-dry-run").says("Forecast", "leader")
	w.as(`node { policy = "read" }`).run(1, "server-roll", "-json", "-yes", r.flag()).reason("permission-denied")
	operator.run(1, "server-roll", "-json", "-yes", r.flag(), "s9").reason("not-found")
	operator.run(1, "server-roll", "-json", "-yes", "-restart-grace=1s", "-exec=true", "-run-id=idle", followers[0]+".global").
		says("did not stop").reason("hook-failed")
	operator.run(1, "server-roll", "-json", "-yes", r.flag()).reason("run-unfinished")
	operator.run(0, "server-roll", "-abort", "-run-id=idle")

	seen := filepath.Join(t.TempDir(), "seen")
	verify := `-verify=echo "$NOMAD_EXT_SERVER_NAME $NOMAD_EXT_SERVER_ADDRESS ` +
		`${#NOMAD_EXT_SERVER_ID} $NOMAD_EXT_SERVER_VERSION" >>` + seen
	operator.run(0, "server-roll", "-yes", r.flag(), verify, "-limit=1", "-soak=1s").says("2 servers left")
	p := w.run(0, "server-roll", "-json", "-yes", r.flag(), verify).says("Resuming", "-soak=1s")

	last := leader + " 2"
	if !w.AtLeast("1.7") {
		last = leader + " led 2"
		p.warning("election")
	}
	w.wantSame("the stops", r.seen(), []string{followers[0] + " 2", followers[1] + " 2", last})
	w.wantSame("the voters at the exit", len(w.Voters()), 3)
	text, err := os.ReadFile(seen)
	w.must(err)
	if !strings.HasPrefix(string(text), followers[0]+" 127.0.0.1 36 1.") {
		t.Fatalf("the variables were %q", text)
	}
}

func TestServerRollOfFiveTouchesNoOtherUntilOneIsBack(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{Servers: 5, RaftMultiplier: steadyLeader, ACL: true, TLS: true})
	if !w.AtLeast("1.4") {
		t.Skip("a run needs variables")
	}
	r := w.obeyRestarts(w.Binary)
	leader, followers := w.roles()
	w.promoteLateServers()
	w = w.with("NOMAD_ADDR=" + w.Server(leader).Addr)
	args := []string{"server-roll", "-json", "-yes", r.flag(), followers[0], followers[1]}

	r.setStayDown(true)
	p := w.start(args...).says("was seen to stop", "has not stored a new write")
	p.signal(syscall.SIGKILL)
	<-p.ended
	p = w.run(1, append(args, "-server-timeout=6s")...)
	w.wantSame("the server that is named", p.reason("vote-pending").Server, followers[0])
	w.wantSame("the stops", r.seen(), []string{followers[0] + " 4"})

	r.setStayDown(false)
	w.restart(w.Server(followers[0]))
	w.run(0, args...)
	w.wantSame("the stops", r.seen(), []string{followers[0] + " 4", followers[1] + " 4"})
}

// A client that has a server's name shares its host, as far as anybody can tell.
func TestHostsThatAreServersKeepQuorum(t *testing.T) {
	clients := []testcluster.Client{{Name: "s1"}, {Name: "s2"}, {Name: "s3"}, {}}
	w := newWorldWith(t, testcluster.Config{Servers: 3, RaftMultiplier: steadyLeader, ACL: true, Clients: clients})
	if !w.AtLeast("1.4") {
		t.Skip("the default drain needs variables")
	}
	leader, followers := w.roles()
	w.promoteLateServers()
	w = w.with("NOMAD_ADDR=" + w.Server(leader).Addr)
	operator := w.as(w.policy("operator"))
	blind := w.as(strings.Replace(w.policy("operator"), `operator { policy = "read" }`, "", 1))

	blind.run(0, "node-drain-wait", "n4")
	blind.run(1, "node-drain-wait", "-json", followers[0]).says("operator").reason("permission-denied")
	blind.run(0, "status").says("lacks operator:read")

	dead := w.Server(followers[1])
	w.must(dead.Kill())
	operator.run(1, "node-drain-wait", "-json",
		followers[0]).says(fmt.Sprintf("%q has not stored", dead.Name)).reason("quorum-short")
	w.restart(dead)

	operator.run(0, "node-drain-wait", followers[0])
	operator.run(0, "status").says("leads", "may stop at any time")
	second := w.start("node-drain-wait", "-json", leader).says("until another is back")
	operator.run(0, "node-restore", followers[0]).says("votes")
	second.exits(0)
	if !w.AtLeast("1.7") {
		second.warning("election")
	} else if now, _ := w.roles(); now == leader {
		second.fail("the drained host still leads")
	}
}

// steadyLeader is for tests that go by who leads, which a stall of this machine must not change.
// It is Nomad's largest multiplier. Autopilot then calls a follower unhealthy in most of its reports.
const steadyLeader = 10

// promoteLateServers is for a test with a steady leader in which a server may be away for long
// enough to lose its vote. Autopilot gives that back only to one that it calls healthy.
func (w *world) promoteLateServers() {
	config, _, err := w.API.Operator().AutopilotGetConfiguration(nil)
	w.must(err)
	config.LastContactThreshold = 5 * time.Second
	_, err = w.API.Operator().AutopilotSetConfiguration(config, nil)
	w.must(err)
}
