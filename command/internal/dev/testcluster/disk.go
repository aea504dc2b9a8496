package testcluster

import (
	"net"
	"os"
	"path/filepath"
)

// BreakDiskCopy makes Nomad's copy of an allocation's disk fail while its agent
// stays up: it leaves a socket in alloc/data, and tar cannot hold one.
func (a *Agent) BreakDiskCopy(allocID string) error {
	// A socket's address is too short for the final path.
	short := filepath.Join(a.cluster.Dir, allocID[:8])
	listener, err := net.Listen("unix", short)
	if err != nil {
		return err
	}
	defer listener.Close()
	return os.Rename(short, filepath.Join(a.AllocDir(allocID), "alloc/data/socket"))
}
