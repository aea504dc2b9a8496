package host

import (
	"context"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"
)

func TestParsePID(t *testing.T) {
	for text, want := range map[string]int{"": 0, " \n": 0, "2147483646": 2147483646, " 2147483647\r\n": math.MaxInt32} {
		if pid, err := ParsePID(text); pid != want || err != nil {
			t.Errorf("ParsePID(%q) = %d, %v; want %d", text, pid, err, want)
		}
	}
	// The kernel would cut the large ones down to -1 and 1.
	for _, text := range []string{
		"0", "1", "-1", "-42", "4294967295", "4294967297", "12 13", "0x10", "$MAINPID", strconv.Itoa(os.Getpid()),
	} {
		if pid, err := ParsePID(text); err == nil {
			t.Errorf("ParsePID(%q) = %d; want an error", text, pid)
		}
	}
}

func FuzzParsePID(f *testing.F) {
	for _, seed := range []string{"", "1", "+2", "-0", "4294967297"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if pid, err := ParsePID(text); err == nil && strings.TrimSpace(text) != "" && (pid < 2 || pid > math.MaxInt32) {
			t.Errorf("ParsePID(%q) = %d", text, pid)
		}
	})
}

func TestParseSignal(t *testing.T) {
	for text, want := range map[string]syscall.Signal{
		"TERM": syscall.SIGTERM, "sigterm": syscall.SIGTERM, "15": syscall.SIGTERM, " Int ": syscall.SIGINT,
		"": 0, "SIG": 0, "0": 0, "-9": 0, "STOP": 0,
	} {
		if signal, err := ParseSignal(text); signal != want || (err != nil) != (want == 0) {
			t.Errorf("ParseSignal(%q) = %v, %v; want %v", text, signal, err, want)
		}
	}
}

func TestUnitOf(t *testing.T) {
	for cgroups, want := range map[string]string{
		"0::/system.slice/nomad.service\n":                                       "nomad.service",
		"0::/system.slice/nomad.service/.control\n":                              "nomad.service",
		"0::/system.slice/system-nomad.slice/nomad@a.service\n":                  "nomad@a.service",
		"5:cpuset:/\n1:name=systemd:/system.slice/nomad.service\n":               "nomad.service",
		"0::/system.slice/lxc.service/payload/system.slice/nomad.service\n":      "nomad.service",
		"0::/user.slice/user-1000.slice/user@1000.service/app.slice/a.scope\n":   "",
		"0::/user.slice/user-1000.slice/session-3.scope\n":                       "",
		"4:memory:/system.slice/outer.service\n0::/system.slice/nomad.service\n": "nomad.service",
		"4:memory:/system.slice/outer.service\n1:name=systemd:/\n":               "",
		"": "",
	} {
		if unit := unitOf(cgroups); unit != want {
			t.Errorf("unitOf(%q) = %q; want %q", cgroups, unit, want)
		}
	}
}

func TestWhatSystemdIsDoingToAUnit(t *testing.T) {
	for jobs, want := range map[string]Stop{
		"12 nomad.service restart running\n":                                {Job: "12", Restart: true},
		" 9 docker.service restart waiting\n12 nomad.service try-restart x": {Job: "12", Restart: true},
		"12 nomad.service stop running\n13 docker.service restart waiting":  {Job: "12"},
		"12 nomad.service start waiting\n":                                  {},
		"12 my-nomad.service restart running\n":                             {},
		"No jobs running.\n":                                                {},
	} {
		if got := stopAmong(jobs, "nomad.service", false); got != want {
			t.Errorf("%q: got %+v", jobs, got)
		}
	}
	if stopAmong("12 nomad.service restart running", "nomad.service", true).Restart {
		t.Error("nothing is started again in a shutdown")
	}
}

func TestWhichLocksBlockAShutdown(t *testing.T) {
	for lock, want := range map[Lock]bool{
		{What: "sleep:shutdown", Mode: "block"}:   true,
		{What: "shutdown", Mode: "block-weak"}:    true,
		{What: "shutdown", Mode: "delay"}:         false,
		{What: "handle-power-key", Mode: "block"}: false,
	} {
		if lock.blocksShutdown() != want {
			t.Errorf("%+v: want %v", lock, want)
		}
	}
}

func TestExtensionNeedsProgressAndEndsAtTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			left, idle time.Duration
			want       string
		}{
			{time.Hour, 0, "STATUS=s\nEXTEND_TIMEOUT_USEC=30000000"},
			{2 * time.Second, 0, "STATUS=s\nEXTEND_TIMEOUT_USEC=2000000"},
			{0, 0, "STATUS=s"},
			{time.Hour, stalledAfter, "STATUS=s"},
		} {
			ctx, cancel := context.WithTimeout(t.Context(), c.left)
			if got := notification(ctx, "s", c.idle); got != c.want {
				t.Errorf("with %s left, idle for %s: %q; want %q", c.left, c.idle, got, c.want)
			}
			cancel()
		}
	})
}

func FuzzNotification(f *testing.F) {
	for _, seed := range []string{"a\nMAINPID=2", "\xff", "a\x00b", strings.Repeat("界", 2000)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		message := notification(t.Context(), line, 0)
		if len(message) >= 4096 || strings.Count(message, "\n") != 1 ||
			strings.Contains(message, "\x00") || !utf8.ValidString(message) {
			t.Errorf("systemd would drop or misread %q", message)
		}
	})
}

func FuzzLineWriter(f *testing.F) {
	f.Add("one\n\na long line\nexactly8\nend", uint8(3))
	f.Fuzz(func(t *testing.T, text string, chunk uint8) {
		const limit = 8
		split := func(size int) (lines []string) {
			w := &LineWriter{Limit: limit, OnLine: func(line string) { lines = append(lines, line) }}
			for part := range slices.Chunk([]byte(text), size) {
				_, _ = w.Write(part)
			}
			w.Flush()
			return lines
		}
		lines := split(len(text) + 1)
		if !slices.Equal(lines, split(int(chunk)+1)) {
			t.Error("the lines depend on how the text arrives")
		}
		if strings.Join(lines, "") != strings.ReplaceAll(text, "\n", "") ||
			slices.ContainsFunc(lines, func(l string) bool { return len(l) > limit }) {
			t.Errorf("%q became %q", text, lines)
		}
	})
}
