//go:build shipping && linux

package e2e

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// inPrivateNetwork reports whether the test may go on. If not, it has run the
// test again in a network namespace that has only loopback, with a TMPDIR that
// a private systemd can share.
func inPrivateNetwork(t *testing.T) bool {
	const inside = "NOMAD_EXT_TEST_PRIVATE_NETWORK"
	if os.Getenv(inside) != "" {
		return true
	}
	t.Parallel()
	// The licence notices need the modules of other platforms too.
	if out, err := exec.Command("go", "mod", "download").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	// Sockets are made below it, and their paths must be short.
	work, err := os.MkdirTemp("/tmp", "systemd")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(work)
	again := exec.Command("unshare", "--net", "--mount", "sh", "-c", `ip link set lo up && exec "$@"`, "sh",
		os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
	again.Env = append(os.Environ(), inside+"=1", "TMPDIR="+work)
	out, err := again.CombinedOutput()
	t.Logf("%s", out)
	if err != nil {
		t.Fatal(err)
	}
	return false
}

// machine is a private systemd. Its /etc is in work.
type machine struct {
	work, pid string
}

func (m *machine) write(w *world, path, text string) {
	path = filepath.Join(m.work, path)
	w.must(os.MkdirAll(filepath.Dir(path), 0o755))
	w.must(os.WriteFile(path, []byte(text), 0o644))
}

// boot starts a systemd that has nomad, what "make install" installs, and stubs
// for the targets.
func boot(w *world) *machine {
	m := &machine{work: os.TempDir()}
	w.command("make", "-C", root, "install", "PREFIX=/usr", "DESTDIR="+m.work).start().exits(0)
	w.command("sh", "-ec", `cd "$1"; mkdir bin etc; cp usr/bin/nomad-ext bin; cp "$2" bin/nomad; cp -a /etc/passwd /etc/group etc; cp -L /etc/os-release etc`,
		"sh", m.work, w.Binary).start().exits(0)
	const units = "usr/lib/systemd/system/"
	for _, name := range []string{"test", "sysinit", "basic", "shutdown", "multi-user", "network-online"} {
		m.write(w, units+name+".target", "[Unit]\nDefaultDependencies=no\n")
	}
	m.write(w, units+"reboot.target", "[Unit]\nDefaultDependencies=no\nRequires=shutdown.target\nAfter=shutdown.target\n")
	m.write(w, units+"service.d/log.conf", "[Service]\nStandardOutput=append:"+m.work+"/%N.log\n")

	cgroup := newCgroup(w)
	launcher := w.command(filepath.Join(root, "scripts/private-systemd.sh"))
	// It must outlast the patience that w.command has with a program.
	launcher.cmd = exec.Command(launcher.cmd.Path, m.work, cgroup)
	launcher.cmd.Stderr = &launcher.stderr
	// The signal is sent when the thread ends, so the test keeps it.
	runtime.LockOSThread()
	launcher.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	launcher.start()
	w.t.Cleanup(func() {
		_ = launcher.cmd.Process.Kill()
		<-launcher.ended
		for _, name := range []string{"console", "nomad.log", "nomad-ext-restore.log"} {
			if log := m.read(name); w.t.Failed() {
				w.t.Logf("%s ends:\n%s", name, log[max(0, len(log)-8000):])
			}
		}
	})
	w.await("systemd", func() bool {
		if !launcher.running() {
			launcher.fail("ended")
		}
		members, _ := os.ReadFile(filepath.Join(cgroup, "init.scope/cgroup.procs"))
		for m.pid = range strings.FieldsSeq(string(members)) {
			if name, _ := os.ReadFile("/proc/" + m.pid + "/comm"); string(name) == "systemd\n" {
				state := m.start(w, "systemctl is-system-running")
				<-state.ended
				return state.text() == "running\n"
			}
		}
		return false
	})
	return m
}

// newCgroup makes an empty cgroup, which is removed with all below it.
func newCgroup(w *world) string {
	mount, _, _ := strings.Cut(w.command("findmnt", "-n", "-t", "cgroup2", "-o", "TARGET").start().exits(0).stdout.String(), "\n")
	cgroup, err := os.MkdirTemp(mount, "nomad-ext-test")
	w.must(err)
	w.t.Cleanup(func() {
		var groups []string
		_ = filepath.WalkDir(cgroup, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				groups = append(groups, path)
			}
			return nil
		})
		for _, group := range slices.Backward(groups) {
			if err := retryWhileBusy(func() error { return syscall.Rmdir(group) }); err != nil {
				w.t.Errorf("removing %s: %v", group, err)
			}
		}
	})
	return cgroup
}

// retryWhileBusy gives killed processes time to leave their cgroup.
func retryWhileBusy(try func() error) error {
	err := try()
	for deadline := time.Now().Add(patience); errors.Is(err, syscall.EBUSY) && time.Now().Before(deadline); err = try() {
		time.Sleep(20 * time.Millisecond)
	}
	return err
}

func (m *machine) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(m.work, name))
	return string(data)
}

// start runs a script as the machine's root, with an empty environment.
func (m *machine) start(w *world, script string) *process {
	return w.command("nsenter", "--target", m.pid, "--mount", "--pid", "--cgroup", "--uts", "--ipc",
		"/usr/bin/env", "-i", "PATH=/usr/local/bin:/usr/bin:/bin", "SYSTEMD_UNIT_PATH=/etc/systemd/system:"+m.work+"/usr/lib/systemd/system",
		"sh", "-ec", script).start()
}

func (m *machine) run(w *world, script string) string {
	w.t.Helper()
	return strings.TrimSpace(m.start(w, script).exits(0).text())
}

func (m *machine) show(w *world, unit, property string) string {
	w.t.Helper()
	return m.run(w, "systemctl show --value --property "+property+" "+unit)
}
