package disk

import (
	"fmt"
	"sync"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
)

// A log gets a line for each tenth of the data, but not more often than
// leastBetweenLines, nor less often than mostBetweenLines while data comes.
const (
	leastBetweenLines = 2 * time.Second
	mostBetweenLines  = 30 * time.Second
)

// progress counts the bytes that are written to it, and shows how far they have got.
type progress struct {
	monitor *monitor.Monitor
	total   int64

	mu       sync.Mutex
	done     int64
	toldDone int64
	toldAt   time.Time
}

func startProgress(m *monitor.Monitor, disk *manifest) *progress {
	p := &progress{monitor: m, toldAt: time.Now()}
	files := 0
	for _, e := range disk.entries {
		if e.mode.IsRegular() {
			files++
			p.total += e.size
		}
	}
	m.Tell(monitor.DiskHolds(p.total, files))
	m.SetPanel(p.panel)
	return p
}

func (p *progress) stop() { p.monitor.SetPanel(nil) }

func (p *progress) panel() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return []string{fmt.Sprintf("%s  %s", monitor.DiskSaved(p.done, p.total), p.monitor.Elapsed())}
}

func (p *progress) Write(data []byte) (int, error) {
	p.monitor.Progressed()
	if done, due := p.advance(int64(len(data))); due {
		p.monitor.Tell(monitor.DiskSaved(done, p.total))
	}
	return len(data), nil
}

// advance counts bytes, and reports whether a line is due.
func (p *progress) advance(bytes int64) (done int64, due bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.done += bytes
	quiet := time.Since(p.toldAt)
	if quiet < leastBetweenLines || (quiet < mostBetweenLines && p.done-p.toldDone < p.total/10) {
		return p.done, false
	}
	p.toldDone = p.done
	p.toldAt = time.Now()
	return p.done, true
}
