// Package scripted serves a test's own answers to the real API client over
// in-memory connections, so that it works under testing/synctest.
package scripted

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"
)

// Server stands in for an agent. It holds objects by URL path, and blocks on
// them as Nomad does.
type Server struct {
	accepted chan net.Conn
	closed   chan struct{}

	mu             sync.Mutex
	objects        map[string]object
	index          uint64
	changed        chan struct{}
	fault          Fault
	requests       []string
	open, mostOpen int
}

type object struct {
	value any
	index uint64
}

// Fault answers in the server's place. It may call serve for the true answer.
type Fault func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc)

// Status is the fault that answers every request alike.
func Status(code int, body string) Fault {
	return func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
		w.WriteHeader(code)
		_, _ = w.Write([]byte(body))
	}
}

// Silence is the fault that never answers.
func Silence(_ http.ResponseWriter, r *http.Request, _ http.HandlerFunc) { <-r.Context().Done() }

// Hangup is the fault that closes the connection.
func Hangup(http.ResponseWriter, *http.Request, http.HandlerFunc) { panic(http.ErrAbortHandler) }

// New starts a server, which ends with the test.
func New(t *testing.T) *Server {
	s := &Server{
		accepted: make(chan net.Conn), closed: make(chan struct{}),
		objects: map[string]object{}, changed: make(chan struct{}), index: 1,
	}
	server := &http.Server{Handler: http.HandlerFunc(s.handle), ConnState: s.count}
	go func() { _ = server.Serve(listener{s}) }()
	t.Cleanup(func() { _ = server.Close() })
	return s
}

// Dial connects to the server, whatever the address.
func (s *Server) Dial(ctx context.Context, _, _ string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case s.accepted <- far:
		return near, nil
	case <-s.closed:
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Set stores the answer for a path, and wakes the queries that block on it.
func (s *Server) Set(path string, value any) {
	s.locked(func() {
		s.index++
		s.objects[path] = object{value, s.index}
		close(s.changed)
		s.changed = make(chan struct{})
	})
}

// SetFault applies to new requests; nil lifts it.
func (s *Server) SetFault(fault Fault) { s.locked(func() { s.fault = fault }) }

// Requests gives the method and path of each request so far.
func (s *Server) Requests() (requests []string) {
	s.locked(func() { requests = append(requests, s.requests...) })
	return requests
}

// MostConnections is the most that were open at once.
func (s *Server) MostConnections() (most int) {
	s.locked(func() { most = s.mostOpen })
	return most
}

func (s *Server) handle(w http.ResponseWriter, r *http.Request) {
	var fault Fault
	s.locked(func() {
		fault = s.fault
		s.requests = append(s.requests, r.Method+" "+r.URL.Path)
	})
	if fault != nil {
		fault(w, r, s.serve)
	} else {
		s.serve(w, r)
	}
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	after, _ := strconv.ParseUint(r.FormValue("index"), 10, 64)
	wait, _ := time.ParseDuration(r.FormValue("wait"))
	var found object
	for timeout, blocking := time.After(wait), true; blocking; {
		var changed chan struct{}
		s.locked(func() {
			found = s.objects[r.URL.Path]
			changed = s.changed
		})
		if after == 0 || found.index > after {
			break
		}
		select {
		case <-changed:
		case <-timeout:
			blocking = false
		case <-r.Context().Done():
			return
		}
	}
	if found.value == nil {
		http.Error(w, "alloc not found", http.StatusNotFound)
		return
	}
	w.Header().Set("X-Nomad-Index", strconv.FormatUint(found.index, 10))
	w.Header().Set("X-Nomad-LastContact", "0")
	_ = json.NewEncoder(w).Encode(found.value)
}

func (s *Server) count(_ net.Conn, state http.ConnState) {
	s.locked(func() {
		s.open += map[http.ConnState]int{http.StateNew: 1, http.StateClosed: -1}[state]
		s.mostOpen = max(s.mostOpen, s.open)
	})
}

func (s *Server) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

type listener struct{ *Server }

func (l listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l listener) Close() error {
	close(l.closed)
	return nil
}

func (listener) Addr() net.Addr { return &net.UnixAddr{Name: "scripted"} }
