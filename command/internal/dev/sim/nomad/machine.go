package nomad

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
)

const driverName = "raw_exec"

// NodeConfig describes a client.
type NodeConfig struct {
	Name        string // default "n1", "n2"...
	Datacenter  string // default "dc1"
	Class       string
	Pool        string // default "default"
	Meta        map[string]string
	MemoryMB    int // default 4096
	HostVolumes []string
	Advertise   string // in place of its own address
	Version     string // in place of the servers'; it behaves no differently
}

// Node is a machine with a client agent on it, as it really is.
type Node struct {
	// ID changes when the machine is reinstalled. It does not depend on the seed.
	ID   string
	Name string
	// Address is that of the agent's HTTP API.
	Address string
	// Clock is how far ahead the machine's clock is.
	Clock time.Duration
	// DiskUsed is in percent. Above 80, the agent deletes each directory as its allocation ends.
	DiskUsed float64
	// ListTime is how long the agent takes to list a directory.
	ListTime time.Duration
	// DriverMissing takes effect when the agent next starts.
	DriverMissing bool

	cluster *Cluster
	config  NodeConfig
	meta    map[string]string

	boots, installs  int
	booted, launched time.Time
	on, agentUp      bool
	// silent drops all traffic, where a stopped agent refuses it.
	silent bool
	// absences counts the times that the servers lost sight of the agent.
	absences int
	// overdue holds what the agent would have done while it was stopped.
	overdue []func()
}

// AddNode boots a new machine, and registers it.
func (c *Cluster) AddNode(config NodeConfig) *Node {
	number := len(c.machines) + 1
	n := &Node{
		Name: cmp.Or(config.Name, fmt.Sprint("n", number)), Address: fmt.Sprintf("192.0.2.%d:4646", 10+number), DiskUsed: 10,
		cluster: c, config: config, on: true, agentUp: true, booted: time.Now().Add(-24 * time.Hour),
	}
	n.launched = n.now()
	n.install()
	c.machines = append(c.machines, n)
	c.register(n)
	return n
}

// Nodes lists the machines.
func (c *Cluster) Nodes() []*Node { return slices.Clone(c.machines) }

// Node gives the machine of a name, which must exist.
func (c *Cluster) Node(name string) *Node {
	i := slices.IndexFunc(c.machines, func(n *Node) bool { return n.Name == name })
	if i < 0 {
		panic(fmt.Sprintf("no node is named %q", name))
	}
	return c.machines[i]
}

// agentOf gives the machine that now has an ID, or nil.
func (c *Cluster) agentOf(id string) *Node {
	for _, n := range c.machines {
		if n.ID == id {
			return n
		}
	}
	return nil
}

func (n *Node) install() {
	n.installs++
	n.ID = idOf(n.Address, n.installs)
	n.meta = map[string]string{}
	maps.Copy(n.meta, n.config.Meta)
}

func (n *Node) now() time.Time { return time.Now().Add(n.Clock).UTC() }

func (n *Node) driver() driver {
	if n.DriverMissing {
		return driver{UpdateTime: n.launched}
	}
	return driver{Detected: true, Healthy: true, HealthDescription: "Healthy", UpdateTime: n.launched}
}

func (n *Node) fingerprint() *nodeRecord {
	volumes := map[string]hostVolume{}
	for _, name := range n.config.HostVolumes {
		volumes[name] = hostVolume{name}
	}
	return &nodeRecord{
		ID: n.ID, Name: n.Name, HTTPAddr: cmp.Or(n.config.Advertise, n.Address), SchedulingEligibility: api.NodeSchedulingEligible,
		Datacenter: cmp.Or(n.config.Datacenter, "dc1"), NodeClass: n.config.Class, NodePool: cmp.Or(n.config.Pool, api.NodePoolDefault),
		HostVolumes: volumes, memoryMB: cmp.Or(n.config.MemoryMB, 4096),
		Attributes: map[string]string{
			"nomad.version": cmp.Or(n.config.Version, n.cluster.version()),
			"kernel.name":   "linux", "unique.hostname": n.Name, "driver." + driverName: "1",
			"unique.network.ip-address": strings.TrimSuffix(n.Address, ":4646"),
		},
	}
}

// On reports whether the machine has power.
func (n *Node) On() bool { return n.on }

// AgentUp reports whether its agent runs.
func (n *Node) AgentUp() bool { return n.agentUp }

// Silent reports whether traffic to and from the machine is dropped.
func (n *Node) Silent() bool { return n.silent }

// Boots counts the times that it has been switched on again.
func (n *Node) Boots() int { return n.boots }

// BootID differs after each boot.
func (n *Node) BootID() string { return idOf("boot", n.Address, n.boots) }

// Eligible reports whether the servers know the node, and call it eligible.
func (n *Node) Eligible() bool {
	known := find(n.cluster.nodes, n.ID)
	return known != nil && known.eligible()
}

// Draining reports whether a drain is in force.
func (n *Node) Draining() bool {
	known := find(n.cluster.nodes, n.ID)
	return known != nil && known.Drain
}

func (n *Node) connected() bool { return n.agentUp && !n.silent }

// vanish lets the heartbeat lapse, unless the agent is back in time.
func (n *Node) vanish() {
	if !n.connected() {
		return
	}
	n.absences++
	absence := n.absences
	id := n.ID
	n.cluster.After(n.cluster.config.Heartbeat, func() {
		if id != n.ID || (absence == n.absences && !n.connected()) {
			n.cluster.markDown(id)
		}
	})
}

// announce is the agent's contact with the servers after an absence or a change.
func (n *Node) announce() {
	if !n.connected() {
		return
	}
	n.cluster.register(n)
	n.pull()
	for _, i := range n.instances() {
		i.report()
	}
}

// StopAgent kills the agent. Its tasks live on, and the node reads ready for a while.
func (n *Node) StopAgent() {
	n.vanish()
	n.agentUp = false
	if server := n.cluster.Server(n.Name); server != nil {
		server.Stop()
	}
}

// StartAgent starts a stopped agent, and switches the machine on if need be.
func (n *Node) StartAgent() {
	if n.agentUp {
		return
	}
	if !n.on {
		n.on = true
		n.silent = false
		n.boots++
		n.booted = time.Now()
	}
	n.agentUp = true
	if server := n.cluster.Server(n.Name); server != nil {
		server.Start()
	}
	n.launched = n.now()
	n.announce()
	overdue := n.overdue
	n.overdue = nil
	for _, step := range overdue {
		step()
	}
}

// RestartAgent stops the agent, and starts it again after a while.
func (n *Node) RestartAgent(away time.Duration) {
	n.StopAgent()
	n.cluster.soon(away, n.StartAgent)
}

// PowerOff ends the agent and every task at once. The disks keep what they hold.
func (n *Node) PowerOff() {
	n.StopAgent()
	n.on = false
	for _, i := range n.instances() {
		i.losePower()
	}
}

// Reboot switches the machine off, and on again after a while.
func (n *Node) Reboot(away time.Duration) {
	n.PowerOff()
	n.cluster.soon(away, n.StartAgent)
}

// Reinstall is Reboot with empty disks and a new ID.
func (n *Node) Reinstall(away time.Duration) {
	n.Reboot(away)
	for _, i := range n.instances() {
		i.forget()
	}
	n.install()
}

// Silence cuts the machine off with no word: requests for it hang, and the node reads
// ready for a while. Its tasks run, but serve nobody. With PowerOff, it is a sudden death.
func (n *Node) Silence() {
	n.vanish()
	n.silent = true
}

// Reconnect undoes Silence.
func (n *Node) Reconnect() {
	n.silent = false
	n.announce()
}

// Leave stops an agent that has drain_on_shutdown. It sends a drain of its own, even
// for a node that is drained already, and exits when that is over.
func (n *Node) Leave(deadline time.Duration) {
	c := n.cluster
	if known := find(c.nodes, n.ID); known != nil && n.connected() {
		c.requestDrain(known, &api.NodeUpdateDrainRequest{
			DrainSpec: &api.DrainSpec{Deadline: deadline}, Meta: map[string]string{"message": "shutting down"},
		})
	}
	n.exitWhenDrained(time.Now().Add(deadline + 5*time.Second))
}

func (n *Node) exitWhenDrained(limit time.Time) {
	n.cluster.soon(time.Second, func() {
		if n.Draining() && time.Now().Before(limit) {
			n.exitWhenDrained(limit)
			return
		}
		n.StopAgent()
	})
}

// Unmount adds some of the events that CSI volumes cause. Ten push out all others.
func (n *Node) Unmount(times int) {
	known := find(n.cluster.nodes, n.ID)
	for range times {
		n.cluster.writeNode(known, nodeEvent{Subsystem: "Storage", Message: "Unmount volume", Timestamp: n.now()})
	}
}
