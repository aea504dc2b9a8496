package host

import (
	"context"
	"os/exec"
	"syscall"
)

// shell runs a command in a process group of its own, out of a Ctrl-C's reach.
// cmd.exe does not follow the quoting that os/exec would apply.
func shell(ctx context.Context, command string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "cmd.exe")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		CmdLine: `cmd.exe /S /C "` + command + `"`, CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP,
	}
	return cmd
}

// runTethered runs a command from shell. Here it outlives a process that is killed.
func runTethered(cmd *exec.Cmd) error { return cmd.Run() }
