package cluster

import (
	"context"

	"github.com/hashicorp/nomad/api"
)

// Writer makes the requests that change the cluster.
type Writer struct{ client *Client }

// Write gives the requests that change the cluster. Client's own only read.
func (c *Client) Write() Writer { return Writer{c} }

// write sends a change until it is known to have been made. An answer can be
// lost after Nomad has acted on the request, so applied is asked before each
// repeat; it makes single requests, as part of the attempt.
func (w Writer) write(ctx context.Context, request call, send func(*api.WriteOptions) error, applied func(context.Context) (bool, error)) error {
	sent := false
	return w.client.do(ctx, request, func(ctx context.Context) error {
		if sent {
			if done, err := applied(ctx); done || err != nil {
				return err
			}
		}
		sent = true
		return send(new(api.WriteOptions).WithContext(ctx))
	})
}
