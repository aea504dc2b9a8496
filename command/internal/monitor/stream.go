package monitor

import (
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
)

const (
	// maxQueued bounds what is kept for a reader that has stopped reading.
	maxQueued = 32 << 20
	// chunk is small enough that a slow reader's progress shows.
	chunk = 4096
)

// stream writes in the background, so that a closed or unread output can
// neither stop a wait nor change its exit code.
type stream struct {
	out io.Writer

	mu      sync.Mutex
	queue   []byte
	queued  int
	running bool
	// stalled is set once the reader has been given up on.
	stalled atomic.Bool
	// moved is signalled after each chunk.
	moved chan struct{}
}

func newStream(out io.Writer) *stream { return &stream{out: out, moved: make(chan struct{}, 1)} }

func (s *stream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queued < maxQueued {
		s.queue = append(s.queue, p...)
		s.queued = s.queued + len(p)
	}
	if !s.running {
		s.running = true
		crash.Go(s.drain)
	}
	return len(p), nil
}

func (s *stream) drain() {
	for sent := 0; ; {
		s.mu.Lock()
		s.queued -= sent
		sent = min(len(s.queue), chunk)
		data := s.queue[:sent]
		s.queue = s.queue[sent:]
		s.running = sent > 0
		s.mu.Unlock()
		select {
		case s.moved <- struct{}{}:
		default:
		}
		if sent == 0 {
			return
		}
		_, _ = s.out.Write(data)
	}
}

// pace holds a heavy writer back for as long as the reader keeps reading.
func (s *stream) pace() {
	if !s.stalled.Load() && !s.flush(maxQueued/32, readerPatience, nil) {
		s.stalled.Store(true)
	}
}

// flush waits until at most keep bytes are queued. It gives up, and says so,
// once the reader has taken nothing for patience, or when abort fires.
func (s *stream) flush(keep int, patience time.Duration, abort <-chan struct{}) bool {
	for {
		s.mu.Lock()
		queued := s.queued
		s.mu.Unlock()
		if queued <= keep {
			return true
		}
		select {
		case <-s.moved:
		case <-abort:
			return false
		case <-time.After(patience):
			return false
		}
	}
}
