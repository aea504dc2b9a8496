//go:build unix

package e2e

import (
	"os"
	"os/signal"
	"syscall"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestAHangupEndsACommandUnlessItWasIgnored(t *testing.T) {
	w := newWorld(t, 1)
	// If the tests themselves run under nohup, their children would ignore the signal
	// too. A caught signal is not inherited.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	over := w.latch("over")
	w.submit(testcluster.BatchJob("report", over.wait()))

	plain := w.start("job-wait", "-json", "report").says("report.g[0]")
	ignoring := w.command("nohup", binary, "job-wait", "report").start().says("report.g[0]")
	ignoring.signal(syscall.SIGHUP)
	plain.signal(syscall.SIGHUP)
	plain.exits(1).says("hangup").reason("interrupted")
	over.open()
	ignoring.exits(0)
}
