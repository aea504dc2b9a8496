package cluster

import (
	"cmp"
	"context"
	"net"
	"slices"
	"strconv"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Canary is a canary allocation, with the addresses at which it listens.
type Canary struct {
	ID        string
	Name      string
	Namespace string
	JobID     string
	TaskGroup string
	NodeID    string
	NodeName  string
	// IP is the allocation's own, in a bridge or CNI network, and else empty.
	IP    string
	Ports []Port
}

// Port is one of an allocation's ports on its host.
type Port struct {
	Label  string
	HostIP string
	Port   int
	// To is the port inside the allocation's own network, or 0 if it is not mapped.
	To int
	// Address is HostIP and Port, as a URL needs them.
	Address string
}

type allocatedPort struct {
	Label, HostIP string
	Value, To     int
}

type allocatedNetwork struct {
	IP                          string
	ReservedPorts, DynamicPorts []allocatedPort
}

// networking is what a full allocation says of its addresses.
type networking struct {
	ID                 string
	NetworkStatus      struct{ Address string }
	AllocatedResources struct {
		Shared struct{ Ports []allocatedPort }
		// Tasks hold the ports of the older, task-level network block.
		Tasks map[string]struct{ Networks []allocatedNetwork }
	}
}

func (n *networking) ports() []Port {
	ports := []Port{}
	add := func(ip string, p allocatedPort) {
		ports = append(ports,
			Port{Label: p.Label, HostIP: ip, Port: p.Value, To: max(p.To, 0), Address: net.JoinHostPort(ip, strconv.Itoa(p.Value))})
	}
	for _, port := range n.AllocatedResources.Shared.Ports {
		add(port.HostIP, port)
	}
	for _, task := range n.AllocatedResources.Tasks {
		for _, network := range task.Networks {
			for _, port := range slices.Concat(network.ReservedPorts, network.DynamicPorts) {
				add(network.IP, port)
			}
		}
	}
	slices.SortFunc(ports, func(a, b Port) int { return cmp.Or(cmp.Compare(a.Label, b.Label), cmp.Compare(a.Port, b.Port)) })
	return ports
}

// Canaries gives the live canaries of a version of a job. They are taken from its
// deployment, since a promotion, which may be automatic, clears their own mark.
func (c *Client) Canaries(ctx context.Context, job *model.Job) ([]Canary, error) {
	type deployment struct {
		JobVersion uint64
		TaskGroups map[string]struct{ PlacedCanaries []string }
	}
	listed := jobDeploymentsQuery(job.Key())
	deployments, err := query[[]deployment]{call: listed.call, path: listed.path}.get(ctx, c)
	if err != nil {
		return nil, err
	}
	placed := map[string]bool{}
	for _, d := range deployments {
		for _, group := range d.TaskGroups {
			for _, id := range group.PlacedCanaries {
				placed[id] = placed[id] || d.JobVersion == job.Version
			}
		}
	}
	allocations, err := c.JobAllocations(ctx, job.Key())
	if err != nil {
		return nil, err
	}
	allocations = slices.DeleteFunc(allocations, func(a *model.Allocation) bool { return !placed[a.ID] || !a.Live() })
	slices.SortFunc(allocations, func(a, b *model.Allocation) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})

	canaries := make([]Canary, len(allocations))
	err = Each(ctx, allocations, func(ctx context.Context, i int, a *model.Allocation) error {
		full := allocationQuery(a.ID)
		found, err := query[*networking]{
			call: full.call, path: full.path, check: object(func(n *networking) string { return n.ID }),
		}.get(ctx, c)
		if err != nil {
			return err
		}
		canaries[i] = Canary{
			ID: a.ID, Name: a.Name, Namespace: a.Namespace, JobID: a.JobID, TaskGroup: a.TaskGroup,
			NodeID: a.NodeID, NodeName: a.NodeName, IP: found.NetworkStatus.Address, Ports: found.ports(),
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return canaries, nil
}
