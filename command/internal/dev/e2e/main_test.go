package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// root is the checkout, and binary the nomad-ext built from it.
var root, binary string

func TestMain(m *testing.M) { os.Exit(buildAndRun(m)) }

func buildAndRun(m *testing.M) int {
	dir, err := os.MkdirTemp("", "nomad-ext-e2e")
	if err == nil {
		defer os.RemoveAll(dir)
		root, err = filepath.Abs("../../../..")
	}
	if err == nil {
		// Some tests run the binary as another user.
		err = os.Chmod(dir, 0o755)
	}
	if err == nil {
		binary = filepath.Join(dir, "nomad-ext")
		build := exec.Command("go", "build", "-trimpath", "-o", binary, ".")
		build.Dir = root
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		build.Stderr = os.Stderr
		err = build.Run()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "building nomad-ext:", err)
		return 1
	}
	return m.Run()
}
