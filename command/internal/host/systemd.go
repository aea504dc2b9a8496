package host

import (
	"context"
	"fmt"
	"os"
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
