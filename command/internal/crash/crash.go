// Package crash turns panics into reasons. Go's exit code for a panic is 2,
// which here means "cannot be scheduled".
package crash

import (
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Into, when deferred, ends a panic and stores it as an error. Each goroutine
// that works on Nomad's answers needs its own.
func Into(err *error) {
	if cause := recover(); cause != nil {
		*err = verdict.Because(verdict.CodeInternal, verdict.Subject{}, fmt.Sprintf("Internal error: %v; please report it", cause),
			strings.Split(string(debug.Stack()), "\n")...)
	}
}
