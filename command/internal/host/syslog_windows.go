package host

import (
	"errors"

	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
)

// OpenSyslog refuses: Windows has no syslog.
func OpenSyslog() (send func(monitor.Level, string), flush func(), err error) {
	return nil, nil, errors.New("there is no syslog on Windows")
}
