//go:build unix

package host

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"syscall"
)

// shell runs a command in a session of its own. A Ctrl-C at the terminal then
// does not reach it, a prompt fails rather than hangs, and cancelling it ends
// its children too.
func shell(ctx context.Context, command string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", command)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return cmd
}

// tetherScript reads a process group's ID, and kills the group if its input ends
// before a second line.
const tetherScript = `read -r group || exit 0; read -r _ || kill -s KILL -- "-$group"`

// runTethered runs a command from shell, and has it killed if this process is. It
// would otherwise go on beside the hook of the next run, or on a node that is back in
// service. The kernel closes the tether's input however this process ends.
func runTethered(cmd *exec.Cmd) error {
	tether := shell(context.Background(), tetherScript)
	lifeline, err := tether.StdinPipe()
	if err != nil {
		return err
	}
	if err := tether.Start(); err != nil {
		return err
	}
	// Only a signal can make the tether fail, and the hook's result counts even then.
	defer func() { _ = errors.Join(lifeline.Close(), tether.Wait()) }()

	if err := cmd.Start(); err != nil {
		return err
	}
	_, _ = fmt.Fprintln(lifeline, cmd.Process.Pid)
	err = cmd.Wait()
	_, _ = fmt.Fprintln(lifeline, "ended")
	return err
}
