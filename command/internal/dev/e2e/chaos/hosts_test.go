package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// part is what a host runs. Where hosts are servers, a client and a server share a name.
type part string

const (
	clientPart part = "client"
	serverPart part = "server"
)

const (
	downtime = 700 * time.Millisecond
	// serverLag lets a host's node be ready well before its server is.
	serverLag = 4 * time.Second
)

// isDown reports whether a part of a host is switched off, after some lines.
func isDown(lines []line, name string, which part) bool {
	for _, l := range slices.Backward(lines) {
		if (l.what == wentOff || l.what == cameOn) && l.alloc == name && part(l.task) == which {
			return l.what == wentOff
		}
	}
	return false
}

func (s sight) isOff(name string) bool { return isDown(s.lines, name, clientPart) }
func (r *run) isOff(name string) bool  { return isDown(r.journal.read(), name, clientPart) }

func (r *run) partOf(name string, which part) *testcluster.Agent {
	if which == serverPart {
		return r.cluster.Server(name)
	}
	return r.agent(name)
}

// cutPower ends parts of a host at once: the agents, and with a client its tasks.
func (r *run) cutPower(name string, parts ...part) error {
	r.power.Lock()
	defer r.power.Unlock()
	var err error
	for _, which := range parts {
		agent := r.partOf(name, which)
		if agent == nil {
			continue
		}
		instances := r.glance().instances
		err = errors.Join(err, r.journal.write(wentOff, string(which), "", name), agent.Kill())
		for _, i := range instances {
			if which == clientPart && i.node == name {
				i.destroy()
			}
		}
	}
	return err
}

// destroy kills an instance's processes, and first their executors, so that Nomad learns
// of no exit.
func (i *instance) destroy() {
	for _, p := range i.tasks {
		i.killExecutor(p)
		// An executor makes each task the leader of a process group.
		if i.owns(p.pid) {
			_ = syscall.Kill(-p.pid, syscall.SIGKILL)
		}
	}
}

func (i *instance) killExecutor(p process) {
	arguments, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", p.parent))
	if strings.Contains(string(arguments), "\x00executor\x00") && strings.Contains(string(arguments), i.id) {
		_ = syscall.Kill(p.parent, syscall.SIGKILL)
	}
}

// boot starts a part of a host, if it is off.
func (r *run) boot(name string, which part) error {
	if !isDown(r.journal.read(), name, which) {
		return nil
	}
	return errors.Join(r.journal.write(cameOn, string(which), "", name), r.partOf(name, which).Restart(context.Background()))
}

// switchOff does to a host what "&& poweroff" would, unless that would end quorum, which
// the harness needs too.
func (r *run) switchOff(a *attempt, name string, parts ...part) error {
	r.decision.Lock()
	defer r.decision.Unlock()
	if !slices.Contains(parts, serverPart) || r.cluster.Server(name) == nil {
		return r.cutPower(name, parts...)
	}
	if missing := r.missingVoter(name); missing != "" {
		if a.command.guards {
			a.charge(finding{kind: "quorum would have ended", detail: name + " was let go without " + missing})
		}
		parts = slices.DeleteFunc(slices.Clone(parts), func(which part) bool { return which == serverPart })
	}
	return r.cutPower(name, parts...)
}

// missingVoter names a server, other than the given one, that is off or has no vote.
func (r *run) missingVoter(but string) string {
	lines := r.journal.read()
	others := slices.DeleteFunc(slices.Clone(r.cluster.Servers), func(a *testcluster.Agent) bool { return a.Name == but })
	if off := first(others, func(a *testcluster.Agent) bool { return isDown(lines, a.Name, serverPart) }); off != nil {
		return off.Name
	}
	raft, err := r.cluster.API.Operator().RaftGetConfiguration(nil)
	if err != nil {
		return ""
	}
	for _, other := range others {
		votes := false
		for _, member := range raft.Servers {
			votes = votes || (member.Address == other.RPCAddr() && member.Voter)
		}
		if !votes {
			return other.Name
		}
	}
	return ""
}

// switchOn boots all that is off, and waits until it works.
func (r *run) switchOn() error {
	var boots errgroup.Group
	for _, agent := range r.cluster.Clients {
		boots.Go(func() error {
			return errors.Join(r.boot(agent.Name, serverPart), r.boot(agent.Name, clientPart), r.awaitClient(agent))
		})
	}
	if err := boots.Wait(); err != nil || len(r.cluster.Servers) == 1 {
		return err
	}
	return persist("every server's vote", func() error {
		if voters := r.cluster.Voters(); len(voters) < len(r.cluster.Servers) {
			return fmt.Errorf("only %v vote", voters)
		}
		return nil
	})
}

func hooks(lines []line) []line {
	return slices.DeleteFunc(slices.Clone(lines), func(l line) bool { return l.what != hooked })
}

// isRebooting reports whether a hook has asked for a reboot that is not over.
func (r *run) isRebooting() bool { return len(hooks(r.journal.read())) > int(r.reboots.Load()) }

// obeyHooks carries out the reboots that hooks ask for, while commands run.
func (r *run) obeyHooks(running context.Context) error {
	var reboots errgroup.Group
	for seen := int(r.reboots.Load()); !pause(running, poll/3); {
		for _, l := range hooks(r.journal.read())[seen:] {
			seen++
			reboots.Go(func() error {
				defer r.reboots.Add(1)
				return r.reboot(l.alloc, part(l.task))
			})
		}
	}
	return reboots.Wait()
}

// reboot restarts a server, or with clientPart a whole host.
func (r *run) reboot(name string, which part) error {
	var by *attempt
	for _, a := range r.launched() {
		if a.command.reboots && slices.Contains(a.command.hosts, name) {
			by = a
		}
	}
	if by == nil {
		return fmt.Errorf("a hook ran for %s, which no command named", name)
	}
	parts := []part{serverPart}
	if which == clientPart {
		parts = append(parts, clientPart)
		r.judgeHook(by, name)
	}
	isOwn := by.name() == "node-reboot"
	if isOwn {
		<-by.ended
	}
	time.Sleep(downtime / 2)
	if err := r.switchOff(by, name, parts...); err != nil {
		return err
	}
	time.Sleep(downtime)
	if which == serverPart {
		return r.boot(name, serverPart)
	}
	if err := r.boot(name, clientPart); err != nil {
		return err
	}
	if isOwn {
		if _, err := r.launch(r.bootUnit(r.agent(name)), launching{round: by.round}); err != nil {
			return err
		}
	}
	if r.cluster.Server(name) != nil {
		time.Sleep(serverLag)
	}
	return r.boot(name, serverPart)
}
