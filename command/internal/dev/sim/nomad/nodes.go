package nomad

import (
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
)

// nodeRecord is what the servers know of a node.
type nodeRecord struct {
	ID, Name, Datacenter, NodeClass, NodePool string
	HTTPAddr                                  string `json:",omitempty"`
	Status, SchedulingEligibility             string
	Drain                                     bool
	DrainStrategy                             *drainStrategy `json:",omitempty"`
	LastDrain                                 *lastDrain
	Drivers                                   map[string]driver
	Attributes                                map[string]string     `json:",omitempty"`
	Meta                                      map[string]string     `json:",omitempty"`
	HostVolumes                               map[string]hostVolume `json:",omitempty"`
	Events                                    []nodeEvent           `json:",omitempty"`
	CreateIndex, ModifyIndex                  uint64

	memoryMB int
}

type drainStrategy struct {
	Deadline                 time.Duration
	IgnoreSystemJobs         bool
	ForceDeadline, StartedAt time.Time
}

type lastDrain struct {
	StartedAt, UpdatedAt time.Time
	Status               api.DrainStatus
	AccessorID           string
	Meta                 map[string]string
}

type driver struct {
	Detected, Healthy bool
	HealthDescription string
	UpdateTime        time.Time
}

type hostVolume struct{ Name string }

type nodeEvent struct {
	Message, Subsystem string
	Details            map[string]string `json:",omitempty"`
	Timestamp          time.Time
	CreateIndex        uint64
}

func (n *nodeRecord) key() string { return n.ID }

func (n *nodeRecord) eligible() bool { return n.SchedulingEligibility == api.NodeSchedulingEligible }

// takesWork reports whether the scheduler may place something new on the node.
func (n *nodeRecord) takesWork() bool { return n.Status == api.NodeStatusReady && n.eligible() }

// gone reports whether allocations on a node, which may have been deleted, are lost.
func (n *nodeRecord) gone() bool { return n == nil || n.Status == api.NodeStatusDown }

// writeNode commits a change to a node, with its event unless that has no message.
func (c *Cluster) writeNode(n *nodeRecord, event nodeEvent) uint64 {
	n.ModifyIndex = c.commit(nodesTable)
	if event.Message != "" {
		event.CreateIndex = n.ModifyIndex
		if event.Timestamp.IsZero() {
			event.Timestamp = c.now()
		}
		n.Events = lastTen(n.Events, event)
	}
	return n.ModifyIndex
}

// register takes in what an agent says of its node. Eligibility and drains survive it.
func (c *Cluster) register(agent *Node) {
	n := find(c.nodes, agent.ID)
	event := nodeEvent{Subsystem: "Cluster", Timestamp: c.second()}
	switch {
	case n == nil:
		n = agent.fingerprint()
		n.CreateIndex = c.index + 1
		c.nodes = insert(c.nodes, n)
		event.Message = "Node registered"
	case n.Status == api.NodeStatusDown:
		event.Message = "Node reregistered by heartbeat"
	case maps.Equal(n.Meta, agent.meta) && n.Drivers[driverName] == agent.driver():
		return
	}
	n.Status = api.NodeStatusReady
	n.Meta = maps.Clone(agent.meta)
	n.Drivers = map[string]driver{driverName: agent.driver()}
	c.writeNode(n, event)
	c.evaluateNode(n)
	c.unblock()
}

// markDown gives up on a node whose heartbeat has lapsed.
func (c *Cluster) markDown(id string) {
	if n := find(c.nodes, id); !n.gone() {
		n.Status = api.NodeStatusDown
		c.writeNode(n, nodeEvent{Subsystem: "Cluster", Message: "Node heartbeat missed"})
		c.evaluateNode(n)
	}
}

// evaluateNode makes an evaluation for each job that a change to a node concerns.
func (c *Cluster) evaluateNode(n *nodeRecord) {
	for _, j := range c.jobs {
		job := j.current()
		concerned := *job.Type == api.JobTypeSystem && !*job.Stop && inScope(job, n)
		if *job.Type != api.JobTypeSystem {
			concerned = slices.ContainsFunc(c.allocationsOf(j.jobKey), func(a *allocation) bool {
				over := a.ended() && (a.dismissed() || *job.Type == api.JobTypeBatch)
				return a.NodeID == n.ID && !over
			})
		}
		if concerned {
			c.evaluate(job, "node-update").NodeID = n.ID
		}
	}
}

func (c *Cluster) listNodes(r *request) reply {
	return listByID(c, r, nodesTable, c.nodes, func(n *nodeRecord) any {
		stub := *n
		stub.HTTPAddr = ""
		stub.DrainStrategy = nil
		stub.Attributes = nil
		stub.Meta = nil
		stub.Events = nil
		return stub
	})
}

func (c *Cluster) getNode(r *request) reply {
	n := find(c.nodes, r.id)
	switch {
	case len(r.id) != uuidLength:
		return notAUUID("node")
	case n == nil:
		return c.missing("node", nodesTable)
	}
	return one(n, n.ModifyIndex)
}

type nodeWritten struct{ NodeModifyIndex, Index uint64 }

func (c *Cluster) putEligibility(r *request, body *api.NodeUpdateEligibilityRequest) reply {
	n := find(c.nodes, r.id)
	switch {
	case n == nil:
		return fail("node not found")
	case n.Drain && body.Eligibility == api.NodeSchedulingEligible:
		return fail("can not set node's scheduling eligibility to eligible while it is draining")
	case n.SchedulingEligibility == body.Eligibility:
		return reply{value: nodeWritten{}}
	}
	n.SchedulingEligibility = body.Eligibility
	index := c.writeNode(n, nodeEvent{Subsystem: "Cluster", Message: "Node marked as " + body.Eligibility + " for scheduling"})
	if n.eligible() {
		c.evaluateNode(n)
		c.unblock()
	}
	return reply{value: nodeWritten{Index: index}, index: index}
}

func (c *Cluster) putDrain(r *request, body *api.NodeUpdateDrainRequest) reply {
	n := find(c.nodes, r.id)
	if n == nil {
		return fail("node not found")
	}
	index := c.requestDrain(n, body)
	return reply{value: nodeWritten{index, index}, index: index}
}

// requestDrain starts, replaces or cancels a drain. There is no check-and-set.
func (c *Cluster) requestDrain(n *nodeRecord, body *api.NodeUpdateDrainRequest) uint64 {
	returns := body.DrainSpec == nil && body.MarkEligible && !n.eligible()
	event := nodeEvent{Subsystem: "Drain"}
	switch {
	case body.DrainSpec != nil && n.Drain:
		event.Message = "Node drain strategy updated"
		// The drainer passes over a strategy that is just as it was.
		old := n.DrainStrategy
		if body.DrainSpec.Deadline != 0 || old.Deadline != 0 || old.IgnoreSystemJobs != body.DrainSpec.IgnoreSystemJobs {
			c.startDrain(n, body.DrainSpec, old.StartedAt)
		}
	case body.DrainSpec != nil:
		event.Message = "Node drain strategy set"
		n.LastDrain = &lastDrain{StartedAt: c.second(), Status: api.DrainStatusDraining}
		c.startDrain(n, body.DrainSpec, c.now())
	case n.Drain:
		event.Message = "Node drain disabled"
		c.endDrain(n, api.DrainStatusCanceled)
	}
	// A request that neither finds nor starts a drain stores nothing.
	if event.Message != "" {
		n.LastDrain.UpdatedAt = c.second()
		if len(body.Meta) > 0 {
			n.LastDrain.Meta = body.Meta
		}
	}
	if returns {
		n.SchedulingEligibility = api.NodeSchedulingEligible
	}
	index := c.writeNode(n, event)
	if returns {
		c.evaluateNode(n)
		c.unblock()
	}
	return index
}

// purgeNode deletes a node whatever its status. A live agent then registers anew.
func (c *Cluster) purgeNode(r *request) reply {
	n := find(c.nodes, r.id)
	if n == nil {
		return fail("node not found")
	}
	index := c.deleteNode(n)
	c.evaluateNode(n)
	if agent := c.agentOf(n.ID); agent != nil {
		c.After(c.config.Heartbeat/2, agent.announce)
	}
	return reply{value: nodeWritten{index, index}, index: index}
}

func (c *Cluster) deleteNode(n *nodeRecord) uint64 {
	c.nodes = slices.DeleteFunc(c.nodes, func(other *nodeRecord) bool { return other == n })
	return c.commit(nodesTable)
}
