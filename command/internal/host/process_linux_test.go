package host

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

func TestProcess(t *testing.T) {
	for name, pidfd := range map[string]bool{"pidfd": true, "start time": false} {
		t.Run(name, func(t *testing.T) {
			// Such a name would mislead a careless reader of /proc/PID/stat.
			program := filepath.Join(t.TempDir(), "a) Z (b")
			if err := os.Symlink("/bin/sh", program); err != nil {
				t.Fatal(err)
			}
			child := exec.CommandContext(t.Context(), program, "-c", "read line")
			if _, err := child.StdinPipe(); err != nil {
				t.Fatal(err)
			}
			if err := child.Start(); err != nil {
				t.Fatal(err)
			}
			p, err := OpenProcess(child.Process.Pid)
			if err != nil {
				t.Fatal(err)
			}
			if !pidfd {
				p.pidfd = -1
				predecessor := Process{pid: p.pid, pidfd: -1, started: "1"}
				if err := predecessor.Signal(syscall.SIGKILL); !errors.Is(err, ErrGone) {
					t.Fatalf("signalling a reused ID: %v", err)
				}
			}
			brief, cancel := context.WithTimeout(t.Context(), 120*time.Millisecond)
			defer cancel()
			if p.Wait(brief) == nil {
				t.Fatal("Wait returned while the process ran")
			}
			// The child is not reaped yet: a zombie counts as gone.
			if err := errors.Join(p.Signal(syscall.SIGTERM), p.Wait(t.Context())); err != nil {
				t.Fatal(err)
			}
			_ = child.Wait()
			if err := p.Signal(0); !errors.Is(err, ErrGone) {
				t.Fatalf("signalling after the exit: %v", err)
			}
		})
	}
}
