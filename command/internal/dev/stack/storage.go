package stack

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// Call is something that the CSI plugin does.
type Call string

// The calls that a test can hold up or fail.
const (
	PluginStart Call = "Start"
	Attach      Call = "ControllerPublishVolume"
	Mount       Call = "NodePublishVolume"
	Unmount     Call = "NodeUnpublishVolume"
	Detach      Call = "ControllerUnpublishVolume"
)

// Began is the line of Storage.Log for a call that has begun, about a volume on a node.
func (c Call) Began(volume string, node *testcluster.Agent) string {
	return c.line("begin", volume, node)
}

// Ended is the line of Storage.Log for a call that has succeeded.
func (c Call) Ended(volume string, node *testcluster.Agent) string {
	return c.line("end", volume, node)
}

func (c Call) line(stage, volume string, node *testcluster.Agent) string {
	return strings.Join([]string{stage, string(c), volume, node.Name}, " ")
}

// Storage is what stands behind the CSI plugin: the truth about its volumes,
// and the switches for its faults. The plugin's documentation has the layout.
type Storage struct{ dir string }

var faultKinds = []string{"hold", "delay", "fail"}

func newStorage(dir string) (*Storage, error) {
	for _, name := range append([]string{"data", "attached"}, faultKinds...) {
		if err := os.MkdirAll(filepath.Join(dir, name), 0o755); err != nil {
			return nil, err
		}
	}
	return &Storage{dir: dir}, nil
}

// Hold stops a call in the plugins that run on a node, until Mend.
func (s *Storage) Hold(call Call, node *testcluster.Agent) error {
	return os.WriteFile(s.faultPath("hold", call, node), nil, 0o644)
}

// Delay slows a call in the plugins that run on a node, until Mend.
func (s *Storage) Delay(call Call, node *testcluster.Agent, d time.Duration) error {
	return os.WriteFile(s.faultPath("delay", call, node), []byte(d.String()), 0o644)
}

// Fail fails a call in the plugins that run on a node, until Mend.
func (s *Storage) Fail(call Call, node *testcluster.Agent) error {
	return os.WriteFile(s.faultPath("fail", call, node), nil, 0o644)
}

// Mend ends every fault of a call on a node.
func (s *Storage) Mend(call Call, node *testcluster.Agent) (err error) {
	for _, kind := range faultKinds {
		err = errors.Join(err, os.RemoveAll(s.faultPath(kind, call, node)))
	}
	return err
}

func (s *Storage) faultPath(kind string, call Call, node *testcluster.Agent) string {
	return filepath.Join(s.dir, kind, string(call)+"@"+node.Name)
}

// DataDir returns the directory that holds a volume's files.
func (s *Storage) DataDir(volume string) string { return filepath.Join(s.dir, "data", volume) }

// Attached reports whether the storage has a volume attached to a node.
func (s *Storage) Attached(volume string, node *testcluster.Agent) bool {
	_, err := os.Stat(filepath.Join(s.dir, "attached", volume+"@"+node.Name))
	return err == nil
}

// Mounted reports whether the kernel has a volume mounted for a node.
func (s *Storage) Mounted(volume string, node *testcluster.Agent) (bool, error) {
	mounts, err := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(mounts)) {
		if strings.Contains(line, node.DataDir+"/client/csi/") && strings.Contains(line, "/"+volume+"/") {
			return true, nil
		}
	}
	return false, err
}

// Log returns the calls about volumes so far, in order.
func (s *Storage) Log() ([]string, error) {
	text, err := os.ReadFile(filepath.Join(s.dir, "calls"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return strings.Split(strings.TrimSpace(string(text)), "\n"), err
}
