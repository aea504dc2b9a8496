package testcluster

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"time"
)

func (p *Proxy) serve(w http.ResponseWriter, r *http.Request) {
	p.count(r)
	// The server notices that a client has left only once the body is read.
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	if intercept := p.current().intercept; intercept != nil && intercept(w, r) {
		return
	}
	if fault := p.forward(w, r, body); fault != None {
		fault.answer(w, r)
	}
}

// forward relays Nomad's answer, or returns the fault that takes its place.
func (p *Proxy) forward(w http.ResponseWriter, r *http.Request, body []byte) Fault {
	if fault := p.current().fault; !fault.forwards() {
		return fault
	}
	lose := false
	if isWrite(r) {
		p.locked(func() {
			lose = p.loseAnswer
			p.loseAnswer = false
		})
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, r.Method,
		p.target.Scheme+"://"+p.target.Host+r.URL.RequestURI(), bytes.NewReader(body))
	if err != nil {
		return Status502
	}
	request.Header = r.Header.Clone()

	var response *http.Response
	if fault := p.unlessFault(func() {
		response, err = p.transport.RoundTrip(request) //nolint:bodyclose // closed with ctx, as this step may be abandoned
		if err == nil {
			upstream := response.Body
			context.AfterFunc(ctx, func() { _ = upstream.Close() })
			err = p.rewrite(response)
		}
	}); fault != None {
		return fault
	}
	switch {
	case lose:
		return Reset
	case err != nil:
		return Status502
	}
	maps.Copy(w.Header(), response.Header)
	if p.current().fault == NoIndex {
		w.Header().Del("X-Nomad-Index")
	}
	w.WriteHeader(response.StatusCode)
	return p.copyBody(w, response.Body)
}

func (p *Proxy) rewrite(response *http.Response) error {
	rewrite := p.current().rewrite
	if rewrite == nil || response.StatusCode == http.StatusNoContent {
		return nil
	}
	if response.Header.Get("Content-Encoding") == "gzip" {
		plain, err := gzip.NewReader(response.Body)
		if err != nil {
			return err
		}
		response.Body = plain
		response.Header.Del("Content-Encoding")
	}
	response.Header.Del("Content-Length")
	return rewrite(response)
}

// copyBody flushes as it goes, for streams. With the status sent, a fault can
// only hang or break the connection.
func (p *Proxy) copyBody(w http.ResponseWriter, body io.Reader) Fault {
	buffer := make([]byte, 32<<10)
	for {
		var n int
		var err error
		switch fault := p.unlessFault(func() { n, err = body.Read(buffer) }); fault {
		case None:
		case Swallow:
			return Swallow
		default:
			return Reset
		}
		truncate := p.current().fault == Truncate
		if truncate {
			n /= 2
		}
		_, writeErr := w.Write(buffer[:n])
		if errors.Is(err, io.EOF) && !truncate {
			return None
		}
		if flushErr := http.NewResponseController(w).Flush(); truncate || errors.Join(err, writeErr, flushErr) != nil {
			panic(http.ErrAbortHandler)
		}
	}
}

// unlessFault runs step and returns None, or abandons it and returns the fault
// that came first. The caller may read what step wrote only after None.
func (p *Proxy) unlessFault(step func()) Fault {
	done := make(chan struct{})
	go func() {
		defer close(done)
		step()
	}()
	var idle <-chan time.Time
	if limit := p.current().idleLimit; limit > 0 {
		idle = time.After(limit)
	}
	for finished := false; ; {
		settings := p.current()
		if !settings.fault.forwards() {
			return settings.fault
		}
		if finished {
			return None
		}
		select {
		case <-done:
			finished = true
		case <-idle:
			return Status504
		case <-settings.changed:
		}
	}
}
