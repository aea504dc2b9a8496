//go:build unix

package monitor

import (
	"log/syslog"
	"os"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
)

// OpenSyslog connects to the local syslog, or to the socket that
// NOMAD_EXT_SYSLOG_SOCKET names. Lines are sent in the background, because a
// daemon that has stopped reading, as at shutdown, would block the sender.
func OpenSyslog() (send func(Level, string), flush func(), err error) {
	var network string
	socket := os.Getenv("NOMAD_EXT_SYSLOG_SOCKET")
	if socket != "" {
		network = "unixgram"
	}
	writer, err := syslog.Dial(network, socket, syslog.LOG_DAEMON|syslog.LOG_INFO, "nomad-ext")
	if err != nil {
		return nil, nil, err
	}
	priorities := map[Level]func(string) error{
		Detail: writer.Info, Heading: writer.Notice, Warning: writer.Warning, Failure: writer.Err,
	}
	queue := make(chan func(), 4096)
	crash.Go(func() {
		for job := range queue {
			job()
		}
	})
	enqueue := func(job func()) {
		select {
		case queue <- job:
		default:
		}
	}
	send = func(level Level, line string) { enqueue(func() { _ = priorities[level](line) }) }
	flush = func() {
		sent := make(chan struct{})
		enqueue(func() { close(sent) })
		select {
		case <-sent:
		case <-time.After(300 * time.Millisecond):
		}
	}
	return send, flush, nil
}
