package testcluster

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"sync"
	"time"
)

// Proxy stands between a client and an agent's plain HTTP API, to count the
// traffic and to fail as load balancers and networks do. It is safe for
// concurrent use.
type Proxy struct {
	URL string

	target    *url.URL
	server    *http.Server
	transport *http.Transport

	mu          sync.Mutex
	settings    proxySettings
	loseAnswer  bool
	stats       Stats
	connections int
}

type proxySettings struct {
	fault     Fault
	changed   chan struct{} // closed when the fault changes
	idleLimit time.Duration
	source    netip.Addr
	rewrite   func(*http.Response) error
	intercept func(http.ResponseWriter, *http.Request) bool
}

// NewProxy listens on a free loopback port.
func NewProxy(targetURL string) (*Proxy, error) {
	return newProxy("tcp", "127.0.0.1:0", "http://", targetURL)
}

// NewUnixProxy listens on a Unix socket, which an agent's own API cannot do.
func NewUnixProxy(path, targetURL string) (*Proxy, error) {
	return newProxy("unix", path, "unix://", targetURL)
}

func newProxy(network, address, scheme, targetURL string) (*Proxy, error) {
	target, err := url.Parse(targetURL)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen(network, address)
	if err != nil {
		return nil, err
	}
	p := &Proxy{URL: scheme + listener.Addr().String(), target: target}
	p.settings.changed = make(chan struct{})
	p.ResetStats()
	p.transport = &http.Transport{DialContext: p.dial, DisableCompression: true, MaxIdleConnsPerHost: 8}
	p.server = &http.Server{Handler: http.HandlerFunc(p.serve)}
	go func() { _ = p.server.Serve(countedListener{listener, p}) }()
	return p, nil
}

// Close stops listening and drops every connection.
func (p *Proxy) Close() error {
	defer p.transport.CloseIdleConnections()
	return p.server.Close()
}

// SetFault applies to new requests and to those in flight. Truncate and NoIndex
// alter an answer, so a blocking query meets them only when Nomad answers it.
func (p *Proxy) SetFault(fault Fault) {
	p.locked(func() {
		close(p.settings.changed)
		p.settings.fault = fault
		p.settings.changed = make(chan struct{})
	})
}

// SetIdleLimit answers 504 to a new request after d of silence; 0 lifts the limit.
func (p *Proxy) SetIdleLimit(d time.Duration) { p.locked(func() { p.settings.idleLimit = d }) }

// LoseNextWriteAnswer forwards the next write, then resets the connection.
func (p *Proxy) LoseNextWriteAnswer() { p.locked(func() { p.loseAnswer = true }) }

// SetRewrite lets rewrite change each answer, whose body is not compressed. It
// may replace the body without minding Content-Length. An error becomes a 502.
func (p *Proxy) SetRewrite(rewrite func(*http.Response) error) {
	p.locked(func() { p.settings.rewrite = rewrite })
}

// SetIntercept shows each request to intercept before any fault applies. It
// returns true if it has answered.
func (p *Proxy) SetIntercept(intercept func(http.ResponseWriter, *http.Request) bool) {
	p.locked(func() { p.settings.intercept = intercept })
}

// SetSource makes new upstream connections come from addr, such as 127.0.0.2:
// an agent limits connections by address.
func (p *Proxy) SetSource(addr netip.Addr) {
	p.locked(func() { p.settings.source = addr })
	p.transport.CloseIdleConnections()
}

func (p *Proxy) dial(ctx context.Context, network, address string) (net.Conn, error) {
	var dialer net.Dialer
	if source := p.current().source; source.IsValid() {
		dialer.LocalAddr = &net.TCPAddr{IP: source.AsSlice()}
	}
	return dialer.DialContext(ctx, network, address)
}

func (p *Proxy) current() (s proxySettings) {
	p.locked(func() { s = p.settings })
	return s
}

func (p *Proxy) locked(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f()
}
