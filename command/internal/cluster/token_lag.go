package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
)

// Nomad refuses every request that needs one of these if the token lacks it. It answers a
// list without read-job, by contrast, and leaves things out.
const (
	nodeRead     = "node:read"
	agentRead    = "agent:read"
	operatorRead = "operator:read"
)

// tokenLag is how long a server that has just started may take to learn of the tokens.
const tokenLag = 30 * time.Second

// noteGranted remembers that the token has what a request needed.
func (c *Client) noteGranted(request call) {
	if slices.Contains([]string{nodeRead, agentRead, operatorRead}, request.needs) {
		c.granted.Store(request.needs, true)
	}
}

// doubtRefusal tells a lack of permission from the refusal of a server that has just
// started, and has yet to apply the entries that hold the tokens (seen on 1.11.3). It gives
// a passing error in the second case. refused is how long the request has been refused for.
func (c *Client) doubtRefusal(ctx context.Context, request call, refusal *Error, refused time.Duration) *Error {
	ctx, cancel := context.WithTimeout(ctx, firstDeadline)
	defer cancel()
	if _, err := selfTokenQuery.once(ctx, c, api.QueryOptions{}); err != nil {
		if failure := c.classify(err); failure.Kind == Passing {
			return failure
		}
		return refusal
	}
	// The leader knows the token. A request for a client is checked by the server that
	// has that client's connection, which we cannot ask.
	_, lagging := c.granted.Load(request.needs)
	if !lagging {
		_, err := selfTokenQuery.once(ctx, c, api.QueryOptions{AllowStale: true})
		lagging = err != nil
	}
	if lagging && refused < tokenLag {
		return &Error{Kind: Passing, Message: "a server does not know the token yet"}
	}
	return refusal
}
