//go:build !linux

package host

import (
	"net"
	"time"
)

func booted() time.Time { return time.Time{} }

func gateway() net.IP { return nil }
