package host

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// IsNamed reports whether this machine has a host name.
func IsNamed(name string) bool {
	own, err := os.Hostname()
	return err == nil && own == name
}

// Leftovers finds the allocations' directories of a node that the servers do not account
// for. It can tell only on the node's own machine, with the rights of its agent.
func Leftovers(nodeID string, agent model.AgentSettings, listed map[string]bool) (leftovers []model.Leftover, known bool) {
	// Every host of a fleet has the same paths.
	id, err := os.ReadFile(filepath.Join(agent.StateDir, "client-id"))
	if err != nil || strings.TrimSpace(string(id)) != nodeID {
		return nil, false
	}
	entries, err := os.ReadDir(agent.AllocDir)
	if err != nil {
		return nil, false
	}
	for _, entry := range entries {
		if entry.IsDir() && len(entry.Name()) == len(nodeID) && !listed[entry.Name()] {
			leftovers = append(leftovers, model.Leftover{AllocID: entry.Name()})
		}
	}
	if len(leftovers) == 0 {
		return nil, true
	}
	return leftovers, findUsers(leftovers, agent)
}

// findUsers fills in the processes that run each directory's tasks, and reports whether
// it would have seen them: a container may have the directories but not the processes.
// Nomad also leaves directories behind for good, and log shippers keep their files
// open, so only the pipes of a task's output and its executor's log count.
func findUsers(leftovers []model.Leftover, agent model.AgentSettings) (seesAgent bool) {
	database, _ := filepath.EvalSymlinks(filepath.Join(agent.StateDir, "state.db"))
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, descriptor := range descriptors {
		file, _ := os.Readlink(descriptor)
		seesAgent = seesAgent || (file != "" && file == database)
		if !strings.Contains(file, ".fifo") && !strings.HasSuffix(file, "/executor.out") {
			continue
		}
		pid := filepath.Base(filepath.Dir(filepath.Dir(descriptor)))
		for i, leftover := range leftovers {
			if strings.Contains(file, "/"+leftover.AllocID+"/") && !slices.Contains(leftover.Processes, pid) {
				leftovers[i].Processes = append(leftover.Processes, pid)
			}
		}
	}
	return seesAgent
}
