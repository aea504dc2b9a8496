package testcluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

func findBinary(ctx context.Context, configured string) (string, error) {
	name := cmp.Or(configured, os.Getenv("NOMAD_BIN"))
	if name == "" {
		script, err := findScript()
		if err != nil {
			return "", err
		}
		var stderr strings.Builder
		cmd := exec.CommandContext(ctx, script)
		cmd.Stderr = &stderr
		out, err := cmd.Output()
		if err != nil {
			return "", fmt.Errorf("%s: %w\n%s", script, err, &stderr)
		}
		name = strings.TrimSpace(string(out))
	}
	path, err := exec.LookPath(name)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// findScript looks upwards because a test runs in its package's directory.
func findScript() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for {
		script := filepath.Join(dir, "scripts", "get-nomad.sh")
		if _, err := os.Stat(script); err == nil {
			return script, nil
		}
		if dir == filepath.Dir(dir) {
			return "", errors.New("no scripts/get-nomad.sh above the working directory: set NOMAD_BIN")
		}
		dir = filepath.Dir(dir)
	}
}

var versionLine = regexp.MustCompile(`Nomad v(\d+\.\d+\.\d+)`)

func binaryVersion(ctx context.Context, binary string) (string, error) {
	out, err := exec.CommandContext(ctx, binary, "version").Output()
	if err != nil {
		return "", fmt.Errorf("%s version: %w", binary, err)
	}
	match := versionLine.FindSubmatch(out)
	if match == nil {
		return "", fmt.Errorf("%s is not Nomad: its version is %q", binary, out)
	}
	return string(match[1]), nil
}

// Version returns Nomad's version, such as "1.11.3".
func (c *Cluster) Version() string { return c.version }

// AtLeast reports whether Nomad is no older than version, such as "1.7".
func (c *Cluster) AtLeast(version string) bool {
	return slices.Compare(versionNumbers(c.version), versionNumbers(version)) >= 0
}

func versionNumbers(version string) []int {
	var numbers []int
	for part := range strings.SplitSeq(version, ".") {
		n, err := strconv.Atoi(part)
		if err != nil {
			panic(fmt.Sprintf("testcluster: malformed version %q", version))
		}
		numbers = append(numbers, n)
	}
	return numbers
}
