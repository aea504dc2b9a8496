package reboot

import (
	"context"
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	// execLimit bounds the command that asks for the reboot.
	execLimit = time.Minute
	// shutdownGrace is how long after its command a shutdown may reach this process.
	shutdownGrace = 5 * time.Second
)

// execute lets the command finish even after a signal, since the shutdown that
// it asks for sends one to this process.
func (r *rebooter) execute(ctx context.Context) verdict.Verdict {
	subject := verdict.Subject{NodeID: r.node.ID}
	running, cancel := context.WithTimeoutCause(context.WithoutCancel(ctx), execLimit,
		verdict.Because(verdict.CodeHookFailed, subject, fmt.Sprintf("The -exec command did not end within %s", execLimit)))
	defer cancel()
	tail := host.Tail{Limit: hookLines}
	code, err := host.RunCommand(running, r.options.Exec, host.NodeEnv(r.node), tail.Add)
	failed := func(message string) verdict.Verdict {
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeHookFailed, subject, message, tail.Lines...))
	}
	switch {
	case err != nil:
		return wait.Failed(running, err)
	case code == 0:
		return verdict.Passed()
	case code > 0:
		return failed(fmt.Sprintf("The -exec command exited with code %d", code))
	case shuttingDown(ctx):
		r.session.Monitor.Tell(monitor.RebootCutOff)
		return verdict.Passed()
	default:
		return failed("The -exec command was killed, and this host is not shutting down")
	}
}

// shuttingDown reports whether this process is told to stop too. A shutdown signals
// every process, where the OOM killer or an operator picks one.
func shuttingDown(ctx context.Context) bool {
	err := cluster.Sleep(ctx, shutdownGrace)
	return err != nil && wait.Cause(ctx, err).Code == verdict.CodeInterrupted
}
