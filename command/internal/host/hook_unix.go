//go:build unix

package host

import (
	"context"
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
