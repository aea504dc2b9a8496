package sim

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/sim/nomad"
)

// loopback is every process's NOMAD_ADDR. No real connection is ever made.
const loopback = "127.0.0.1:4646"

// message is something that a process wants of the world.
type message struct {
	process *Process
	// order sorts a process's messages of one instant.
	order string
	act   func()
	// from is set in place of those for a request, which may not be whole yet.
	from *connection
}

func (p *Process) send(m message) {
	m.process = p
	p.world.mu.Lock()
	p.world.inbox = append(p.world.inbox, m)
	p.world.mu.Unlock()
	select {
	case p.world.knock <- struct{}{}:
	default:
	}
}

// readInbox queues what the processes have sent, in an order that chance has no part in.
func (w *World) readInbox() {
	w.mu.Lock()
	inbox := w.inbox
	w.inbox = nil
	w.mu.Unlock()
	for i, m := range inbox {
		if m.from != nil {
			inbox[i].order, inbox[i].act = m.from.takeRequest()
		}
	}
	slices.SortFunc(inbox, func(a, b message) int {
		return cmp.Or(cmp.Compare(a.process.pid, b.process.pid), cmp.Compare(a.order, b.order))
	})
	for _, m := range inbox {
		if m.act != nil {
			m.process.deliver(m.act)
		}
	}
}

// connection carries a process's requests to the world, which answers each in one piece.
// Unlike net.Pipe, it needs no goroutine at the far end.
type connection struct {
	process *Process
	address string
	answers chan []byte
	unread  []byte
	closed  chan struct{}
	closing sync.Once
	// request is guarded by the world's mutex.
	request []byte
}

func (p *Process) dial(_ context.Context, _, address string) (net.Conn, error) {
	return &connection{process: p, address: address, answers: make(chan []byte, 1), closed: make(chan struct{})}, nil
}

func (c *connection) Write(data []byte) (int, error) {
	w := c.process.world
	if w.over.Load() {
		c.refuse()
		return len(data), nil
	}
	w.mu.Lock()
	first := len(c.request) == 0
	c.request = append(c.request, data...)
	w.mu.Unlock()
	if first {
		c.process.send(message{from: c})
	}
	return len(data), nil
}

// refuse gives a dead process an answer that is final, so that it tries nothing again.
func (c *connection) refuse() {
	select {
	case c.answers <- []byte("HTTP/1.1 410 Gone\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"):
	default:
	}
}

func (c *connection) Read(into []byte) (int, error) {
	if len(c.unread) == 0 {
		select {
		case c.unread = <-c.answers:
		case <-c.closed:
			return 0, io.EOF
		}
	}
	n := copy(into, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *connection) Close() error {
	c.closing.Do(func() { close(c.closed) })
	return nil
}

func (c *connection) isClosed() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

func (c *connection) LocalAddr() net.Addr            { return &net.UnixAddr{Name: c.process.hostname} }
func (c *connection) RemoteAddr() net.Addr           { return &net.UnixAddr{Name: c.address} }
func (*connection) SetDeadline(time.Time) error      { return nil }
func (*connection) SetReadDeadline(time.Time) error  { return nil }
func (*connection) SetWriteDeadline(time.Time) error { return nil }

// agent gives the node that the address leads to, or nil for a server.
func (c *connection) agent() *nomad.Node {
	for _, n := range c.process.world.Nodes() {
		if n.Address == c.address {
			return n
		}
	}
	return c.process.host
}

// takeRequest gives the serving of the request that has been written, or nil. One
// that was given up in the same instant is dropped, since it is chance whether it left.
func (c *connection) takeRequest() (order string, serve func()) {
	w := c.process.world
	w.mu.Lock()
	text := c.request
	c.request = nil
	w.mu.Unlock()
	if c.isClosed() {
		return "", nil
	}
	w.unanswered[c] = true
	parsed, err := http.ReadRequest(bufio.NewReaderSize(bytes.NewReader(text), len(text)))
	if err != nil {
		w.Fatalf("%s sent something that is not a request: %v", c.process, err)
	}
	body, err := io.ReadAll(parsed.Body)
	if err != nil {
		w.Fatalf("%s sent part of a request: %v", c.process, err)
	}
	request := nomad.Request{
		Agent: c.agent(), Method: parsed.Method, URL: parsed.URL, Token: parsed.Header.Get("X-Nomad-Token"), Body: body,
	}
	if !c.process.world.Answers(request.Agent) {
		// This is refused at once, because net/http would try its other idle connections one by one.
		w.After(0, func() { _ = c.Close() })
		return "", nil
	}
	return string(text), func() { c.serve(request) }
}

// isWrite leaves out the two calls that the product makes with PUT only to ask something.
func isWrite(r nomad.Request) bool {
	return r.Method != http.MethodGet && !strings.HasSuffix(r.URL.Path, "/plan") && !strings.HasSuffix(r.URL.Path, "/signal")
}

func (c *connection) serve(request nomad.Request) {
	p := c.process
	w := p.world
	cutOff := (request.Agent != nil && request.Agent.Silent()) || (p.host != nil && p.host.Silent())
	if !c.process.world.Answers(request.Agent) && !cutOff {
		_ = c.Close()
	}
	if cutOff || c.isClosed() {
		return
	}
	if !isWrite(request) {
		p.Requests++
		if *traceReads {
			w.Note("%d reads %s", p.pid, request.URL)
		}
		w.Serve(request, func(response nomad.Response) { p.whenAwake(func() { c.answer(request, response) }) })
		return
	}
	fault := cmp.Or(p.faults[p.Writes+1], &writeFault{})
	fault.reached = true
	if before := fault.before; before != nil {
		fault.before = nil
		before()
		if p.thaw != nil {
			p.whenAwake(func() { c.serve(request) })
			return
		}
	}
	p.Requests++
	p.Writes++
	w.Serve(request, func(response nomad.Response) {
		body := bytes.TrimSpace(request.Body)
		w.Note("%d write %d: %s %s %.300s: %d", p.pid, p.Writes, request.Method, request.URL, body, response.Status)
		if fault.after != nil {
			fault.after()
		}
		if fault.loseAnswer {
			w.Note("%d loses the answer", p.pid)
			_ = c.Close()
		}
		p.whenAwake(func() { c.answer(request, response) })
	})
}

func (c *connection) answer(request nomad.Request, response nomad.Response) {
	if c.isClosed() || (request.Agent != nil && request.Agent.Silent()) {
		return
	}
	if !c.process.world.Answers(request.Agent) {
		_ = c.Close()
		return
	}
	if response.Lasts != nil {
		c.answers <- append([]byte("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n"), response.Body...)
		c.stream(request, response, 1)
		return
	}
	delete(c.process.world.unanswered, c)
	text := bytes.NewBuffer(make([]byte, 0, 256+len(response.Body)))
	fmt.Fprintf(text, "HTTP/1.1 %d %s\r\n", response.Status, http.StatusText(response.Status))
	fmt.Fprintf(text, "Content-Length: %d\r\n", len(response.Body))
	_ = response.Header.Write(text)
	text.WriteString("\r\n")
	text.Write(response.Body)
	c.answers <- text.Bytes()
}

// stream repeats an answer each second, and ends it soon after its source or its agent stops.
func (c *connection) stream(request nomad.Request, response nomad.Response, tick int) {
	const ticksASecond = 5
	w := c.process.world
	w.After(time.Second/ticksASecond, func() {
		if c.process.ended || c.isClosed() || !response.Lasts() || !w.Answers(request.Agent) {
			c.process.whenAwake(func() { _ = c.Close() })
			return
		}
		if tick%ticksASecond == 0 && len(c.answers) == 0 {
			c.answers <- response.Body
		}
		c.stream(request, response, tick+1)
	})
}
