package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const (
	// lifelineSilence is how long a stream that sends something each second may send nothing.
	lifelineSilence = 5 * time.Second
	// lifelineOpening outlasts the 10 s for which an agent tries to reach a host that is off.
	lifelineOpening = 20 * time.Second
)

// Lifeline shows when a server's process ends. No answer of Nomad's has a server's start
// time, and a quick restart changes nothing in autopilot's report. But its log stream ends.
type Lifeline struct {
	// Own is set if the server is the very agent that the client talks to.
	Own bool

	client  *Client
	request call
	path    string
	stopped chan struct{}
	cancel  context.CancelFunc
}

// OpenLifeline starts to watch a server, and returns once that has answered or is known
// to be down. The result must be closed.
func (c *Client) OpenLifeline(ctx context.Context, name string) (*Lifeline, error) {
	agent, err := membersQuery.get(ctx, c)
	if err != nil && (c.config.Region == "" || !Is(err, Denied, TokenRejected)) {
		return nil, err
	}
	region := cmp.Or(c.config.Region, agent.ServerRegion)
	l := &Lifeline{
		Own: agent.ServerName == name && agent.ServerRegion == region, client: c, stopped: make(chan struct{}),
		request: call{what: fmt.Sprintf("watch server %q", name), needs: agentRead},
		path:    withParams("/v1/agent/monitor", "server_id", name+"."+region, "log_level", "error"),
	}
	// The stream outlives the attempt that opens it.
	watching, cancel := context.WithCancel(context.WithoutCancel(ctx))
	l.cancel = cancel
	defer context.AfterFunc(ctx, crash.Guard(cancel))()
	var stream io.ReadCloser
	err = c.do(ctx, l.request, func(context.Context) (err error) {
		stream, err = l.open(watching)
		if l.refusedForTarget(err) {
			return nil
		}
		return err
	})
	if err != nil {
		cancel()
		return nil, err
	}
	if stream == nil {
		close(l.stopped)
	} else {
		crash.Go(func() { l.follow(watching, stream) })
	}
	return l, nil
}

// Stopped reports whether the server has been seen not to run.
func (l *Lifeline) Stopped() bool {
	select {
	case <-l.stopped:
		return true
	default:
		return false
	}
}

// Close ends the watch.
func (l *Lifeline) Close() { l.cancel() }

// open returns once the server has sent something. The stream ends if it falls silent.
func (l *Lifeline) open(ctx context.Context) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancel(ctx)
	silence := time.AfterFunc(lifelineOpening, crash.Guard(cancel))
	ctx = context.WithValue(ctx, progressKey{}, func(int) { silence.Reset(lifelineSilence) })
	stream, err := l.client.api.Raw().Response(l.path, new(api.QueryOptions).WithContext(ctx))
	if err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(stream, make([]byte, 1)); err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	return stream, nil
}

// follow waits for the end of the stream. A proxy can end it too, so that counts only if
// a new one cannot be had for the server's own sake.
func (l *Lifeline) follow(ctx context.Context, stream io.ReadCloser) {
	for {
		if stream != nil {
			_, _ = io.Copy(io.Discard, stream)
			_ = stream.Close()
		} else if Sleep(ctx, pollEvery/5) != nil {
			return
		}
		var err error
		stream, err = l.open(ctx)
		if ctx.Err() == nil && err != nil && (l.Own || l.refusedForTarget(err)) {
			close(l.stopped)
			return
		}
	}
}

// refusedForTarget reports whether an agent has answered that it cannot reach the server.
func (l *Lifeline) refusedForTarget(err error) bool {
	if err == nil {
		return false
	}
	failure := l.client.classify(err)
	nomads := failure.Status == http.StatusInternalServerError || failure.Status == http.StatusBadRequest
	return nomads && !Is(failure, Denied, TokenRejected)
}

// CheckIsServer refuses an agent that is only a client. Asked for a server's log stream,
// that gives its own.
func (c *Client) CheckIsServer(ctx context.Context) error {
	type health struct{ Server *struct{} }
	agent, err := query[health]{call: call{what: "read the agent's health"}, path: "/v1/agent/health"}.get(ctx, c)
	if err == nil && agent.Server == nil {
		return verdict.Because(verdict.CodeUsage, verdict.Subject{}, fmt.Sprintf(
			"The agent at %s is only a client, which cannot show that a server has stopped; point -address at a server", c.address))
	}
	return err
}
