package monitor

import (
	"errors"
)

// OpenSyslog refuses: Windows has no syslog.
func OpenSyslog() (send func(Level, string), flush func(), err error) {
	return nil, nil, errors.New("there is no syslog on Windows")
}
