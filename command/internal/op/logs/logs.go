// Package logs shows tasks' output beside a wait. Nothing here changes a verdict.
package logs

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	// DefaultTail and MaxTail are in lines.
	DefaultTail = 20
	MaxTail     = 10_000
	// maxTails bounds the failed tasks whose output is shown.
	maxTails = 5
	// maxTailBytes bounds what is read of one output to find its last lines.
	maxTailBytes = 4 << 20
)

// Options are the -logs and -tail flags.
type Options struct {
	Stream bool
	Tail   int
	// Task narrows the stream to one task.
	Task string
}

// Tail is the end of a failed task's output.
type Tail struct {
	AllocID string
	Task    string
	Stderr  []string
	Stdout  []string
}

// Wait waits for step's verdict, streaming the output of the allocations that it
// traces if asked to, and then shows the last lines of those that failed.
func Wait(ctx context.Context, s wait.Session, options Options, step observe.Step) (verdict.Verdict, []Tail) {
	if !options.Stream {
		v := s.Until(ctx, step)
		return v, tails(ctx, s, v, options)
	}
	streamer := startStreamer(ctx, s, options.Task)
	v := s.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		v, err := step(ctx, o)
		streamer.follow(v.Traced)
		return v, err
	})
	streamer.finish()
	return v, tails(ctx, s, v, options)
}

func unavailable(s wait.Session, a *model.Allocation, err error) {
	subject := verdict.AboutAllocation(a)
	if cluster.Is(err, cluster.Denied, cluster.TokenRejected) {
		subject = verdict.Subject{Namespace: a.Namespace}
	}
	s.Monitor.Warn(verdict.Because(verdict.CodeLogsUnavailable, subject, err.Error()))
}

// tails reads and shows the last lines of the tasks to blame for a failure.
func tails(ctx context.Context, s wait.Session, v verdict.Verdict, options Options) []Tail {
	found := []Tail{}
	ids := s.Monitor.Names()
	omitted := 0
	for _, a := range judge.Blamed(v) {
		for _, task := range judge.Culprits(a) {
			if options.Tail == 0 || ctx.Err() != nil || a.TaskStates[task].StartedAt.IsZero() {
				continue
			}
			if len(found) == maxTails {
				omitted++
				continue
			}
			tail, err := readTail(ctx, s.Client, a, task, options.Tail)
			if err != nil {
				if ctx.Err() == nil {
					unavailable(s, a, err)
				}
				return found
			}
			found = append(found, tail)
			if len(tail.Stderr)+len(tail.Stdout) == 0 {
				s.Monitor.Tell(monitor.LogEmpty(a, task))
			}
			s.Monitor.Excerpt(fmt.Sprintf("Last standard error of task %q of %q:", task, ids.ID(a.ID)), tail.Stderr)
			s.Monitor.Excerpt(fmt.Sprintf("Last standard output of task %q of %q:", task, ids.ID(a.ID)), tail.Stdout)
		}
	}
	if omitted > 0 {
		s.Monitor.Tell(monitor.LogsOmitted(omitted))
	}
	return found
}

func readTail(ctx context.Context, client *cluster.Client, a *model.Allocation, task string, count int) (tail Tail, err error) {
	tail = Tail{AllocID: a.ID, Task: task}
	tail.Stderr, err = lastLines(ctx, client, a, task, cluster.Stderr, count)
	if err == nil {
		tail.Stdout, err = lastLines(ctx, client, a, task, cluster.Stdout, count)
	}
	return tail, err
}

// lastLines reads further and further back until it has whole lines. Nomad's own
// tail guesses at 120 bytes a line.
func lastLines(
	ctx context.Context, client *cluster.Client, a *model.Allocation, task string, stream cluster.LogStream, count int,
) ([]string, error) {
	for size := 16 << 10; ; size *= 4 {
		frames, err := client.Logs(ctx, a, task, stream, -int64(size), 2*size)
		if err != nil {
			return nil, err
		}
		var data []byte
		for _, frame := range frames {
			data = append(data, frame.Data...)
		}
		if len(data) < size || size >= maxTailBytes || bytes.Count(data, []byte("\n")) > count {
			lines := slices.AppendSeq([]string{}, strings.Lines(string(data)))
			lines = lines[max(0, len(lines)-count):]
			for i, line := range lines {
				lines[i] = strings.TrimRight(line[:min(len(line), maxLine)], "\r\n")
			}
			return lines, nil
		}
	}
}
