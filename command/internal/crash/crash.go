// Package crash turns panics into reasons. Go's exit code for a panic is 2,
// which here means "cannot be scheduled".
package crash

import (
	"context"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// A panic concerns the whole process, as a signal does.
var process, endProcess = context.WithCancelCause(context.Background())

// Context ends when a guarded function panics, with the reason as its cause.
func Context() context.Context { return process }

// Go starts a goroutine whose panic ends Context.
func Go(f func()) { go Guard(f)() }

// Guard is like Go, for a function that something else will start, such as a timer.
func Guard(f func()) func() {
	return func() {
		var err error
		defer func() {
			if err != nil {
				endProcess(err)
			}
		}()
		defer Into(&err)
		f()
	}
}

// GuardError is like Guard, for a function whose caller takes an error. A panic
// becomes that error, and does not end Context.
func GuardError(f func() error) func() error {
	return func() (err error) {
		defer Into(&err)
		return f()
	}
}

// Into, when deferred, ends a panic and stores it as an error.
func Into(err *error) {
	if cause := recover(); cause != nil {
		*err = verdict.Because(verdict.CodeInternal, verdict.Subject{}, fmt.Sprintf("Internal error: %v; please report it", cause),
			strings.Split(string(debug.Stack()), "\n")...)
	}
}
