//go:build !linux && !darwin

package host

import (
	"context"
	"errors"
	"syscall"
)

var errNoSignals = errors.New("signalling a process works only on Linux and macOS; stop the agent through its service manager")

// Process is a hold on one process. This system gives none.
type Process struct{}

// OpenProcess refuses.
func OpenProcess(int) (*Process, error) { return nil, errNoSignals }

// Signal refuses.
func (*Process) Signal(syscall.Signal) error { return errNoSignals }

// Wait refuses.
func (*Process) Wait(context.Context) error { return errNoSignals }
