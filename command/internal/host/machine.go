package host

import (
	"context"
	"io"
	"os"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Machine is what a process asks of the computer that it runs on. The simulation
// runs many processes in one, and gives each a Machine of its own.
type Machine interface {
	// Self describes this process as the holder of something.
	Self(command string) model.Holder
	// Exited reports whether a holder's process is known to have ended. That can be
	// known only on its own machine, and before the next boot.
	Exited(holder model.Holder) bool
	// Runs reports whether it is known not to have ended, on the same terms.
	Runs(holder model.Holder) bool
	// BootID differs after each boot. It is empty where the system has none.
	BootID() string
	// Getenv reads this process's environment.
	Getenv(name string) string
	// Shell runs a command with some more variables, each written NAME=value. It
	// gives the exit code, or -1 if a signal ended the command.
	Shell(ctx context.Context, command string, env []string, output io.Writer) (int, error)
	// Feed is Shell for a command that is given standard input.
	Feed(ctx context.Context, command string, input []byte, output io.Writer) (int, error)
	// ShutdownLocks lists the programs that block a shutdown now.
	ShutdownLocks(ctx context.Context) ([]Lock, error)
}

// Local is the real machine.
type Local struct{}

// Getenv implements Machine.
func (Local) Getenv(name string) string { return os.Getenv(name) }

type machineKey struct{}

// With gives the context of a process that runs on a machine.
func With(ctx context.Context, machine Machine) context.Context {
	return context.WithValue(ctx, machineKey{}, machine)
}

// Of gives the machine that With put in a context, or else the real one.
func Of(ctx context.Context) Machine {
	if machine, ok := ctx.Value(machineKey{}).(Machine); ok {
		return machine
	}
	return Local{}
}
