package cluster

import (
	"context"
	"slices"

	"github.com/hashicorp/nomad/api"
)

// Writer makes the requests that change the cluster.
type Writer struct{ client *Client }

// Write gives the requests that change the cluster. Client's own only read.
func (c *Client) Write() Writer { return Writer{c} }

// write sends a change until it is known to have been made. An answer can be
// lost after Nomad has acted on the request, so applied is asked before each
// repeat; it makes single requests, as part of the attempt.
func (w Writer) write(
	ctx context.Context, request call, send func(*api.WriteOptions) error, applied func(context.Context) (bool, error),
) error {
	sent := false
	return w.do(ctx, request, func(ctx context.Context) error {
		if sent {
			if done, err := applied(ctx); done || err != nil {
				return err
			}
		}
		sent = true
		return send(new(api.WriteOptions).WithContext(ctx))
	})
}

// do sends a change that may be repeated.
func (w Writer) do(ctx context.Context, request call, attempt func(context.Context) error) error {
	request.changes = true
	return w.client.do(ctx, request, attempt)
}

type fenceKey struct{}

// Fenced gives a context in which every try at a change must first pass a check,
// and any checks that the context had before.
func Fenced(ctx context.Context, check func(context.Context) error) context.Context {
	return context.WithValue(ctx, fenceKey{}, append(slices.Clip(fencesOf(ctx)), check))
}

// Unfenced gives a context without those checks.
func Unfenced(ctx context.Context) context.Context { return context.WithValue(ctx, fenceKey{}, nil) }

func fencesOf(ctx context.Context) []func(context.Context) error {
	fences, _ := ctx.Value(fenceKey{}).([]func(context.Context) error)
	return fences
}

// passFences fails if the request is a change that this process may no longer make.
func (request call) passFences(ctx context.Context) error {
	if !request.changes {
		return nil
	}
	for _, check := range fencesOf(ctx) {
		if err := check(Unfenced(ctx)); err != nil {
			return err
		}
	}
	return nil
}
