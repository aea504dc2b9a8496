package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
)

const (
	notifyEvery = 500 * time.Millisecond
	maxStatus   = 1000
	// extension is how far ahead the unit's timeout is pushed each time.
	extension = 30 * time.Second
	// stalledAfter is how long a wait may show no progress and still be given
	// more time. It is twice Nomad's default healthy_deadline.
	stalledAfter = 10 * time.Minute
)

// NotifySystemd keeps the unit's status line current, and extends its timeout
// while the wait makes progress, never beyond ctx's deadline. It does nothing
// outside a unit that listens. The result clears the status.
func NotifySystemd(ctx context.Context, status func() (line string, idle time.Duration)) (stop func()) {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan struct{})
	crash.Go(func() {
		defer close(ended)
		ticker := time.NewTicker(notifyEvery)
		defer ticker.Stop()
		for {
			line, idle := status()
			_, _ = daemon.SdNotify(false, notification(ctx, line, idle))
			select {
			case <-ticker.C:
			case <-ctx.Done():
				_, _ = daemon.SdNotify(false, "STATUS=")
				return
			}
		}
	})
	return func() {
		cancel()
		select {
		case <-ended:
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func notification(ctx context.Context, line string, idle time.Duration) string {
	// systemd drops a message of 4096 bytes, and with it the extension. A newline
	// would start another assignment.
	line = strings.ToValidUTF8(line[:min(len(line), maxStatus)], "")
	message := "STATUS=" + strings.NewReplacer("\n", " ", "\x00", " ").Replace(line)
	extend := extension
	if deadline, ok := ctx.Deadline(); ok {
		extend = min(extend, time.Until(deadline))
	}
	if idle < stalledAfter && extend > 0 {
		message += fmt.Sprintf("\nEXTEND_TIMEOUT_USEC=%d", extend.Microseconds())
	}
	return message
}

// Restarting reports whether the systemd unit that runs this process is being
// restarted, rather than stopped or taken down with the machine. ExecStop's
// environment is the same in all three cases; only the job queue differs.
func Restarting(ctx context.Context) (bool, error) {
	cgroups, _ := os.ReadFile("/proc/self/cgroup")
	unit := unitOf(string(cgroups))
	if unit == "" {
		return false, errors.New("this process is not part of a systemd service")
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	jobs, err := exec.CommandContext(ctx, "systemctl", "list-jobs", "--no-legend", "--no-pager", "--full").Output()
	if err != nil {
		return false, fmt.Errorf("systemctl list-jobs: %w", err)
	}
	// It exits non-zero in every state but "running".
	state, _ := exec.CommandContext(ctx, "systemctl", "is-system-running").Output()
	return strings.TrimSpace(string(state)) != "stopping" && restartQueued(string(jobs), unit), nil
}

// unitOf reads only the hierarchies in which systemd tracks its units. With
// cgroups v1, the others can hold a container's unit on the outer host.
func unitOf(cgroups string) string {
	for line := range strings.Lines(cgroups) {
		if !strings.HasPrefix(line, "0::") && !strings.Contains(line, ":name=systemd:") {
			continue
		}
		for _, name := range slices.Backward(strings.Split(strings.TrimSpace(line), "/")) {
			if strings.HasSuffix(name, ".service") && !strings.HasPrefix(name, "user@") {
				return name
			}
		}
	}
	return ""
}

func restartQueued(jobs, unit string) bool {
	for line := range strings.Lines(jobs) {
		if fields := strings.Fields(line); len(fields) >= 3 && fields[1] == unit {
			return fields[2] == "restart" || fields[2] == "try-restart"
		}
	}
	return false
}
