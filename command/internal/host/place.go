package host

import (
	"context"
	"net"
	"os"
	"slices"
	"time"
)

// Place is what tells this machine from another.
type Place struct {
	Hostname string
	// Booted is when the kernel started, and zero where that is not known. A container
	// has its host's.
	Booted time.Time
	// Contained is set in a container or a Nomad task, which has a host name of its own.
	Contained bool
}

// Here describes the machine to a process that is about to talk to the named host.
func Here(ctx context.Context, peer string) Place {
	place := Place{Booted: booted(), Contained: os.Getenv("NOMAD_ALLOC_ID") != ""}
	place.Hostname, _ = os.Hostname()
	for _, marker := range []string{"/.dockerenv", "/run/.containerenv"} {
		if _, err := os.Stat(marker); err == nil {
			place.Contained = true
		}
	}
	// Whatever made a container, its host is its gateway.
	place.Contained = place.Contained || resolvesTo(ctx, peer, gateway().Equal)
	return place
}

// IsLocal reports whether every address of a host name is one of this machine's.
func IsLocal(ctx context.Context, name string) bool {
	own, _ := net.InterfaceAddrs()
	return resolvesTo(ctx, name, func(ip net.IP) bool {
		return ip.IsLoopback() || ip.IsUnspecified() || slices.ContainsFunc(own, func(address net.Addr) bool {
			network, ok := address.(*net.IPNet)
			return ok && network.IP.Equal(ip)
		})
	})
}

func resolvesTo(ctx context.Context, name string, fits func(net.IP) bool) bool {
	ips, err := net.DefaultResolver.LookupIP(ctx, "ip", name)
	return err == nil && !slices.ContainsFunc(ips, func(ip net.IP) bool { return !fits(ip) })
}
