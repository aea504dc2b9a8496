//go:build unix

package host

import (
	"log/syslog"
	"os"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
)

// OpenSyslog connects to the local syslog, or to the socket that
// NOMAD_EXT_SYSLOG_SOCKET names. Lines are sent in the background, because a
// daemon that has stopped reading, as at shutdown, would block the sender.
func OpenSyslog() (send func(monitor.Level, string), flush func(), err error) {
	var network string
	socket := os.Getenv("NOMAD_EXT_SYSLOG_SOCKET")
	if socket != "" {
		network = "unixgram"
	}
	writer, err := syslog.Dial(network, socket, syslog.LOG_DAEMON|syslog.LOG_INFO, "nomad-ext")
	if err != nil {
		return nil, nil, err
	}
	priorities := map[monitor.Level]func(string) error{
		monitor.Detail: writer.Info, monitor.Heading: writer.Notice, monitor.Warning: writer.Warning, monitor.Failure: writer.Err,
	}
	queue := make(chan func(), 4096)
	go func() {
		for job := range queue {
			job()
		}
	}()
	enqueue := func(job func()) {
		select {
		case queue <- job:
		default:
		}
	}
	send = func(level monitor.Level, line string) { enqueue(func() { _ = priorities[level](line) }) }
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
