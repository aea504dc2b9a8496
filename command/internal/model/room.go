package model

import "slices"

// Room is an amount of a node's resources.
type Room struct{ MHz, MemoryMB, DiskMB int }

// Plus adds some times another amount, or takes it away.
func (r Room) Plus(times int, other Room) Room {
	return Room{r.MHz + times*other.MHz, r.MemoryMB + times*other.MemoryMB, r.DiskMB + times*other.DiskMB}
}

// Holds reports whether another amount fits into this one.
func (r Room) Holds(other Room) bool {
	return other.MHz <= r.MHz && other.MemoryMB <= r.MemoryMB && other.DiskMB <= r.DiskMB
}

// NodeResources is what a node has, or keeps back from the scheduler.
type NodeResources struct {
	CPU    struct{ CPUShares, TotalCPUCores int }
	Memory struct{ MemoryMB int }
	Disk   struct{ DiskMB int }
}

func (r NodeResources) room() Room { return Room{r.CPU.CPUShares, r.Memory.MemoryMB, r.Disk.DiskMB} }

// Room is what a full node offers when it is empty.
func (n *Node) Room() Room { return n.NodeResources.room().Plus(-1, n.ReservedResources.room()) }

// RoomOn is what one instance of the group takes on a full node. Tasks that never
// run at the same time share their room.
func (g *TaskGroup) RoomOn(node *Node) Room {
	cpu := node.NodeResources.CPU
	perCore := cpu.CPUShares / max(cpu.TotalCPUCores, 1)
	var before, during, after Room
	for _, task := range g.Tasks {
		asked := Room{MHz: task.Resources.CPU + task.Resources.Cores*perCore, MemoryMB: task.Resources.MemoryMB}
		if task.RunsFirst() {
			before = before.Plus(1, asked)
		}
		if task.RunsLast() {
			after = after.Plus(1, asked)
		} else if !task.RunsFirst() || task.Sidecar() {
			during = during.Plus(1, asked)
		}
	}
	return Room{
		MHz:      max(before.MHz, during.MHz, after.MHz),
		MemoryMB: max(before.MemoryMB, during.MemoryMB, after.MemoryMB),
		DiskMB:   g.EphemeralDisk.SizeMB,
	}
}

// StaticPorts lists the ports that only one instance on a node can have.
func (g *TaskGroup) StaticPorts() (ports []Port) {
	for _, network := range g.Networks {
		ports = append(ports, network.ReservedPorts...)
	}
	return ports
}

// SharesPort reports whether two groups ask for the same static port.
func (g *TaskGroup) SharesPort(other *TaskGroup) bool {
	theirs := other.StaticPorts()
	return slices.ContainsFunc(g.StaticPorts(), func(port Port) bool { return slices.Contains(theirs, port) })
}
