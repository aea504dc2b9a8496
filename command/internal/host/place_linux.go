package host

import (
	"encoding/binary"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

func booted() time.Time {
	var uptime unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime); err != nil {
		return time.Time{}
	}
	return time.Now().Add(-time.Duration(uptime.Nano()))
}

// gateway is that of the default route, or nil.
func gateway() net.IP {
	routes, _ := os.ReadFile("/proc/net/route")
	for line := range strings.Lines(string(routes)) {
		var device string
		var destination, via uint32
		if _, err := fmt.Sscanf(line, "%s %x %x", &device, &destination, &via); err == nil && destination == 0 {
			return binary.NativeEndian.AppendUint32(nil, via)
		}
	}
	return nil
}
