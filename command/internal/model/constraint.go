package model

import "fmt"

// AllPools is the node pool of a job that may run in any.
const AllPools = "all"

// Constraint limits the nodes on which a job, group or task may run.
type Constraint struct {
	LTarget string
	RTarget string
	Operand string
}

// String gives the constraint as the scheduler reports it.
func (c Constraint) String() string { return fmt.Sprintf("%s %s %s", c.LTarget, c.Operand, c.RTarget) }

// Spread is a wish for how instances are shared among the values of a node's attribute.
// Without targets it asks for even shares.
type Spread struct {
	Attribute    string
	Weight       int
	SpreadTarget []SpreadTarget
}

// SpreadTarget is one value's share.
type SpreadTarget struct {
	Value   string
	Percent int
}

// Network is a group's request for a network.
type Network struct {
	Mode          string
	ReservedPorts []Port
	DynamicPorts  []Port
}

// Port is a port of a network.
type Port struct {
	Value       int `json:",omitempty"`
	HostNetwork string
}

// Resources is what a task asks for.
type Resources struct {
	CPU, Cores, MemoryMB int
	Devices              []struct{ Name string }
}
