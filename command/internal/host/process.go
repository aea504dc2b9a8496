package host

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// ErrGone says that a process has already exited.
var ErrGone = errors.New("no such process")

var signals = map[string]syscall.Signal{
	"HUP": syscall.SIGHUP, "INT": syscall.SIGINT, "QUIT": syscall.SIGQUIT, "KILL": syscall.SIGKILL, "TERM": syscall.SIGTERM,
}

// SignalNames lists the signals that ParseSignal knows.
func SignalNames() []string { return slices.Sorted(maps.Keys(signals)) }

// ParseSignal accepts a signal as TERM, SIGTERM, term or 15.
func ParseSignal(text string) (syscall.Signal, error) {
	name := strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(text)), "SIG")
	for known, signal := range signals {
		if name == known || name == strconv.Itoa(int(signal)) {
			return signal, nil
		}
	}
	return 0, fmt.Errorf("use one of %s", strings.Join(SignalNames(), ", "))
}

// ParsePID accepts the ID of a process that may be signalled. It gives 0 for
// empty text, which is what systemd passes once the main process has exited.
func ParsePID(text string) (int, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return 0, nil
	}
	// kill(2) takes 0 and negative numbers for whole groups, and 1 is init.
	pid, err := strconv.Atoi(text)
	if err != nil || pid <= 1 || pid > math.MaxInt32 {
		return 0, errors.New("give the agent's process ID, a number above 1")
	}
	if pid == os.Getpid() {
		return 0, errors.New("that is nomad-ext's own process ID")
	}
	return pid, nil
}
