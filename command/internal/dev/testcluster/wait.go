package testcluster

import (
	"context"
	"fmt"
	"time"
)

// WaitFor polls until done reports true. An error from done ends the wait at
// once, so a condition that expects errors for a while must swallow them.
func WaitFor(ctx context.Context, what string, done func() (bool, error)) error {
	for pause := 20 * time.Millisecond; ; pause = min(pause*2, 100*time.Millisecond) {
		ok, err := done()
		if err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		if ok {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", what, context.Cause(ctx))
		case <-time.After(pause):
		}
	}
}
