package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Process is a hold on one process, which a later one with its ID cannot take.
type Process struct {
	pid int
	// pidfd is -1 before Linux 5.3, where the start time tells processes apart.
	pidfd   int
	started string
}

// OpenProcess takes hold of a process that we may signal.
func OpenProcess(pid int) (*Process, error) {
	p := &Process{pid: pid, pidfd: -1, started: startTime(pid)}
	if fd, err := unix.PidfdOpen(pid, 0); err == nil {
		p.pidfd = fd
	}
	return p, p.Signal(0)
}

// startTime is empty for a process that is gone or a zombie.
func startTime(pid int) string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The name in parentheses may itself hold spaces and parentheses.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	const state, started = 0, 19
	if len(fields) <= started || fields[state] == "Z" {
		return ""
	}
	return fields[started]
}

func (p *Process) replaced() bool { return p.started == "" || startTime(p.pid) != p.started }

// Signal sends a signal, or gives ErrGone.
func (p *Process) Signal(signal syscall.Signal) error {
	var err error
	switch {
	case p.pidfd >= 0:
		err = unix.PidfdSendSignal(p.pidfd, signal, nil, 0)
	case p.replaced():
		return ErrGone
	default:
		err = unix.Kill(p.pid, signal)
	}
	if errors.Is(err, unix.ESRCH) {
		return ErrGone
	}
	return err
}

// Wait returns when the process has exited, or ctx has ended.
func (p *Process) Wait(ctx context.Context) error {
	// The wait is cut into slices only so that ctx is noticed.
	const slice = 50 * time.Millisecond
	for ctx.Err() == nil {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(p.pidfd), Events: unix.POLLIN}}, int(slice.Milliseconds()))
		if ready > 0 || (p.pidfd < 0 && p.replaced()) {
			return nil
		}
	}
	return ctx.Err()
}
