package testcluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// agentAttributes ties an agent's life to the launcher's. Its own process
// group keeps Ctrl-C from it, so that the launcher decides the order of the end.
func agentAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}

// removeLeftovers undoes what outlives the agents of the cluster in dir.
func removeLeftovers(dir string) error {
	err := errors.Join(killProcesses(dir), unmountBelow(dir))
	removeCgroups(dir)
	return err
}

// killProcesses repeats until it finds nothing, because a task may fork meanwhile.
func killProcesses(dir string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
	defer cancel()
	return WaitFor(ctx, "the cluster's processes to end", func() (bool, error) {
		entries, err := os.ReadDir("/proc")
		none := true
		for _, entry := range entries {
			if pid, err := strconv.Atoi(entry.Name()); err == nil && pid != os.Getpid() && belongsTo(dir, pid) {
				none = false
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
		return none, err
	})
}

// belongsTo spares a program that merely uses a file in dir, such as a pager
// on an agent's log.
func belongsTo(dir string, pid int) bool {
	proc := fmt.Sprintf("/proc/%d/", pid)
	inDir := func(s string) bool { return strings.Contains(s, dir+"/") }
	for _, v := range readStrings(proc + "environ") {
		if v == marker(dir) || strings.HasPrefix(v, "NOMAD_ALLOC_DIR="+dir+"/") {
			return true
		}
	}
	// An agent that somebody else started passes no marker on. It and its
	// executors name dir in their arguments; a logmon only has files open there.
	args := readStrings(proc + "cmdline")
	if len(args) < 2 || !slices.Contains([]string{"agent", "executor", "logmon"}, args[1]) {
		return false
	}
	fds, _ := filepath.Glob(proc + "fd/*")
	return slices.ContainsFunc(args, inDir) || slices.ContainsFunc(fds, func(fd string) bool {
		target, _ := os.Readlink(fd)
		return inDir(target)
	})
}

// readStrings returns nothing for a process that has gone or is another user's.
func readStrings(path string) []string {
	data, _ := os.ReadFile(path)
	return strings.Split(string(data), "\x00")
}

// unmountBelow removes the tmpfs that a root agent mounts for each task's secrets.
func unmountBelow(dir string) error {
	mounts, err := os.ReadFile("/proc/self/mounts")
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)
	for _, line := range slices.Backward(strings.Split(string(mounts), "\n")) {
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		if point := unescape.Replace(fields[1]); strings.HasPrefix(point, dir+"/") {
			if failure := unix.Unmount(point, unix.MNT_DETACH); failure != nil {
				err = errors.Join(err, fmt.Errorf("unmounting %s: %w", point, failure))
			}
		}
	}
	return err
}

// removeCgroups removes the groups named after this cluster's allocations, in
// the layouts of cgroups v1 and v2. An empty group that stays does no harm.
func removeCgroups(dir string) {
	allocs, _ := filepath.Glob(filepath.Join(dir, "*", "data", "alloc", "*-*-*-*-*"))
	for _, alloc := range allocs {
		for _, parent := range []string{"*/nomad", "nomad.slice", "nomad.slice/*.slice"} {
			groups, _ := filepath.Glob(filepath.Join("/sys/fs/cgroup", parent, filepath.Base(alloc)+"*"))
			for _, group := range groups {
				_ = unix.Rmdir(group)
			}
		}
	}
}
