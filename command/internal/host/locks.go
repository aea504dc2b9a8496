package host

import (
	"fmt"
	"slices"
	"strings"
)

// Lock is one of logind's inhibitor locks.
type Lock struct {
	// What lists what it inhibits, with colons between.
	What, Who, Why, Mode string
	UID, PID             uint32
}

// String names the lock's holder within a sentence.
func (l Lock) String() string { return fmt.Sprintf("%q (process %d): %q", l.Who, l.PID, l.Why) }

// blocksShutdown is false for a lock that only delays one, which logind honours itself.
// Since systemd 257 there is also "block-weak".
func (l Lock) blocksShutdown() bool {
	return slices.Contains(strings.Split(l.What, ":"), "shutdown") && strings.HasPrefix(l.Mode, "block")
}
