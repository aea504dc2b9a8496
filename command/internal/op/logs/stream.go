package logs

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	maxLine = 16 << 10
	// batchBytes is about the most that one request fetches.
	batchBytes = 1 << 20
	// Logs have no blocking query, so reads slow down while nothing comes.
	fastest, slowest = 200 * time.Millisecond, 2 * time.Second
	// flushLag is how long Nomad's log writer may hold a task's last lines.
	flushLag = 250 * time.Millisecond
	// lastBatches bounds the final read of a task that is still running.
	lastBatches = 16
)

// source is one output of one task.
type source struct {
	allocID, task string
	stream        cluster.LogStream
}

// cursor is how far an output has been shown.
type cursor struct {
	source source
	alloc  *model.Allocation
	lines  host.LineWriter
	// shown counts the bytes shown of each file. The next byte is at offset from
	// the start of the oldest kept file, which is position within file.
	shown            map[string]int64
	offset, position int64
	file             string
	// deadAt is when the task was first seen dead, and closed is set once its
	// output has been read after that.
	deadAt time.Time
	closed bool
}

// streamer copies tasks' output to the monitor in the background.
type streamer struct {
	session wait.Session
	task    string

	mu      sync.Mutex
	latest  []*model.Allocation
	cursors []*cursor
	known   map[source]*cursor
	last    chan struct{}
	ended   sync.WaitGroup
}

func startStreamer(ctx context.Context, s wait.Session, task string) *streamer {
	st := &streamer{session: s, task: task, known: map[source]*cursor{}, last: make(chan struct{})}
	st.ended.Go(crash.Guard(func() {
		pauses := backoff.ExponentialBackOff{InitialInterval: fastest, Multiplier: 2, MaxInterval: slowest}
		for {
			select {
			case <-ctx.Done():
				return
			case <-st.last:
				if cluster.Sleep(ctx, flushLag) == nil {
					st.round(ctx, true)
				}
				return
			case <-time.After(pauses.NextBackOff()):
				if st.round(ctx, false) {
					pauses.Reset()
				}
			}
		}
	}))
	return st
}

// follow notes the latest state of the allocations whose output is wanted.
func (st *streamer) follow(allocations []*model.Allocation) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.latest = slices.Clone(allocations)
	for _, a := range allocations {
		for _, task := range a.TaskNames() {
			if a.TaskStates[task].StartedAt.IsZero() || (st.task != "" && task != st.task) {
				continue
			}
			for _, stream := range []cluster.LogStream{cluster.Stdout, cluster.Stderr} {
				if from := (source{a.ID, task, stream}); st.known[from] == nil {
					st.known[from] = st.newCursor(a, from)
					st.cursors = append(st.cursors, st.known[from])
				}
			}
		}
	}
}

func (st *streamer) newCursor(a *model.Allocation, from source) *cursor {
	label := fmt.Sprintf("%s %s", st.session.Monitor.Names().ID(a.ID), from.task)
	return &cursor{
		source: from, alloc: a, shown: map[string]int64{},
		lines: host.LineWriter{Limit: maxLine, OnLine: func(line string) { st.session.Monitor.Log(label, line) }},
	}
}

// finish returns once every output has been shown to its last line.
func (st *streamer) finish() {
	close(st.last)
	st.ended.Wait()
}

// round reads each open output once, and reports whether any had news.
func (st *streamer) round(ctx context.Context, final bool) (news bool) {
	st.mu.Lock()
	open := slices.DeleteFunc(slices.Clone(st.cursors), func(c *cursor) bool { return c.closed })
	alive := map[source]bool{}
	for _, a := range st.latest {
		for task, state := range a.TaskStates {
			alive[source{allocID: a.ID, task: task}] = state.State != model.TaskDead
		}
	}
	st.mu.Unlock()

	// One at a time, so that the wait itself never queues for a connection, and
	// an earlier attempt's lines come before a later one's.
	for _, c := range open {
		running, listed := alive[source{allocID: c.source.allocID, task: c.source.task}]
		if dead := listed && !running; !dead {
			c.deadAt = time.Time{}
		} else if c.deadAt.IsZero() {
			c.deadAt = time.Now()
		}
		over := final || (!c.deadAt.IsZero() && time.Since(c.deadAt) > flushLag)
		read, err := c.advance(ctx, st.session.Client)
		news = news || read > 0
		for batches := 1; over && err == nil && read >= batchBytes/2 && (!running || batches < lastBatches); batches++ {
			read, err = c.advance(ctx, st.session.Client)
		}
		c.closed = over || cluster.Is(err, cluster.Denied, cluster.TokenRejected)
		if c.closed {
			c.lines.Flush()
			if err != nil && ctx.Err() == nil {
				unavailable(st.session, c.alloc, err)
			}
		}
	}
	return news
}

// advance shows the next batch of an output, and gives how many bytes it read.
// Offsets count from the oldest file that Nomad keeps, so they shift when it
// deletes one. Each read therefore starts one byte early, and if that byte is not
// in the expected file, reading starts over and skips what was shown.
func (c *cursor) advance(ctx context.Context, client *cluster.Client) (read int, err error) {
	defer crash.Into(&err)
	overlap := min(c.offset, 1)
	frames, err := client.Logs(ctx, c.alloc, c.source.task, c.source.stream, c.offset-overlap, batchBytes)
	if err != nil {
		return 0, err
	}
	if overlap == 1 && (len(frames) == 0 || frames[0].File != c.file) {
		c.offset = 0
		c.file = ""
		return c.advance(ctx, client)
	}
	for _, frame := range frames {
		data := frame.Data[overlap:]
		overlap = 0
		if frame.File != c.file {
			c.file = frame.File
			c.position = 0
		}
		repeat := min(max(c.shown[c.file]-c.position, 0), int64(len(data)))
		_, _ = c.lines.Write(data[repeat:])
		c.position = c.position + int64(len(data))
		c.offset = c.offset + int64(len(data))
		read = read + len(data)
		c.shown[c.file] = max(c.shown[c.file], c.position)
	}
	return read, nil
}
