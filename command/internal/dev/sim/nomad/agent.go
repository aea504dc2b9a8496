package nomad

import (
	"cmp"
	"maps"
	"net/http"
	"time"

	"github.com/hashicorp/nomad/api"
)

// metaDelay is how long an agent waits before it tells the servers of new metadata.
const metaDelay = 5 * time.Second

// object is a JSON object that only one answer needs.
type object = map[string]any

func (c *Cluster) version() string {
	if c.config.NoVariables {
		return "1.3.14"
	}
	return "1.11.3"
}

// forward hands a request to a node's agent, unless that is the one that was asked.
func (c *Cluster) forward(r *request, nodeID string, handle func(*Node) reply) reply {
	n := c.agentOf(nodeID)
	known := find(c.nodes, nodeID)
	switch {
	case nodeID == "" && r.Agent == nil:
		return refuse(http.StatusBadRequest, "No local Node and node_id not provided")
	case nodeID == "" || (n != nil && n == r.Agent):
		return handle(r.Agent)
	case known == nil:
		return refuse(http.StatusNotFound, "Unknown node %s", nodeID)
	case n != nil && n.connected():
		return handle(n)
	case n != nil && n.silent && !known.gone():
		return reply{never: true}
	default:
		return refuse(http.StatusNotFound, "No path to node")
	}
}

func onNode(handle func(*Node) reply) handler {
	return func(c *Cluster, r *request) reply { return c.forward(r, r.params.Get("node_id"), handle) }
}

func onInstance(handle func(*Instance, *request) reply) handler {
	return func(c *Cluster, r *request) reply {
		unknown := refuse(http.StatusNotFound, "Unknown allocation %q", r.id)
		a := find(c.allocations, r.id)
		if a == nil {
			return unknown
		}
		return c.forward(r, a.NodeID, func(*Node) reply {
			if a.instance == nil || a.instance.forgotten {
				return unknown
			}
			return handle(a.instance, r)
		})
	}
}

func (n *Node) getStats() reply {
	return reply{value: object{
		"Uptime": int64(time.Since(n.booted).Seconds()), "Timestamp": n.now().UnixNano(),
		"AllocDirStats": object{"UsedPercent": n.DiskUsed, "InodesUsedPercent": 1},
	}}
}

func (n *Node) getMeta() reply { return reply{value: object{"Meta": n.meta}} }

func (c *Cluster) putMeta(r *request, body *api.NodeMetaApplyRequest) reply {
	return c.forward(r, cmp.Or(body.NodeID, r.params.Get("node_id")), func(n *Node) reply {
		before := maps.Clone(n.meta)
		for name, value := range body.Meta {
			delete(n.meta, name)
			if value != nil {
				n.meta[name] = *value
			}
		}
		if !maps.Equal(before, n.meta) {
			c.soon(metaDelay, n.announce)
		}
		return n.getMeta()
	})
}

func (c *Cluster) getSelf(r *request) reply {
	stats := object{}
	if r.Agent != nil {
		stats["client"] = object{"node_id": r.Agent.ID}
	}
	limits := object{"GCDiskUsageThreshold": fullDisk, "GCInodeUsageThreshold": 70, "GCMaxAllocs": 50}
	return reply{value: object{"config": object{"Client": limits}, "stats": stats}}
}

func (c *Cluster) getHealth(r *request) reply {
	role := "server"
	if r.Agent != nil {
		role = "client"
	}
	return reply{value: object{role: object{"ok": true, "message": "ok"}}}
}

func (c *Cluster) getMetrics(r *request) reply {
	gauges := []object{}
	if r.Agent != nil {
		gauges = append(gauges, object{"Name": "nomad.client.uptime", "Labels": object{"node_id": r.Agent.ID}})
	}
	return reply{value: object{"Gauges": gauges}}
}
