package e2e

import (
	"bytes"
	"crypto/rand"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
)

// listen stands in for systemd, to which a command reports what it waits for.
func (p *process) listen() {
	if slices.ContainsFunc(p.cmd.Env, func(v string) bool { return strings.HasPrefix(v, "NOTIFY_SOCKET=") }) {
		return
	}
	path := filepath.Join(filepath.Dir(binary), rand.Text()[:8])
	socket, err := net.ListenPacket("unixgram", path)
	p.w.must(err)
	p.w.t.Cleanup(func() { _ = socket.Close() })
	p.w.must(os.Chmod(path, 0o666))
	p.cmd.Env = append(p.cmd.Env, "NOTIFY_SOCKET="+path)
	p.looks = &atomic.Int64{}
	go func() {
		message := make([]byte, 4096)
		for {
			n, _, err := socket.ReadFrom(message)
			if err != nil {
				return
			}
			// A command that Nomad has never answered has no status, and says that it retries.
			if bytes.Contains(message[:n], []byte("waiting: ")) || strings.Contains(p.stderr.String(), "retrying") {
				p.looks.Add(1)
			}
		}
	}()
}

// detectRaces swaps in the binary with the race detector, if the test is one for it.
func (p *process) detectRaces() {
	if !wantsRaceBinary() {
		return
	}
	p.cmd.Path = raceBinary
	p.cmd.Env = append(p.cmd.Env, "GORACE=atexit_sleep_ms=0")
	// The exit code would not tell of a process that is killed.
	p.w.t.Cleanup(func() {
		if strings.Contains(p.stderr.String(), "DATA RACE") {
			p.w.t.Error(p.stderr.String())
		}
	})
}
