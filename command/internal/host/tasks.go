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
		process := filepath.Dir(filepath.Dir(descriptor))
		if servesNoTask(process) {
			continue
		}
		pid := filepath.Base(process)
		for i, leftover := range leftovers {
			if strings.Contains(file, "/"+leftover.AllocID+"/") && !slices.Contains(leftover.Processes, pid) {
				leftovers[i].Processes = append(leftover.Processes, pid)
			}
		}
	}
	return seesAgent
}

// servesNoTask reports whether a directory of /proc is that of a helper of Nomad's that only
// reads logs, or of an executor whose task has gone. A client that restarts can leak both.
func servesNoTask(process string) bool {
	line, _ := os.ReadFile(filepath.Join(process, "cmdline"))
	_, arguments, _ := strings.Cut(string(line), "\x00")
	if !strings.HasPrefix(arguments, "executor\x00") {
		return strings.HasPrefix(arguments, "logmon\x00")
	}
	lists, _ := filepath.Glob(filepath.Join(process, "task", "*", "children"))
	return len(lists) > 0 && !slices.ContainsFunc(lists, func(list string) bool {
		children, _ := os.ReadFile(list)
		return len(children) > 0
	})
}
