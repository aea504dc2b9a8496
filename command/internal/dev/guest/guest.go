// Package guest runs Debian machines under qemu, for tests that really reboot. The
// folder "root" holds the files that scripts/get-guest.sh adds to Debian's.
//
// Emulation is in software. A guest's only network is qemu's user mode, which ends on
// the loopback interface of a network namespace that has no other.
package guest

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// Outside is the address at which guests reach the test. Nomad hands out the addresses
// that agents advertise, for RPC and for copies of disks, so 127.0.0.1 would not do.
const Outside = "192.0.2.1"

// Connect gives this network namespace the addresses of the test and of its guests.
func Connect() error {
	interfaces, err := net.Interfaces()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(interfaces, func(i net.Interface) bool {
		return i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0
	}) {
		return errors.New("this network namespace has more than loopback")
	}
	return errors.Join(run("ip", "link", "set", "lo", "up"), run("ip", "address", "replace", Outside+"/24", "dev", "lo"))
}

func run(program string, args ...string) error {
	if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", program, err, out)
	}
	return nil
}

// Config describes a guest.
type Config struct {
	Name string
	// Address is where its port 4646 can be reached: one beside Outside.
	Address string
	// Image is what scripts/get-guest.sh printed, and Dir an empty directory.
	Image, Dir string
	// Kit gives, by their names there, the files that the guest finds in /kit.
	Kit map[string]string
}

// Guest is a machine. Its disk lasts until Close.
type Guest struct {
	Config
	qemu           *exec.Cmd
	shell, monitor net.Conn

	mu sync.Mutex
	// boot is the ID of the present boot, and empty while the guest is down.
	boot    string
	downs   int
	scripts int
	answers map[int]Answer
}

// Start switches a guest on. It does not wait for the boot.
func Start(ctx context.Context, config Config) (*Guest, error) {
	g := &Guest{Config: config, answers: map[int]Answer{}}
	if err := g.makeKit(); err != nil {
		return nil, err
	}
	g.qemu = exec.Command("qemu-system-x86_64", g.arguments()...)
	g.qemu.Env = append(os.Environ(), "TMPDIR="+g.Dir)
	g.qemu.Stderr = os.Stderr
	if err := g.qemu.Start(); err != nil {
		return nil, err
	}
	var err error
	g.shell, err = g.dial(ctx, "shell", g.fromShell)
	if err == nil {
		g.monitor, err = g.dial(ctx, "monitor", g.fromMonitor)
	}
	if err == nil {
		err = g.tell("qmp_capabilities")
	}
	if err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

func (g *Guest) path(name string) string { return filepath.Join(g.Dir, name) }

func (g *Guest) makeKit() error {
	kit := g.path("kit")
	defer os.RemoveAll(kit)
	for name, source := range g.Kit {
		if err := run("install", "-D", source, filepath.Join(kit, name)); err != nil {
			return err
		}
	}
	return run("mke2fs", "-q", "-t", "ext4", "-d", kit, g.path("kit.disk"), "512M")
}

func (g *Guest) arguments() []string {
	// Most of this spares the emulator work.
	const kernelLine = "root=/dev/vda rw console=ttyS0 quiet no_timer_check " +
		"mitigations=off cryptomgr.notests fsck.mode=skip apparmor=0 selinux=0 " +
		"systemd.show_status=error systemd.default_timeout_start_sec=15min systemd.condition-needs-update=0"
	return []string{
		"-accel", "tcg", "-smp", "1", "-m", "2048", "-nodefaults", "-display", "none", "-device", "virtio-rng-pci",
		// With these, a guest that powers off can be switched on again, and its writes end with qemu.
		"-no-shutdown", "-snapshot",
		"-kernel", filepath.Join(g.Image, "kernel"), "-initrd", filepath.Join(g.Image, "initrd"),
		"-append", kernelLine + " systemd.hostname=" + g.Name,
		"-drive", "format=raw,if=virtio,file=" + filepath.Join(g.Image, "disk"),
		"-drive", "format=raw,if=virtio,file=" + g.path("kit.disk"),
		"-netdev", fmt.Sprintf("user,id=net,ipv6=off,hostfwd=tcp:%s:4646-10.0.2.15:4646", g.Address),
		"-device", "virtio-net-pci,netdev=net,romfile=",
		"-serial", "file:" + g.path("console"),
		"-qmp", "unix:" + g.path("monitor") + ",server=on,wait=off",
		"-chardev", "socket,id=shell,server=on,wait=off,path=" + g.path("shell"),
		"-device", "virtio-serial-pci", "-device", "virtserialport,chardev=shell",
	}
}

// dial connects to one of qemu's sockets, and passes on each line that comes from it.
func (g *Guest) dial(ctx context.Context, name string, onLine func(string)) (conn net.Conn, err error) {
	err = testcluster.WaitFor(ctx, "qemu's "+name, func() (bool, error) {
		var refused error
		conn, refused = net.Dial("unix", g.path(name))
		return refused == nil, nil
	})
	if err != nil {
		return nil, err
	}
	go func() {
		lines := bufio.NewScanner(conn)
		lines.Buffer(nil, 64<<20)
		for lines.Scan() {
			g.mu.Lock()
			onLine(lines.Text())
			g.mu.Unlock()
		}
	}()
	return conn, nil
}

func (g *Guest) fromMonitor(line string) {
	wentDown := strings.Contains(line, `"event": "RESET"`) || strings.Contains(line, `"event": "SHUTDOWN"`)
	if wentDown && g.boot != "" {
		g.boot = ""
		g.downs++
	}
}

func (g *Guest) tell(command string) error {
	_, err := fmt.Fprintf(g.monitor, "{\"execute\": %q}\n", command)
	return err
}

// Downs counts the times that the guest has reset or powered off.
func (g *Guest) Downs() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.downs
}

// PowerOn starts a guest that has powered off.
func (g *Guest) PowerOn() error { return errors.Join(g.tell("system_reset"), g.tell("cont")) }

// Console is all that the guest has written to its console.
func (g *Guest) Console() string {
	text, _ := os.ReadFile(g.path("console"))
	return string(text)
}

// Close ends the guest at once.
func (g *Guest) Close() {
	_ = g.qemu.Process.Kill()
	_ = g.qemu.Wait()
}
