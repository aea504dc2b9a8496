// Package cluster holds all traffic with Nomad: resolving names, reading,
// watching, writing and retrying.
package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/semaphore"
)

const (
	// maxWatches bounds the blocking queries, and maxReads the other requests
	// made at once. An agent locks out a whole address at 100 connections.
	maxWatches = 8
	maxReads   = 4

	// MaxResponseBytes bounds one answer, after decompression.
	MaxResponseBytes = 256 << 20
	maxErrorBytes    = 2048
)

var errTooLarge = fmt.Errorf("the answer is larger than the limit of %d MiB", MaxResponseBytes>>20)

// Config says how to reach Nomad, and how long to keep trying.
type Config struct {
	Address   string
	Region    string
	Token     string
	HTTPAuth  *api.HttpBasicAuth
	TLS       api.TLSConfig
	UserAgent string
	// RetryFor is how long one request may keep failing; 0 is for ever.
	RetryFor time.Duration
	// Patient waits for an address that has never answered, as at boot.
	Patient bool
	// CheckSelf is set if nobody has vouched that the address leads to this machine.
	CheckSelf bool
	// Waits is how many waits may watch at full speed together; 0 is one.
	Waits int
	// OnOutage is called with the cause when an outage begins, and with nil
	// when it ends.
	OnOutage func(error)
	// Dial replaces the network in tests.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// Client talks to one Nomad agent.
type Client struct {
	config    Config
	api       *api.Client
	transport *http.Transport
	// address is the one that the user gave, without credentials.
	address  string
	answered atomic.Bool
	// skew is the agent's clock less ours, in nanoseconds.
	skew atomic.Int64
	// leaderSkew is the same for the leader, once it has stamped a write of ours.
	leaderSkew atomic.Pointer[time.Duration]
	// features holds those that have answered.
	features sync.Map
	// granted holds the capabilities that the token has been seen to have.
	granted  sync.Map
	outage   outage
	tables   tableIndexes
	activity activity
	crowding crowding
	jobs     knownJobs
	agents   agentReach
	began    time.Time
	// settings holds the answers of AgentSettings, and planRefusals those of the
	// namespaces in which the token may not plan.
	settings, planRefusals sync.Map
	// encrypted is set if the address is one of TLS.
	encrypted bool
	// sightKnown is set once BlindSpot has given an answer that leaves no doubt.
	sightKnown atomic.Bool
	// maxAnswer is MaxResponseBytes, except in tests.
	maxAnswer int64
	// slots bounds the blocking queries of all views together.
	slots *semaphore.Weighted
	// firstSilence is 0 unless OutwaitSilence has been called.
	firstSilence time.Duration
	// memory is nil unless Remember has been called.
	memory *memory
}

// New builds a client. It makes no request.
func New(config Config) (*Client, error) {
	address, err := parseAddress(config.Address, config.TLS)
	if err != nil {
		return nil, err
	}
	if strings.ContainsFunc(config.Token, func(r rune) bool { return r < ' ' || r == 0x7f }) {
		return nil, errors.New("the token contains a control character")
	}
	dialer := &net.Dialer{KeepAlive: 30 * time.Second}
	watches := maxWatches * max(config.Waits, 1)
	c := &Client{config: config, address: address.Redacted(), maxAnswer: MaxResponseBytes, began: time.Now(),
		slots: semaphore.NewWeighted(int64(watches)), transport: &http.Transport{
			Proxy:               http.ProxyFromEnvironment,
			DialContext:         dialer.DialContext,
			TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12},
			MaxConnsPerHost:     watches + maxReads,
			MaxIdleConnsPerHost: watches + maxReads,
			IdleConnTimeout:     25 * time.Second,
		}}
	c.encrypted = address.Scheme == "https"
	c.crowding.turn = semaphore.NewWeighted(1)
	if address.Scheme == "unix" {
		socket := address.Path
		c.transport.Proxy = nil
		c.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", socket)
		}
		address = &url.URL{Scheme: "http", Host: "127.0.0.1"}
	}
	if config.Dial != nil {
		c.transport.DialContext = config.Dial
	}
	// ConfigureTLS needs the bare transport, so it is wrapped afterwards.
	httpClient := &http.Client{Transport: c.transport}
	if err := api.ConfigureTLS(httpClient, &config.TLS); err != nil {
		return nil, fmt.Errorf("cannot load the TLS settings: %w", err)
	}
	httpClient.Transport = roundTripper{c}
	// A redirect is a login page or another host, which must not get the token.
	httpClient.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	c.api, err = api.NewClient(&api.Config{
		Address: address.String(), Region: config.Region, SecretID: config.Token, HttpAuth: config.HTTPAuth,
		HttpClient: httpClient, TLSConfig: &config.TLS, Headers: http.Header{"User-Agent": {config.UserAgent}},
	})
	return c, err
}

func parseAddress(text string, tlsConfig api.TLSConfig) (*url.URL, error) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") {
		scheme := "http://"
		if tlsConfig.CACert != "" || tlsConfig.CAPath != "" || tlsConfig.ClientCert != "" {
			scheme = "https://"
		}
		text = scheme + text
	}
	address, err := url.Parse(text)
	const spelling = "write it as http://host:4646, https://host:4646 or unix:///path/to/socket"
	switch {
	case err != nil:
		return nil, errors.New("the address is not a URL; " + spelling)
	case address.Scheme == "unix" && address.Host == "" && address.Path != "":
		return address, nil
	case (address.Scheme != "http" && address.Scheme != "https") || address.Hostname() == "":
		return nil, fmt.Errorf("the address %q cannot be used; %s", address.Redacted(), spelling)
	case strings.Trim(address.Path, "/") != "":
		return nil, fmt.Errorf("the address %q has a path, which Nomad's API does not support; %s", address.Redacted(), spelling)
	}
	return address, nil
}

// Close drops the idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Now is the time on the leader's clock, as far as it has shown, and else on the agent's.
func (c *Client) Now() time.Time {
	if skew := c.leaderSkew.Load(); skew != nil {
		return time.Now().Add(*skew)
	}
	return time.Now().Add(time.Duration(c.skew.Load()))
}

// roundTripper bounds every answer and notes that the agent is there.
type roundTripper struct{ client *Client }

// receipt is what the api package does not tell of an answer.
type receipt struct {
	bytes int64
	// index is set even where the answer is that there is no such object.
	index uint64
}

type receiptKey struct{}

// withReceipt makes a request fill in a receipt.
func withReceipt(ctx context.Context, r *receipt) context.Context {
	return context.WithValue(ctx, receiptKey{}, r)
}

func (r roundTripper) RoundTrip(request *http.Request) (*http.Response, error) {
	// Without the api package's header, the transport asks for gzip and unpacks
	// it by itself, so the bound applies to the unpacked size.
	request = request.Clone(request.Context())
	if request.Method != http.MethodGet {
		// The answer to a write is small, or no larger than the request.
		request.Header.Set(acceptEncoding, identity)
	}
	if request.Header.Get(acceptEncoding) != identity {
		request.Header.Del(acceptEncoding)
	}
	response, err := r.client.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	r.client.answered.Store(true)
	acceptReport(request, response)
	if date, err := http.ParseTime(response.Header.Get("Date")); err == nil {
		r.client.skew.Store(int64(time.Until(date)))
	}
	body := &boundedBody{
		ReadCloser: response.Body, limit: r.client.maxAnswer, overflow: errTooLarge, read: new(int64),
		progress: progressOf(request.Context()),
	}
	if response.StatusCode != http.StatusOK && response.StatusCode != http.StatusConflict {
		body.limit = maxErrorBytes
		body.overflow = io.EOF
	}
	if r, ok := request.Context().Value(receiptKey{}).(*receipt); ok {
		// Without an index, a blocking query does not block.
		r.index, _ = strconv.ParseUint(response.Header.Get("X-Nomad-Index"), 10, 64)
		r.bytes = 0
		body.read = &r.bytes
	}
	if response.ContentLength > r.client.maxAnswer {
		body.limit = 0
	}
	response.Body = body
	return response, nil
}

type boundedBody struct {
	io.ReadCloser
	read     *int64
	limit    int64
	overflow error
	progress func(bytes int)
}

func (b *boundedBody) Read(p []byte) (int, error) {
	if *b.read >= b.limit {
		return 0, b.overflow
	}
	n, err := b.ReadCloser.Read(p[:min(int64(len(p)), b.limit-*b.read)])
	*b.read += int64(n)
	b.progress(n)
	return n, err
}

// Close reads the end that a JSON decoder leaves, or the connection would not
// be reused.
func (b *boundedBody) Close() error {
	_, _ = io.CopyN(io.Discard, b.ReadCloser, 512)
	return b.ReadCloser.Close()
}
