package stack

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// daemon is a program that runs in the background and writes to a log.
type daemon struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

func startDaemon(logPath string, cmd *exec.Cmd) (*daemon, error) {
	log, err := os.OpenFile(logPath, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stdout = log
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	d := &daemon{cmd: cmd, logPath: logPath, exited: make(chan struct{})}
	go func() {
		defer close(d.exited)
		_ = cmd.Wait()
	}()
	return d, nil
}

// await retries check until it passes or the daemon exits.
func (d *daemon) await(ctx context.Context, check func() error) error {
	var last error
	err := testcluster.WaitFor(ctx, d.cmd.Args[0], func() (bool, error) {
		select {
		case <-d.exited:
			return false, errors.New("it exited")
		default:
			last = check()
			return last == nil, nil
		}
	})
	if err != nil {
		log, _ := os.ReadFile(d.logPath)
		return fmt.Errorf("%w\nits log ends:\n%s", errors.Join(err, last), log[max(0, len(log)-3000):])
	}
	return nil
}

// end signals the daemon, if it was started, and waits until it is gone.
func (d *daemon) end(signal os.Signal) {
	if d == nil {
		return
	}
	_ = d.cmd.Process.Signal(signal)
	<-d.exited
}
