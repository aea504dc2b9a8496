package conformance

import (
	"flag"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

var onRealAgents = flag.Bool("real", false, "play the scenes against real Nomad agents")

const memoryMB = 1000

// setting is what a scene needs of its cluster.
type setting struct {
	nodes int
	acl   bool
	// lapses makes a node go down within seconds of its agent's end.
	lapses bool
	// leaves gives the agents drain_on_shutdown.
	leaves bool
}

// stage is a cluster of either kind. Its nodes are named "n1", "n2"...
type stage struct {
	*testing.T
	api *api.Client
	backend
}

// backend is what a scene cannot do through the API.
type backend interface {
	sleep(time.Duration)
	nodeID(name string) string
	stopAgent(name string)
	startAgent(name string)
	leave(name string)
	// reader gives a client whose token may only read nodes and jobs.
	reader() *api.Client
	// listen gives a port at which a job's checks pass, until they are made to fail.
	listen(job string) (port int, sicken func())
}

// scripts are what tasks do on real agents, by the ID of their job, and behaviours the same in the simulation.
var (
	scripts = map[string]string{
		"crash": "sleep 0.5; exit 7",
		"once":  "sleep 0.5",
		"db":    "f=$NOMAD_ALLOC_DIR/data/state; [ -e $f ] || printf %s $NOMAD_ALLOC_ID >$f; exec sleep 3600",
	}
	behaviours = map[string]func(*nomad.Instance){
		"crash": func(i *nomad.Instance) {
			i.RunFor = 500 * time.Millisecond
			i.ExitCode = 7
		},
		"once": func(i *nomad.Instance) { i.RunFor = 500 * time.Millisecond },
	}
)

func play(t *testing.T, set setting, scene func(*stage)) {
	t.Helper()
	if *onRealAgents {
		t.Parallel()
		cluster := startAgents(t, set)
		scene(&stage{t, cluster.API, agents{t, cluster}})
		return
	}
	config := nomad.Config{ACL: set.acl, Heartbeat: 3 * time.Second}
	for range set.nodes {
		config.Nodes = append(config.Nodes, nomad.NodeConfig{MemoryMB: memoryMB})
	}
	sim.Seeds(t, config, func(w *sim.World) {
		w.Behave(func(i *nomad.Instance) {
			if behave := behaviours[i.Job]; behave != nil {
				behave(i)
			}
		})
		scene(&stage{w.T, w.API, simulated{w}})
	})
}

type simulated struct{ *sim.World }

func (s simulated) sleep(d time.Duration)     { s.Sleep(d) }
func (s simulated) nodeID(name string) string { return s.Node(name).ID }
func (s simulated) stopAgent(name string)     { s.Node(name).StopAgent() }
func (s simulated) startAgent(name string)    { s.Node(name).StartAgent() }
func (s simulated) leave(name string)         { s.Node(name).Leave(time.Minute) }

func (s simulated) reader() *api.Client {
	return s.Client(s.NewToken(nomad.Variables, nomad.AllocLifecycle, nomad.PlanJob, nomad.SubmitJob, nomad.ListJobs,
		nomad.ReadFS, nomad.WriteNodes, nomad.ReadAgent, nomad.ReadOperator), nil)
}

func (s simulated) listen(job string) (int, func()) {
	return 8080, func() {
		s.Behave(func(i *nomad.Instance) { i.Sick = i.Job == job })
		for _, i := range s.Running(job) {
			i.Sick = true
		}
	}
}

type agents struct {
	*testing.T
	cluster *testcluster.Cluster
}

func startAgents(t *testing.T, set setting) *testcluster.Cluster {
	config := testcluster.Config{ACL: set.acl}
	if set.lapses {
		config.HeartbeatGrace = 4 * time.Second
	}
	client := testcluster.Client{MemoryMB: memoryMB}
	if set.leaves {
		client.HCL = "drain_on_shutdown {\n deadline = \"1m\"\n}"
		client.AgentHCL = "leave_on_interrupt = true"
	}
	for range set.nodes {
		config.Clients = append(config.Clients, client)
	}
	cluster, err := testcluster.Start(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { must(t, cluster.Close()) })
	if !cluster.AtLeast("1.11") {
		t.Skip("the simulation is of Nomad 1.11")
	}
	return cluster
}

func (a agents) agent(name string) *testcluster.Agent {
	for _, agent := range a.cluster.Clients {
		if agent.Name == name {
			return agent
		}
	}
	a.Fatalf("no node is named %q", name)
	return nil
}

func (a agents) sleep(d time.Duration)     { time.Sleep(d) }
func (a agents) nodeID(name string) string { return a.agent(name).NodeID }
func (a agents) stopAgent(name string)     { must(a.T, a.agent(name).Kill()) }
func (a agents) startAgent(name string)    { must(a.T, a.agent(name).Restart(a.Context())) }
func (a agents) leave(name string)         { must(a.T, a.agent(name).Signal(os.Interrupt)) }

func (a agents) reader() *api.Client {
	token, err := a.cluster.NewToken(`node { policy = "read" }` + "\n" + `namespace "*" { capabilities = ["read-job"] }`)
	must(a.T, err)
	client, err := api.NewClient(&api.Config{Address: a.cluster.Servers[0].Addr, SecretID: token.SecretID})
	must(a.T, err)
	return client
}

func (a agents) listen(string) (int, func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(a.T, err)
	shut := func() { _ = listener.Close() }
	a.Cleanup(shut)
	return listener.Addr().(*net.TCPAddr).Port, shut
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// is fails the scene unless a value prints as some lines.
func (s *stage) is(got any, want ...string) {
	s.Helper()
	if text := fmt.Sprint(got); text != strings.Join(want, "\n") {
		s.Errorf("got:\n%s\nwant:\n%s", text, strings.Join(want, "\n"))
	}
}

// becomes waits until a view shows some lines, and ends the scene if it never does.
func (s *stage) becomes(view func() string, want ...string) {
	s.Helper()
	got := view()
	for deadline := time.Now().Add(time.Minute); got != strings.Join(want, "\n"); got = view() {
		if time.Now().After(deadline) {
			s.Fatalf("got:\n%s\nwant:\n%s", got, strings.Join(want, "\n"))
		}
		s.sleep(100 * time.Millisecond)
	}
}

// newJob gives a job of the test clusters' kind, whose task does what its ID says.
func newJob(job *api.Job) *api.Job {
	if script := scripts[*job.ID]; script != "" {
		job.TaskGroups[0].Tasks[0] = testcluster.ShellTask("main", script)
	}
	return job
}

func service(id string, count int) *api.Job { return newJob(testcluster.ServiceJob(id, count)) }

func batch(id string) *api.Job { return newJob(testcluster.BatchJob(id, "exec sleep 3600")) }

func (s *stage) register(jobs ...*api.Job) {
	s.Helper()
	for _, job := range jobs {
		_, _, err := s.api.Jobs().Register(job, nil)
		must(s.T, err)
	}
}

func (s *stage) setEligible(name string, eligible bool) {
	s.Helper()
	_, err := s.api.Nodes().ToggleEligibility(s.nodeID(name), eligible, nil)
	must(s.T, err)
}

func (s *stage) drain(name string, options api.DrainOptions) {
	s.Helper()
	_, err := s.api.Nodes().UpdateDrainOpts(s.nodeID(name), &options, nil)
	must(s.T, err)
}

func within(deadline time.Duration) api.DrainOptions {
	return api.DrainOptions{DrainSpec: &api.DrainSpec{Deadline: deadline}}
}
