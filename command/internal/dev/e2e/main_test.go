package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// root is the checkout, and binary the nomad-ext built from it.
var root, binary string

func TestMain(m *testing.M) { os.Exit(buildAndRun(m)) }

func buildAndRun(m *testing.M) int {
	flag.Parse()
	dir, err := os.MkdirTemp("", "nomad-ext-e2e")
	if err == nil {
		defer os.RemoveAll(dir)
		err = buildBinaries(dir)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "building nomad-ext:", err)
		return 1
	}
	return m.Run()
}

func buildBinaries(dir string) (err error) {
	root, err = filepath.Abs("../../../..")
	if err != nil {
		return err
	}
	// Some tests run the binary as another user.
	if err := os.Chmod(dir, 0o755); err != nil {
		return err
	}
	binary = filepath.Join(dir, "nomad-ext")
	if err := build("CGO_ENABLED=0", "-o", binary); err != nil || !*detectRaces {
		return err
	}
	raceBinary = filepath.Join(dir, "race", "nomad-ext")
	return build("CGO_ENABLED=1", "-race", "-o", raceBinary)
}

func build(env string, flags ...string) error {
	cmd := exec.Command("go", slices.Concat([]string{"build", "-trimpath"}, flags, []string{"."})...)
	cmd.Dir = root
	cmd.Env = append(os.Environ(), env)
	cmd.Stderr = os.Stderr
	return cmd.Run()
}

var detectRaces = flag.Bool("race-binary", false, "run the tests of concurrent work against a binary built with -race")

// raceBinary is empty without -race-binary.
var raceBinary string

// concurrentFiles hold the tests that use raceBinary, by the start of their names.
var concurrentFiles = []string{"roll", "faults", "job_batch", "alloc_wait", "surge", "turns", "guard"}

// wantsRaceBinary reports whether one of concurrentFiles is among the callers.
func wantsRaceBinary() bool {
	for depth := 1; raceBinary != ""; depth++ {
		_, file, _, ok := runtime.Caller(depth)
		if !ok {
			break
		}
		if slices.ContainsFunc(concurrentFiles, func(start string) bool { return strings.HasPrefix(filepath.Base(file), start) }) {
			return true
		}
	}
	return false
}
