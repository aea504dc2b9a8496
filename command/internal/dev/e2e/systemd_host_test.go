//go:build shipping && linux

package e2e

import (
	"errors"
	"fmt"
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

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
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

// packagedUnit has the settings of HashiCorp's nomad.service that bear on our units.
const packagedUnit = `[Service]
Type=%s
ExecStart=nomad agent -config /etc/nomad.d
KillMode=process
KillSignal=SIGINT
Restart=on-failure

[Install]
WantedBy=multi-user.target
`

var machineLogs = []string{"console", "nomad.log", "nomad-ext-restore.log", "nomad-ext-reboot.log", "nomad-ext-shutdown.log"}

// machine is a private systemd that runs a Nomad client. Its /etc is in work.
type machine struct {
	agent     *testcluster.Agent
	work, pid string
	launcher  *process
}

func (m *machine) write(w *world, path, text string) {
	path = filepath.Join(m.work, path)
	w.must(os.MkdirAll(filepath.Dir(path), 0o755))
	w.must(os.WriteFile(path, []byte(text), 0o644))
}

// newMachines boots a systemd for each name. Each has a running client of that
// name, what "make install" installs, and stubs for the targets.
func newMachines(w *world, names ...string) []*machine {
	image := filepath.Join(os.TempDir(), "image")
	w.command("make", "-C", root, "install", "PREFIX=/usr", "DESTDIR="+image).start().exits(0)
	w.command("sh", "-ec",
		`cd "$1"; mkdir bin etc; cp usr/bin/nomad-ext bin; cp "$2" bin/nomad; `+
			`cp -a /etc/passwd /etc/group etc; cp -L /etc/os-release etc`,
		"sh", image, w.Binary).start().exits(0)
	kind := "exec"
	if w.AtLeast("1.9") {
		kind = "notify"
	}
	var machines []*machine
	for _, name := range names {
		agent, err := w.ConfigureClient(testcluster.Client{Name: name})
		w.must(err)
		m := &machine{agent: agent, work: filepath.Join(os.TempDir(), name)}
		w.command("cp", "-al", image, m.work).start().exits(0)
		const units = "usr/lib/systemd/system/"
		for _, target := range []string{"sysinit", "basic", "shutdown", "timers", "network-online"} {
			m.write(w, units+target+".target", "[Unit]\nDefaultDependencies=no\n")
		}
		m.write(w, units+"multi-user.target", "[Unit]\nAfter=basic.target\n")
		m.write(w, units+"test.target", "[Unit]\nDefaultDependencies=no\nWants=multi-user.target timers.target\n")
		m.write(w, units+"reboot.target", "[Unit]\nDefaultDependencies=no\nRequires=shutdown.target\nAfter=shutdown.target\n")
		m.write(w, units+"service.d/log.conf", "[Service]\nStandardOutput=append:"+m.work+"/%N.log\n")
		m.write(w, units+"nomad.service", fmt.Sprintf(packagedUnit, kind))
		w.t.Cleanup(func() {
			for _, file := range machineLogs {
				if log := m.read(file); w.t.Failed() {
					w.t.Logf("%s of %s ends:\n%s", file, name, log[max(0, len(log)-6000):])
				}
			}
		})
		// This is the machine's first boot, which applies presets. Its /usr/lib is the host's.
		m.write(w, "etc/systemd/system-preset/80-nomad-ext.preset", m.read("usr/lib/systemd/system-preset/80-nomad-ext.preset"))
		config, err := os.ReadFile(agent.ConfigPath)
		w.must(err)
		m.write(w, "etc/nomad.d/agent.hcl", string(config))
		m.boot(w)
		m.run(w, "systemctl enable --now nomad")
		w.must(agent.WaitReady(w.ctx()))
		machines = append(machines, m)
	}
	return machines
}

// settings writes the machine's settings: the shipped file, its agent's address, a
// short soak, and more lines.
func (m *machine) settings(w *world, lines ...string) {
	shipped := m.read("usr/share/nomad-ext/systemd/nomad-ext.env")
	common := []string{"NOMAD_ADDR=" + m.agent.Addr, "NOMAD_EXT_RESTORE_OPTIONS=-soak=1s"}
	m.write(w, "etc/nomad-ext/nomad-ext.env", shipped+strings.Join(slices.Concat(common, lines), "\n")+"\n")
}

// powerOff ends every process of the machine at once.
func (m *machine) powerOff() {
	_ = m.launcher.cmd.Process.Kill()
	<-m.launcher.ended
}

// boot starts the machine's systemd, with an empty /run. It lasts as long as w's test.
func (m *machine) boot(w *world) {
	cgroup := newCgroup(w)
	launcher := w.command(filepath.Join(root, "scripts/private-systemd.sh"))
	// It must outlast the patience that w.command has with a program.
	launcher.cmd = exec.Command(launcher.cmd.Path, filepath.Dir(m.work), filepath.Base(m.work), cgroup)
	launcher.cmd.Stderr = &launcher.stderr
	// The signal is sent when the thread ends, so the test keeps it.
	runtime.LockOSThread()
	launcher.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	m.launcher = launcher.start()
	w.t.Cleanup(m.powerOff)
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
		"/usr/bin/env", "-i", "PATH=/usr/local/bin:/usr/bin:/bin",
		"SYSTEMD_UNIT_PATH=/etc/systemd/system:"+m.work+"/usr/lib/systemd/system",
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

// awaitEnd waits until a service has ended, and gives its result.
func (m *machine) awaitEnd(w *world, unit string) string {
	w.t.Helper()
	w.await(unit+" to end", func() bool {
		// A unit is inactive before its start too, so its job is looked at first.
		queued := m.show(w, unit, "Job") != ""
		state := m.show(w, unit, "ActiveState")
		return !queued && (state == "inactive" || state == "failed")
	})
	return m.show(w, unit, "Result")
}

// isDown reports whether the machine has got as far as the stub of reboot.target.
func (m *machine) isDown(w *world) bool {
	w.t.Helper()
	return m.show(w, "reboot.target", "ActiveState") == "active"
}

// step is a subtest that later ones build on, so that its failure ends the test.
func (w *world) step(name string, test func(*world)) {
	w.sub(name, test)
	if w.t.Failed() {
		w.t.FailNow()
	}
}
