package testcluster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
)

// Both ranges end below the kernel's ephemeral ports, which begin at 32768.
const (
	slots            = 250
	firstAgentPort   = 14000
	portsPerAgent    = 4
	firstDynamicPort = 20000
	dynamicPerAgent  = 50
)

// StaticPort is the port for a test's job that must fit only once on a node.
const StaticPort = 9100

// staticPorts are StaticPort, and those by which a plan keeps its stand-ins apart.
var staticPorts = fmt.Sprintf("%d,64950-65000", StaticPort)

// ports is one agent's share of the machine's ports. A listener on the first
// of them is the claim: it holds across processes and users, outlasts a
// restart of the agent, and ends with the launcher.
type ports struct {
	slot  int
	claim net.Listener
}

func claimPorts() (*ports, error) {
	for _, slot := range rand.Perm(slots) {
		p := &ports{slot: slot}
		var err error
		p.claim, err = listen(p.base())
		if err != nil {
			continue
		}
		if isFree(p.http()) && isFree(p.rpc()) && isFree(p.serf()) {
			return p, nil
		}
		p.release()
	}
	return nil, errors.New("no free ports for another agent")
}

func (p *ports) release()  { _ = p.claim.Close() }
func (p *ports) base() int { return firstAgentPort + p.slot*portsPerAgent }
func (p *ports) http() int { return p.base() + 1 }
func (p *ports) rpc() int  { return p.base() + 2 }
func (p *ports) serf() int { return p.base() + 3 }

func (p *ports) dynamic() (low, high int) {
	low = firstDynamicPort + p.slot*dynamicPerAgent
	return low, low + dynamicPerAgent - 1
}

func listen(port int) (net.Listener, error) {
	return net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
}

func isFree(port int) bool {
	l, err := listen(port)
	return err == nil && l.Close() == nil
}
