package main

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

const (
	demoJob   = "db"
	payloadMB = 48
)

// demo shows that a node can be switched off the moment that the command returns.
func demo(ctx context.Context, c *testcluster.Cluster, nomadExt string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	from := c.Clients[0]
	to := c.Clients[1]

	step("Running a service on %s, with %d MB of random data on a migrating disk", from.Name, payloadMB)
	job := testcluster.ServiceJob(demoJob, 1)
	job.TaskGroups[0].EphemeralDisk = &api.EphemeralDisk{Migrate: new(true), Sticky: new(true), SizeMB: new(2 * payloadMB)}
	if err := c.RunOn(ctx, job, from); err != nil {
		return err
	}
	// The task does not write the data, or its replacement could write it again.
	if err := writePayload(from); err != nil {
		return err
	}
	before, err := showChecksum(from)
	if err != nil {
		return err
	}

	step("NOMAD_ADDR=%s nomad-ext node-drain-wait -self", from.Addr)
	if err := drain(ctx, nomadExt, from); err != nil {
		return fmt.Errorf("node-drain-wait: %w", err)
	}
	if err := from.Kill(); err != nil {
		return err
	}

	step("It exited 0, so the agent on %s was killed at once. The data on %s:", from.Name, to.Name)
	after, err := showChecksum(to)
	if err != nil {
		return err
	}
	if after != before {
		return errors.New("the checksums differ")
	}
	fmt.Println("The checksums match: all of the data arrived.")
	return nil
}

func drain(ctx context.Context, nomadExt string, node *testcluster.Agent) error {
	cmd := exec.CommandContext(ctx, nomadExt, "node-drain-wait", "-self")
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	// The user's own variables may describe a real cluster.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "NOMAD_") })
	cmd.Env = append(cmd.Env, "NOMAD_ADDR="+node.Addr)
	return cmd.Run()
}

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
	fmt.Printf("%s: %d bytes, SHA-256 %x\n", node.Name, len(data), sum)
	return sum, nil
}

func payloadPath(node *testcluster.Agent) (string, error) {
	allocs, _, err := node.API().Nodes().Allocations(node.NodeID, nil)
	if err != nil {
		return "", err
	}
	if len(allocs) != 1 {
		return "", fmt.Errorf("%s has %d allocations, not one", node.Name, len(allocs))
	}
	return filepath.Join(node.AllocDir(allocs[0].ID), "alloc", "data", "payload"), nil
}
