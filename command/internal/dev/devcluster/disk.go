package main

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

const (
	dbName    = "db"
	payloadMB = 48
)

func dbJob() *api.Job {
	job := testcluster.ServiceJob(dbName, 1)
	job.TaskGroups[0].EphemeralDisk = &api.EphemeralDisk{Migrate: new(true), Sticky: new(true), SizeMB: new(2 * payloadMB)}
	return job
}

// writePayload fills the disk. The task does not, or its replacement could write the data again.
func writePayload(node *testcluster.Agent) error {
	path, err := payloadPath(node)
	if err != nil {
		return err
	}
	data := make([]byte, payloadMB<<20)
	rand.Read(data)
	return os.WriteFile(path, data, 0o644)
}

func showChecksum(node *testcluster.Agent) (sum [sha256.Size]byte, err error) {
	path, err := payloadPath(node)
	if err != nil {
		return sum, err
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return sum, err
	}
	sum = sha256.Sum256(data)
	fmt.Printf("%s: %d bytes, SHA-256 %x...\n", node.Name, len(data), sum[:16])
	return sum, nil
}

func payloadPath(node *testcluster.Agent) (string, error) {
	allocs, _, err := node.API().Nodes().Allocations(node.NodeID, nil)
	if err != nil {
		return "", err
	}
	allocs = slices.DeleteFunc(allocs, func(a *api.Allocation) bool { return a.JobID != dbName })
	if len(allocs) != 1 {
		return "", fmt.Errorf("%s has %d allocations of %s, not one", node.Name, len(allocs), dbName)
	}
	return filepath.Join(node.AllocDir(allocs[0].ID), "alloc", "data", "payload"), nil
}
