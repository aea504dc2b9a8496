package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
)

// drainedFile names the job of systemd's for which a drain has already run. A boot
// empties /run, and starts the numbering of jobs again.
const drainedFile = "/run/nomad-ext.drained"

// Stop is what systemd is doing to a unit. A stop command's environment is the same for
// a stop, a restart and a shutdown; only the job queue differs.
type Stop struct {
	// Job is the ID of the job that stops the unit, and empty if there is none.
	Job string
	// Restart is set if the unit will be started again.
	Restart bool
}

// OwnStop is StopOf the unit that runs this process.
func OwnStop(ctx context.Context) (Stop, error) {
	cgroups, _ := os.ReadFile("/proc/self/cgroup")
	unit := unitOf(string(cgroups))
	if unit == "" {
		return Stop{}, errors.New("this process is not part of a systemd service")
	}
	return StopOf(ctx, unit)
}

// StopOf asks systemd about a unit. It answers root even once the bus has gone.
func StopOf(ctx context.Context, unit string) (Stop, error) {
	ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
	defer cancel()
	jobs, err := exec.CommandContext(ctx, "systemctl", "list-jobs", "--no-legend", "--no-pager", "--full").Output()
	if err != nil {
		return Stop{}, fmt.Errorf("systemctl list-jobs: %w", err)
	}
	// It exits non-zero in every state but "running".
	state, _ := exec.CommandContext(ctx, "systemctl", "is-system-running").Output()
	return stopAmong(string(jobs), unit, strings.TrimSpace(string(state)) == "stopping"), nil
}

func stopAmong(jobs, unit string, shuttingDown bool) Stop {
	for line := range strings.Lines(jobs) {
		fields := strings.Fields(line)
		if len(fields) >= 3 && fields[1] == unit && slices.Contains([]string{"stop", "restart", "try-restart"}, fields[2]) {
			return Stop{Job: fields[0], Restart: fields[2] != "stop" && !shuttingDown}
		}
	}
	return Stop{}
}

// NoteDrained records that a drain has run for this stop, whatever came of it.
func (s Stop) NoteDrained() error { return os.WriteFile(drainedFile, []byte(s.Job), 0o644) }

// Drained reports whether NoteDrained was called for this stop.
func (s Stop) Drained() bool {
	job, _ := os.ReadFile(drainedFile)
	return s.Job != "" && string(job) == s.Job
}

// unitOf reads only the hierarchies in which systemd tracks its units. With
// cgroups v1, the others can hold a container's unit on the outer host.
func unitOf(cgroups string) string {
	for line := range strings.Lines(cgroups) {
		if !strings.HasPrefix(line, "0::") && !strings.Contains(line, ":name=systemd:") {
			continue
		}
		for _, name := range slices.Backward(strings.Split(strings.TrimSpace(line), "/")) {
			if strings.HasSuffix(name, ".service") && !strings.HasPrefix(name, "user@") {
				return name
			}
		}
	}
	return ""
}
