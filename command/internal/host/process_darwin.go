package host

import (
	"context"
	"errors"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Process is a hold on one process, which a later one with its ID cannot take.
type Process struct {
	pid   int
	queue int
	gone  bool
}

// OpenProcess takes hold of a process that we may signal.
func OpenProcess(pid int) (*Process, error) {
	queue, err := unix.Kqueue()
	if err != nil {
		return nil, err
	}
	unix.CloseOnExec(queue)
	watch := unix.Kevent_t{Ident: uint64(pid), Filter: unix.EVFILT_PROC, Flags: unix.EV_ADD, Fflags: unix.NOTE_EXIT}
	_, err = unix.Kevent(queue, []unix.Kevent_t{watch}, nil, nil)
	p := &Process{pid: pid, queue: queue, gone: errors.Is(err, unix.ESRCH)}
	if err != nil && !p.gone {
		return nil, err
	}
	return p, p.Signal(0)
}

func (p *Process) exited(within time.Duration) bool {
	if !p.gone {
		timeout := unix.NsecToTimespec(within.Nanoseconds())
		ready, _ := unix.Kevent(p.queue, nil, make([]unix.Kevent_t, 1), &timeout)
		p.gone = ready > 0
	}
	return p.gone
}

// Signal sends a signal, or gives ErrGone.
func (p *Process) Signal(signal syscall.Signal) error {
	if p.exited(0) {
		return ErrGone
	}
	return unix.Kill(p.pid, signal)
}

// Wait returns when the process has exited, or ctx has ended.
func (p *Process) Wait(ctx context.Context) error {
	for ctx.Err() == nil {
		if p.exited(50 * time.Millisecond) {
			return nil
		}
	}
	return ctx.Err()
}
