package testcluster

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
)

// machine is a PATH with no Nomad and no conda, an empty cache, and a release
// server that has version 1.11.3.
type machine struct {
	t          *testing.T
	bin, cache string
	env        []string
}

// fakeNomad says where it came from on the second line of its version.
func fakeNomad(version, origin string) string {
	return fmt.Sprintf("#!/bin/sh\necho Nomad v%s\necho %s\n", version, origin)
}

func newMachine(t *testing.T, corrupt bool) *machine {
	var archive bytes.Buffer
	zipper := zip.NewWriter(&archive)
	file, err := zipper.Create("nomad")
	must(t, err)
	fmt.Fprint(file, fakeNomad("1.11.3", "release"))
	must(t, zipper.Close())
	sum := sha256.Sum256(archive.Bytes())
	if corrupt {
		sum[0]++
	}
	name := fmt.Sprintf("nomad_1.11.3_%s_%s.zip", runtime.GOOS, runtime.GOARCH)
	mux := http.NewServeMux()
	mux.HandleFunc("/1.11.3/"+name, func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive.Bytes()) })
	mux.HandleFunc("/1.11.3/nomad_1.11.3_SHA256SUMS", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "%064d  nomad_1.11.3_other.zip\n%x  %s\n", 0, sum, name)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)

	m := &machine{t: t, bin: t.TempDir(), cache: t.TempDir()}
	m.env = []string{"PATH=" + m.bin, "XDG_CACHE_HOME=" + m.cache, "NOMAD_RELEASES_URL=" + server.URL}
	for tool := range strings.FieldsSeq("awk chmod cp curl ln mkdir mktemp rm sha256sum shasum tr uname unzip wget") {
		if path, err := exec.LookPath(tool); err == nil {
			must(t, os.Symlink(path, filepath.Join(m.bin, tool)))
		}
	}
	return m
}

func (m *machine) install(name, script string) string {
	path := filepath.Join(m.bin, name)
	must(m.t, os.WriteFile(path, []byte(script), 0o755))
	return path
}

// expect looks for want in the binary that the script names, or in its error.
func (m *machine) expect(want string, args ...string) {
	m.t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command("../../../../scripts/get-nomad.sh", args...)
	cmd.Env = m.env
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	got := stderr.Bytes()
	if err == nil {
		got, err = os.ReadFile(strings.TrimSpace(string(out)))
	}
	if !bytes.Contains(got, []byte(want)) {
		m.t.Errorf("get-nomad.sh %v: got %q (%v), want %q", args, got, err, want)
	}
}

func TestGetNomadOrder(t *testing.T) {
	m := newMachine(t, false)
	m.install("nomad", fakeNomad("1.0.0", "path"))
	m.expect("echo path")
	m.expect("echo path", "1.0.0")

	packaged := m.install("packaged", fakeNomad("1.11.3", "conda"))
	m.install("micromamba", "#!/bin/sh\nexit 1\n")
	m.install("conda", fmt.Sprintf("#!/bin/sh\nmkdir -p \"$5/bin\" && cp '%s' \"$5/bin/nomad\"\n", packaged))
	m.expect("echo conda", "1.11.3")
	m.expect("echo conda")

	m.env = append(m.env, "NOMAD_BIN="+m.install("chosen", fakeNomad("1.2.0", "chosen")))
	m.expect("echo chosen", "1.11.3")
	m.env = append(m.env, "NOMAD_BIN="+filepath.Join(m.bin, "missing"))
	m.expect("not a program")
}

func TestGetNomadRelease(t *testing.T) {
	m := newMachine(t, false)
	var calls sync.WaitGroup
	for range 4 {
		calls.Go(func() { m.expect("echo release") })
	}
	calls.Wait()
	if kept, _ := filepath.Glob(filepath.Join(m.cache, "*", "download-*")); len(kept) != 1 {
		t.Errorf("the cache holds %v, want one download", kept)
	}
	m.expect("cannot download", "9.9.9")
	m.expect("not a version", "../1")
}

func TestGetNomadBadChecksum(t *testing.T) {
	m := newMachine(t, true)
	m.expect("does not match its checksum")
	if kept, _ := filepath.Glob(filepath.Join(m.cache, "*", "*")); len(kept) != 0 {
		t.Errorf("the cache holds %v, want nothing", kept)
	}
}
