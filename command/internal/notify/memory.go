package notify

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/host"
)

// repeatAfter is a little under a day, so that trouble is told in each night's window.
const repeatAfter = 20 * time.Hour

// memory is a file whose age says when some trouble was last told. A timer runs the
// same command every few minutes, and the trouble may be that Nomad is out of reach, so
// it lies in the unit's RuntimeDirectory=. It is empty for an event that is always told.
type memory string

func memoryOf(ctx context.Context, event Event) memory {
	directory := host.Of(ctx).Getenv("RUNTIME_DIRECTORY")
	if directory == "" || len(event.Reasons) == 0 || event.RunID != "" {
		return ""
	}
	name := fmt.Sprintf("told.%s.%s", event.Event, event.Reasons[0].Code)
	if event.Target != nil {
		name += "." + url.PathEscape(event.Target.ID)
	}
	return memory(filepath.Join(directory, name))
}

func (m memory) recent() bool {
	info, err := os.Stat(string(m))
	return err == nil && time.Since(info.ModTime()) < repeatAfter
}

// keep may fail, at the cost of a repeated event.
func (m memory) keep() { _ = os.WriteFile(string(m), nil, 0o600) }
