package testcluster

import (
	"maps"
	"net"
	"net/http"
	"strings"
	"sync"
)

// Stats describes the traffic between a Proxy and its clients.
type Stats struct {
	Requests       int
	Writes         int   // requests that can change the cluster: no plan, no search
	BytesToClient  int64 // as on the wire, with headers and compression
	MaxConnections int
	Paths          map[string]int // requests by URL path
}

// Stats returns the traffic since the start or the last ResetStats.
func (p *Proxy) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := p.stats
	stats.Paths = maps.Clone(stats.Paths)
	return stats
}

// ResetStats starts counting afresh, from the connections that are open now.
func (p *Proxy) ResetStats() {
	p.locked(func() { p.stats = Stats{MaxConnections: p.connections, Paths: map[string]int{}} })
}

func (p *Proxy) count(r *http.Request) {
	p.locked(func() {
		p.stats.Requests++
		p.stats.Paths[r.URL.Path]++
		if isWrite(r) {
			p.stats.Writes++
		}
	})
}

func isWrite(r *http.Request) bool {
	// The only signal that we send is to no task, as a test of the token.
	question := strings.HasSuffix(r.URL.Path, "/plan") || strings.HasSuffix(r.URL.Path, "/signal") ||
		strings.HasPrefix(r.URL.Path, "/v1/search")
	return r.Method != http.MethodGet && r.Method != http.MethodHead && !question
}

type countedListener struct {
	net.Listener
	proxy *Proxy
}

func (l countedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	p := l.proxy
	p.locked(func() {
		p.connections++
		p.stats.MaxConnections = max(p.stats.MaxConnections, p.connections)
	})
	return &countedConn{Conn: conn, proxy: p}, nil
}

type countedConn struct {
	net.Conn
	proxy   *Proxy
	closing sync.Once
}

// Write counts first, so that a client that has its answer sees it in Stats.
func (c *countedConn) Write(b []byte) (int, error) {
	c.proxy.locked(func() { c.proxy.stats.BytesToClient += int64(len(b)) })
	return c.Conn.Write(b)
}

func (c *countedConn) Close() error {
	c.closing.Do(func() { c.proxy.locked(func() { c.proxy.connections-- }) })
	return c.Conn.Close()
}
