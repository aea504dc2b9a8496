package host

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
)

const bootIDFile = "/proc/sys/kernel/random/boot_id"

// BootID implements Machine.
func (Local) BootID() string {
	id, _ := os.ReadFile(bootIDFile)
	return strings.TrimSpace(string(id))
}

// processSpace names the boot and the PID namespace within which process IDs mean
// the same.
func processSpace() string {
	boot, bootErr := os.ReadFile(bootIDFile)
	namespace, namespaceErr := os.Readlink("/proc/self/ns/pid")
	// A /proc that was mounted for another namespace shows other processes.
	self, _ := os.Readlink("/proc/self")
	if bootErr != nil || namespaceErr != nil || self != strconv.Itoa(os.Getpid()) {
		return ""
	}
	hostname, _ := os.Hostname()
	digest := sha256.Sum256(fmt.Append(boot, namespace, hostname))
	return hex.EncodeToString(digest[:8])
}

func processStart(pid int) string { return startTime(pid) }

func processEnded(pid int, started string) bool {
	if _, err := os.Stat(fmt.Sprintf("/proc/%d", pid)); err != nil {
		// With hidepid, /proc leaves out other users' processes.
		return errors.Is(syscall.Kill(pid, 0), syscall.ESRCH)
	}
	if _, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)); err != nil {
		return false
	}
	return startTime(pid) != started
}
