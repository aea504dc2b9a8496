package cluster

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
)

// progressBytes is how much more of an answer must arrive for its deadline to
// start again. Less is a trickle that might never end.
const progressBytes = 1024

type progressKey struct{}

// whileProgressing runs request, and gives up on it with DeadlineExceeded when
// nothing has arrived for the time allowed. A large answer on a slow link would
// otherwise be abandoned and asked for again for ever.
func whileProgressing(ctx context.Context, allowed time.Duration, request func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(allowed, crash.Guard(func() { cancel(context.DeadlineExceeded) }))
	defer timer.Stop()
	var unrewarded atomic.Int64
	err := request(context.WithValue(ctx, progressKey{}, func(bytes int) {
		if unrewarded.Add(int64(bytes)) >= progressBytes {
			unrewarded.Store(0)
			timer.Reset(allowed)
		}
	}))
	if err != nil && errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}

// progressOf gives the function to call as a request's answer arrives.
func progressOf(ctx context.Context) func(bytes int) {
	if progress, ok := ctx.Value(progressKey{}).(func(int)); ok {
		return progress
	}
	return func(int) {}
}
