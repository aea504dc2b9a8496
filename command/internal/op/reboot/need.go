package reboot

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Marker is the file by which Debian and Ubuntu ask for a reboot. A boot removes it.
const Marker = "/run/reboot-required"

// needed reports whether the host asks for a reboot.
func needed(ctx context.Context, node *model.Node, command string) (bool, error) {
	subject := verdict.Subject{NodeID: node.ID}
	if command == "" {
		_, err := os.Stat(Marker)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return false, verdict.Because(verdict.CodeRebootUnknown, subject, "Cannot tell whether a reboot is needed: "+err.Error())
		}
		return err == nil, nil
	}
	tail := host.Tail{Limit: hookLines}
	code, err := host.RunCommand(ctx, command, host.NodeEnv(node), tail.Add)
	if err == nil && code != 0 && code != 1 {
		err = verdict.Because(verdict.CodeRebootUnknown, subject,
			fmt.Sprintf("The -if command exited with code %d; it must give 0 for a reboot, or 1 for none", code), tail.Lines...)
	}
	return code == 0, err
}

// bootedSince reports whether the host has started after a time.
func bootedSince(ctx context.Context, s wait.Session, node *model.Node, since time.Time) (bool, error) {
	stats, err := s.Client.HostStats(ctx, node.ID)
	if err != nil {
		return false, err
	}
	if stats == nil {
		return false, verdict.Because(verdict.CodeNodeNotReady, verdict.Subject{NodeID: node.ID},
			fmt.Sprintf("Node %q does not report its uptime", node.Name))
	}
	return time.Duration(stats.Uptime)*time.Second < time.Since(since), nil
}
