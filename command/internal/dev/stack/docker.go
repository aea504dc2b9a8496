package stack

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// BaseImage is the name of the image that every Docker has. It holds busybox.
const BaseImage = "busybox"

// Registry is an image registry without images, so that a pull has somewhere to fail.
type Registry struct{ server *httptest.Server }

func newRegistry() *Registry {
	return &Registry{server: httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if r.URL.Path == "/v2/" {
			return
		}
		w.WriteHeader(http.StatusNotFound)
		_, _ = io.WriteString(w, `{"errors":[{"code":"MANIFEST_UNKNOWN","message":"manifest unknown"}]}`)
	}))}
}

// Image returns the reference of an image that would be pulled from here.
func (r *Registry) Image(name string) string {
	return fmt.Sprintf("%s/%s:1", r.server.Listener.Addr(), name)
}

// Docker is one node's dockerd and containerd.
type Docker struct {
	dir                 string
	containerd, dockerd *daemon
}

func (d *Docker) path(name string) string { return filepath.Join(d.dir, name) }
func (d *Docker) endpoint() string        { return "unix://" + d.path("docker.sock") }

func (d *Docker) pluginHCL() string {
	return fmt.Sprintf(`plugin "docker" {
  config {
    endpoint = %q
    gc {
      image = false
    }
  }
}
`, d.endpoint())
}

func (d *Docker) install(ctx context.Context, image string) error {
	if err := os.MkdirAll(d.dir, 0o755); err != nil {
		return err
	}
	if err := d.startContainerd(ctx); err != nil {
		return err
	}
	if err := d.Start(ctx); err != nil {
		return err
	}
	return d.Import(ctx, image)
}

func (d *Docker) startContainerd(ctx context.Context) (err error) {
	config := fmt.Sprintf(`version = 2
root = %q
state = %q
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]
[grpc]
address = %q
`, d.path("containerd-root"), d.path("containerd-state"), d.path("containerd.sock"))
	if err := os.WriteFile(d.path("containerd.toml"), []byte(config), 0o644); err != nil {
		return err
	}
	d.containerd, err = startDaemon(d.path("containerd.log"), exec.Command("containerd", "--config", d.path("containerd.toml")))
	if err != nil {
		return err
	}
	return d.containerd.await(ctx, func() error {
		_, err := os.Stat(d.path("containerd.sock"))
		return err
	})
}

// Start starts dockerd, and waits until it answers.
func (d *Docker) Start(ctx context.Context) error {
	config, err := json.Marshal(map[string]any{
		"hosts":               []string{d.endpoint()},
		"containerd":          d.path("containerd.sock"),
		"data-root":           d.path("data"),
		"exec-root":           d.path("exec"),
		"pidfile":             d.path("pid"),
		"deprecated-key-path": d.path("key.json"),
		"cgroup-parent":       "/" + os.Getenv("STACK_CGROUP"),
		"exec-opts":           []string{"native.cgroupdriver=cgroupfs"},
		"storage-driver":      "vfs",
		"bridge":              "none",
		"iptables":            false,
		"ip-masq":             false,
		"ip-forward":          false,
	})
	if err != nil {
		return err
	}
	if err := os.WriteFile(d.path("daemon.json"), config, 0o644); err != nil {
		return err
	}
	cmd := exec.Command("dockerd", "--config-file", d.path("daemon.json"))
	cmd.Env = append(os.Environ(),
		"LD_LIBRARY_PATH="+fetched("debian/lib/x86_64-linux-gnu")+":"+fetched("debian/usr/lib/x86_64-linux-gnu"))
	d.dockerd, err = startDaemon(d.path("dockerd.log"), cmd)
	if err != nil {
		return err
	}
	return d.dockerd.await(ctx, func() error {
		// Each try of the client costs more than a look for the socket.
		if _, err := os.Stat(d.path("docker.sock")); err != nil {
			return err
		}
		_, err := d.run(ctx, nil, "version")
		return err
	})
}

// Stop ends dockerd in good order, and its containers with it.
func (d *Docker) Stop() { d.dockerd.end(syscall.SIGTERM) }

// Crash kills dockerd. Its containers run on.
func (d *Docker) Crash() { d.dockerd.end(os.Kill) }

// Import gives this Docker an image that holds busybox.
func (d *Docker) Import(ctx context.Context, image string) error {
	archive, err := busyboxArchive(ctx)
	if err != nil {
		return err
	}
	_, err = d.run(ctx, archive, "import", "-", image)
	return err
}

// Running lists the names of the running containers, which end in their allocation's ID.
func (d *Docker) Running(ctx context.Context) ([]string, error) {
	out, err := d.run(ctx, nil, "ps", "--format", "{{.Names}}")
	return strings.Fields(out), err
}

func (d *Docker) run(ctx context.Context, input io.Reader, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "docker", append([]string{"--config", d.path("client"), "--host", d.endpoint()}, args...)...)
	cmd.Stdin = input
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("docker %s: %w: %s", args[0], err, out)
	}
	return string(out), nil
}

func (d *Docker) close() {
	d.Crash()
	d.containerd.end(os.Kill)
}

func busyboxArchive(ctx context.Context) (io.Reader, error) {
	program, err := os.ReadFile(Busybox())
	if err != nil {
		return nil, err
	}
	applets, err := exec.CommandContext(ctx, Busybox(), "--list").Output()
	if err != nil {
		return nil, err
	}
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	if err := w.WriteHeader(&tar.Header{Name: "bin/busybox", Mode: 0o755, Size: int64(len(program))}); err != nil {
		return nil, err
	}
	if _, err := w.Write(program); err != nil {
		return nil, err
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet == "busybox" {
			continue
		}
		if err := w.WriteHeader(&tar.Header{Name: "bin/" + applet, Typeflag: tar.TypeSymlink, Linkname: "busybox"}); err != nil {
			return nil, err
		}
	}
	return &archive, w.Close()
}
