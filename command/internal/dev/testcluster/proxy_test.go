package testcluster

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

// outcome condenses an exchange to a status, an index and the start of the body.
func outcome(ctx context.Context, method, url string) string {
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return err.Error()
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if errors.Is(err, context.DeadlineExceeded) {
		return "silence"
	} else if err != nil {
		return "broken"
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return "cut"
	}
	return fmt.Sprintf("%d [%s] %.3s", response.StatusCode, response.Header.Get("X-Nomad-Index"), body)
}

// proxied returns a proxy to a server that, like a blocking query, holds
// requests for /block until the test sends on release.
func proxied(t *testing.T) (p *Proxy, arrived, release chan struct{}) {
	arrived = make(chan struct{}, 1)
	release = make(chan struct{}, 1)
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/block" {
			arrived <- struct{}{}
			select {
			case <-release:
			case <-r.Context().Done():
			}
		}
		w.Header().Set("X-Nomad-Index", "7")
		w.Header().Set("Content-Encoding", "gzip")
		body := gzip.NewWriter(w)
		defer body.Close()
		_, _ = io.WriteString(body, "yes")
	}))
	t.Cleanup(upstream.Close)
	p, err := NewProxy(upstream.URL)
	must(t, err)
	t.Cleanup(func() { must(t, p.Close()) })
	return p, arrived, release
}

func TestProxyFaultsReachRequestsInFlight(t *testing.T) {
	for fault, want := range map[Fault]string{
		None:      "200 [7] yes",
		NoIndex:   "200 [] yes",
		Status429: "429 [] Too",
		Status502: "502 [] Bad",
		HTML200:   "200 [] <!D",
		Reset:     "broken",
		Truncate:  "cut",
		Swallow:   "silence",
	} {
		t.Run(string(fault), func(t *testing.T) {
			p, arrived, release := proxied(t)
			go func() {
				<-arrived
				p.SetFault(fault)
				if fault.forwards() || fault == Swallow {
					release <- struct{}{}
				}
			}()
			ctx := t.Context()
			if fault == Swallow {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, 500*time.Millisecond)
				defer cancel()
			}
			for _, path := range []string{"/block", "/next"} {
				if got := outcome(ctx, http.MethodGet, p.URL+path); got != want {
					t.Errorf("%s: got %q, want %q", path, got, want)
				}
			}
		})
	}
}

func TestProxySettings(t *testing.T) {
	p, _, _ := proxied(t)
	expect := func(method, path, want string) {
		t.Helper()
		if got := outcome(t.Context(), method, p.URL+path); got != want {
			t.Errorf("%s %s: got %q, want %q", method, path, got, want)
		}
	}
	p.LoseNextWriteAnswer()
	expect(http.MethodPut, "/v1/job/a/plan", "200 [7] yes")
	expect(http.MethodPut, "/v1/jobs", "broken")
	expect(http.MethodPut, "/v1/jobs", "200 [7] yes")
	if s := p.Stats(); s.Requests != 3 || s.Writes != 2 ||
		s.Paths["/v1/jobs"] != 2 || s.BytesToClient == 0 || s.MaxConnections == 0 {
		t.Errorf("Stats() = %+v", s)
	}

	p.SetRewrite(func(r *http.Response) error {
		body, err := io.ReadAll(r.Body)
		r.Body = io.NopCloser(strings.NewReader(strings.ToUpper(string(body))))
		return err
	})
	expect(http.MethodGet, "/", "200 [7] YES")

	p.SetIdleLimit(50 * time.Millisecond)
	expect(http.MethodGet, "/block", "504 [] Gat")
}
