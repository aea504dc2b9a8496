package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
)

const (
	// firstContact is how long an address that has never answered is tried.
	firstContact = 2500 * time.Millisecond
	// longFirstSilence takes its place for an address that is silent, and does not refuse.
	longFirstSilence = 30 * time.Second
	// An attempt's deadline starts above the 5 s for which a server without a
	// leader holds a request, and grows in case the answer is just large.
	firstDeadline = 8 * time.Second
	lastDeadline  = time.Minute
)

// call describes a request, for its errors and retries.
type call struct {
	// what completes "cannot ...".
	what string
	// needs is the ACL capability that the request takes.
	needs string
	// brief limits the retries of a request whose failure is not an outage,
	// such as one that is forwarded to a client.
	brief time.Duration
	// work is how much longer than usual an answer may take.
	work time.Duration
	// costly marks a request that the server goes on with when we give up, so
	// that sending it again after a timeout would only add to its load.
	costly bool
	// ours marks a request for a variable of ours.
	ours bool
	// changes marks a write.
	changes bool
}

// outage accounts for the time spent cut off from Nomad.
type outage struct {
	mu      sync.Mutex
	failing int
	total   time.Duration
	until   time.Time
}

// lost adds the time from since until now, without counting any twice.
func (o *outage) lost(since time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if since.Before(o.until) {
		since = o.until
	}
	o.until = time.Now()
	o.total += o.until.Sub(since)
}

// change counts a request in or out of the failing ones, and reports whether
// that began or ended the outage.
func (o *outage) change(by int) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.failing += by
	return o.failing == max(by, 0)
}

// CutOff is the total time for which Nomad could not be reached.
func (c *Client) CutOff() time.Duration {
	c.outage.mu.Lock()
	defer c.outage.mu.Unlock()
	return c.outage.total
}

func newBackOff() *backoff.ExponentialBackOff {
	policy := backoff.NewExponentialBackOff()
	policy.InitialInterval = 100 * time.Millisecond
	policy.RandomizationFactor = 0
	policy.MaxInterval = 3 * time.Second
	return policy
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// do runs attempt until it succeeds, fails for good, or has failed for too long.
func (c *Client) do(ctx context.Context, request call, attempt func(context.Context) error) (err error) {
	if absence, without := ctx.Value(withoutVariablesKey{}).(*Error); without && request.ours {
		return absence
	}
	defer c.activity.begin(request.what)()
	r := &retries{client: c, request: request, start: time.Now(), policy: newBackOff(), deadline: firstDeadline}
	r.limit = cmp.Or(request.brief, c.config.RetryFor)
	defer func() { r.end(ctx, err) }()

	var firstRefused time.Time
	for refusedOnce := false; ; {
		if err := request.passFences(ctx); err != nil {
			return err
		}
		err := c.attempt(ctx, r.start, r.allowed(), attempt)
		if err == nil {
			c.noteGranted(request)
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		failure := c.classify(err)
		if Is(failure, Denied, TokenRejected) && c.hasSecretID() && !refusedOnce {
			firstRefused = cmp.Or(firstRefused, time.Now())
			failure = c.doubtRefusal(ctx, request, failure, time.Since(firstRefused))
			// The server may have learnt of the token meanwhile.
			refusedOnce = true
			if failure.Kind != Passing {
				continue
			}
		}
		if failure.Kind != Passing {
			return c.explain(ctx, request, failure)
		}
		refusedOnce = false
		if err := r.pause(ctx, failure, errors.Is(err, context.DeadlineExceeded)); err != nil {
			return err
		}
	}
}

// retries is the course of one request's attempts.
type retries struct {
	client  *Client
	request call
	start   time.Time
	policy  *backoff.ExponentialBackOff
	// deadline is for the next attempt, and limit, unless it is 0, for all.
	deadline, limit time.Duration
	inOutage        bool
}

// allowed is how long the next attempt may take.
func (r *retries) allowed() time.Duration {
	allowed := r.deadline + r.request.work
	if r.request.costly {
		// Its only attempt that may time out gets all the time there is.
		allowed = max(allowed, r.limit)
	}
	if r.limit > 0 {
		allowed = min(allowed, max(r.limit-time.Since(r.start), time.Second))
	}
	return allowed
}

// pause waits after a passing failure, or gives the error with which to give up.
func (r *retries) pause(ctx context.Context, failure *Error, timedOut bool) error {
	c := r.client
	if r.request.costly && (timedOut || failure.Status == http.StatusGatewayTimeout) {
		return &Error{Kind: Unreachable, Status: failure.Status, Body: failure.Body, Message: fmt.Sprintf(
			"Cannot %s: no answer after %s; it is not sent again, since the leader may still be working on it",
			r.request.what, time.Since(r.start).Round(time.Second))}
	}
	trial := firstContact
	if timedOut {
		trial = max(trial, c.firstSilence)
		// What swallowed this connection may hold the idle ones too.
		c.transport.CloseIdleConnections()
		r.deadline = min(r.deadline+firstDeadline/2, lastDeadline)
	}
	pause := jitter(r.policy.NextBackOff())
	stranger := !c.answered.Load() && !c.config.Patient
	switch {
	case stranger && time.Since(r.start)+pause >= trial-time.Second:
		return &Error{Kind: Unreachable, Message: fmt.Sprintf(
			"Cannot reach Nomad at %s: %s; check -address or NOMAD_ADDR, and that the agent runs", c.address, failure.Message)}
	case r.limit > 0 && time.Since(r.start) >= r.limit:
		return &Error{Kind: Unreachable, Status: failure.Status, Body: failure.Body, Message: fmt.Sprintf(
			"Cannot %s after trying %s for %s: %s", r.request.what, c.address, r.limit, failure.Message)}
	case !r.inOutage && !stranger && r.request.brief == 0:
		r.inOutage = true
		if c.outage.change(1) && c.config.OnOutage != nil {
			c.config.OnOutage(failure)
		}
	}
	if r.limit > 0 {
		pause = min(pause, r.limit-time.Since(r.start))
	}
	return Sleep(ctx, pause)
}

// end counts the request out of an outage.
func (r *retries) end(ctx context.Context, err error) {
	if !r.inOutage {
		return
	}
	c := r.client
	c.outage.lost(r.start)
	if c.outage.change(-1) && ctx.Err() == nil && !Is(err, Unreachable) && c.config.OnOutage != nil {
		c.config.OnOutage(nil)
	}
}

// OutwaitSilence is for a host that goes down whatever happens, and so has one chance. Its agent
// may be slow to give its first answer. Call it before any request.
func (c *Client) OutwaitSilence() { c.firstSilence = longFirstSilence }

// attempt makes one try within its deadline. Until the address has answered
// once, it gives up sooner. A server that has no leader is as silent as a dead
// address at first, so a path that needs no leader is asked on the side.
func (c *Client) attempt(ctx context.Context, start time.Time, allowed time.Duration, try func(context.Context) error) error {
	if c.answered.Load() || c.config.Patient {
		return whileProgressing(ctx, allowed, try)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	knock := time.AfterFunc(firstContact/5, crash.Guard(func() {
		if body, err := c.api.Raw().Response("/v1/", new(api.QueryOptions).WithContext(ctx)); err == nil {
			_ = body.Close()
		}
	}))
	defer knock.Stop()
	giveUp := time.AfterFunc(max(firstContact, c.firstSilence)-time.Since(start), crash.Guard(func() {
		if !c.answered.Load() {
			cancel()
		}
	}))
	defer giveUp.Stop()
	err := whileProgressing(ctx, allowed, try)
	if err != nil && ctx.Err() != nil && !c.answered.Load() {
		return context.DeadlineExceeded
	}
	return err
}

// explain words a permanent failure. Nomad answers the same 403 to a token that
// is unknown or expired as to one that lacks a capability, so it is asked which.
func (c *Client) explain(ctx context.Context, request call, failure *Error) *Error {
	explained := *failure
	if failure.Kind == Denied && c.config.Token != "" {
		if cause := c.tokenFault(ctx); cause != "" {
			explained.Kind = TokenRejected
			failure = &Error{Body: cause}
		}
	}
	switch {
	case explained.Kind == TokenRejected:
		explained.Message = fmt.Sprintf("Cannot %s: Nomad refused the token (%s); set NOMAD_TOKEN to a valid one",
			request.what, failure.Body)
	case explained.Kind == Denied && c.config.Token == "":
		explained.Message = fmt.Sprintf("Cannot %s: permission denied, and no token was given; set NOMAD_TOKEN to one with %s",
			request.what, request.needs)
	case explained.Kind == Denied:
		explained.Message = fmt.Sprintf("Cannot %s: permission denied; the token needs %s", request.what, request.needs)
	default:
		explained.Message = fmt.Sprintf("Cannot %s: %s", request.what, failure.Message)
	}
	return &explained
}
