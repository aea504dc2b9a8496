package e2e

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// completions gives the sorted candidates for the end of a line.
func (w *world) completions(line string) []string {
	w.t.Helper()
	p := w.with("COMP_LINE=nomad-ext " + line).run(0)
	if p.stderr.String() != "" {
		p.fail("completion must be silent")
	}
	return slices.Sorted(strings.FieldsSeq(p.stdout.String()))
}

// completes checks a line's candidates. A lookup gives up within a second, so
// on a busy machine it may have none at first.
func (w *world) completes(line string, want ...string) {
	w.t.Helper()
	var got []string
	w.await("candidates for "+line, func() bool {
		got = w.completions(line)
		return len(got) > 0 || len(want) == 0
	})
	w.wantSame(line, got, slices.Sorted(slices.Values(want)))
}

func TestCompletion(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{Clients: []testcluster.Client{{Name: "worker-1"}}})
	node := w.Clients[0].NodeID
	work := testcluster.BatchJob("work", "true")
	eval := w.submit(work)
	alloc := w.nthAllocation(work, 1).ID
	stalled, proxy := w.behindProxy(w.Servers[0])
	proxy.SetFault(testcluster.Swallow)

	w.sub("commands, flags and values", func(w *world) {
		w.completes("ev", "eval-monitor")
		w.completes("completion ", "bash", "fish", "zsh")
		w.completes("alloc-wait -fo", "-follow", "-force-color")
		w.completes("alloc-wait -until ", "complete", "healthy", "running", "stopped")
		w.completes("eval-monitor -until=p", "placed")
		w.completes("eval-monitor --unt", "--until")
		w.completes("eval-monitor --until=p", "placed")
		w.completes("node-drain-wait -m ")
	})

	w.sub("live IDs", func(w *world) {
		w.completes("node-drain-wait ", "worker-1", node[:8])
		w.completes("node-drain-wait -force w", "worker-1")
		w.completes("rebalance -yes w", "work")
		w.completes("job-restart w", "work")
		w.completes("job-restart work -group ", "g")
		w.completes("job-restart work -task=m", "main")
		w.completes("node-drain-wait -deadline=5m w", "worker-1")
		w.completes("alloc-wait ", alloc[:8])
		w.completes("alloc-wait "+alloc[:3], alloc[:8])
		w.completes("alloc-wait "+alloc[:9], alloc)
		w.completes("eval-monitor "+eval[:7], eval[:8])
		w.completes("alloc-wait -namespace=other ")
	})

	w.sub("a typed address", func(w *world) {
		w = w.with("NOMAD_ADDR=" + proxy.URL)
		for _, flag := range []string{"-address=%", "-address %", "--address=%", `-address="%"`, "-address '%'"} {
			w.completes("node-drain-wait "+strings.Replace(flag, "%", w.Servers[0].Addr, 1)+" w", "worker-1")
		}
	})

	w.sub("an agent that does not answer", func(w *world) {
		w = w.with(stalled.env...)
		w.completes("node-drain-wait ")
		proxy.SetIntercept(func(answer http.ResponseWriter, _ *http.Request) bool {
			answer.WriteHeader(http.StatusForbidden)
			return true
		})
		w.completes("alloc-wait ")
		w.completes("eval-monitor -address=::: ")
		w.completes("eval-monitor -address=unix://" + w.Dir + "/none ")
	})

	for shell, setup := range map[string]struct{ start, file, line string }{
		"bash": {"bash --noprofile", ".bashrc", `eval "$(nomad-ext completion bash)"`},
		"zsh":  {"zsh -d", ".zshrc", `eval "$(nomad-ext completion zsh)"`},
		"fish": {"fish", ".config/fish/config.fish",
			"mkdir -p ~/.config/fish/completions; nomad-ext completion fish > ~/.config/fish/completions/nomad-ext.fish"},
	} {
		w.sub(shell, func(w *world) {
			term := w.with("NOMAD_ADDR="+proxy.URL).openTerminal(setup.start, map[string]string{setup.file: setup.line})
			term.tab("nomad-ext eval-m", "nomad-ext eval-monitor")
			term.tab("nomad-ext alloc-wait -unt", "alloc-wait -until")
			term.tab("nomad-ext alloc-wait -until=he", "alloc-wait -until=healthy")
			term.tab("nomad-ext alloc-wait -until he", "alloc-wait -until healthy")
			term.tab("nomad-ext alloc-wait --until=co", "alloc-wait --until=complete")
			address := "-address=" + w.Servers[0].Addr + " "
			term.tab("true; nomad-ext node-drain-wait "+address+"wor", address+"worker-1")
			term.tab("TZ=UTC nomad-ext alloc-wait "+address+alloc[:2], address+alloc[:8])
		})
	}

	w.sub("the progress line", func(w *world) {
		finish := w.latch("finish")
		id := w.launch(testcluster.BatchJob("slow", finish.wait()))
		term := w.openTerminal("sh", nil)
		term.tmux("send-keys", "nomad-ext alloc-wait -until=complete "+id+" "+alloc+"; echo exit=$?", "Enter")
		term.shows("[==========          ] 1 of 2")
		finish.open()
		term.shows("exit=0")
		term.tmux("send-keys", "nomad-ext alloc-wait "+alloc+"; echo exit=$?", "Enter")
		term.shows("exit=1")
		screen := term.tmux("capture-pane", "-p", "-e")
		if strings.Contains(screen, "1 of 2") || !strings.Contains(screen, "\x1b[1mEvery allocation is complete") ||
			!strings.Contains(screen, "\x1b[31mError") {
			w.t.Fatalf("want no progress line left, a bold heading and a red error:\n%s", screen)
		}
	})
}

// terminal is a shell under a tmux server of its own, in a throwaway home.
type terminal struct {
	w      *world
	socket string
}

func (w *world) openTerminal(shell string, files map[string]string) terminal {
	for _, program := range []string{"tmux", strings.Fields(shell)[0]} {
		if _, err := exec.LookPath(program); err != nil {
			w.t.Skip(program + " is not installed")
		}
	}
	home, err := os.MkdirTemp(w.Dir, "home")
	w.must(err)
	// Without this directory fish indexes every manual page in the background.
	w.must(os.MkdirAll(filepath.Join(home, ".local/share/fish/generated_completions"), 0o755))
	w.must(os.MkdirAll(filepath.Join(home, ".cache/fish/generated_completions"), 0o755))
	for name, text := range files {
		w.must(os.MkdirAll(filepath.Dir(filepath.Join(home, name)), 0o755))
		w.must(os.WriteFile(filepath.Join(home, name), []byte(text+"\necho configured\n"), 0o644))
	}
	term := terminal{socket: filepath.Join(home, "tmux"), w: w.with(
		"HOME="+home, "ZDOTDIR="+home, "XDG_CONFIG_HOME="+home+"/.config",
		"XDG_DATA_HOME="+home+"/.local/share", "XDG_CACHE_HOME="+home+"/.cache",
		"HISTFILE=/dev/null", "NO_COLOR=", "SHELL=/bin/sh", "PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"))}
	term.tmux("-f", os.DevNull, "new-session", "-d", "-x", "160", "-y", "50", "-c", home, shell)
	w.t.Cleanup(func() { _ = exec.Command("tmux", "-S", term.socket, "kill-server").Run() })
	if len(files) > 0 {
		term.shows("configured")
	}
	return term
}

func (t terminal) tmux(args ...string) string {
	t.w.t.Helper()
	return t.w.command("tmux", append([]string{"-S", t.socket}, args...)...).start().exits(0).stdout.String()
}

func (t terminal) shows(text string) {
	t.w.t.Helper()
	t.until(text, func() {})
}

func (t terminal) until(text string, nudge func()) {
	t.w.t.Helper()
	var screen string
	if testcluster.WaitFor(t.w.ctx(), text, func() (bool, error) {
		nudge()
		screen = t.tmux("capture-pane", "-p")
		return strings.Contains(screen, text), nil
	}) != nil {
		t.w.t.Fatalf("the screen never showed %q:\n%s", text, screen)
	}
}

// tab types a line and presses Tab, again if a lookup was too slow.
func (t terminal) tab(line, want string) {
	t.w.t.Helper()
	var typed time.Time
	t.until(want, func() {
		if time.Since(typed) > 3*time.Second {
			typed = time.Now()
			t.tmux("send-keys", "C-u", line, "Tab")
		}
	})
}
