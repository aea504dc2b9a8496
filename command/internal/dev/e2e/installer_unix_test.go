//go:build unix

package e2e

import (
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// The installer edits the shell files in the home that the user database gives,
// and heeds HOME only for a user who is not in it.
func TestAutocompleteInstaller(t *testing.T) {
	t.Parallel()
	if _, err := user.LookupId("54321"); err == nil || os.Geteuid() != 0 {
		t.Skip("needs root, to run as a user with no home of their own")
	}
	w := &world{t: t}
	home, err := os.MkdirTemp(filepath.Dir(binary), "home")
	w.must(err)
	rc := filepath.Join(home, ".bashrc")
	w.must(os.WriteFile(rc, nil, 0o644))
	w.must(os.Chown(home, 54321, 54321))
	w.must(os.Chown(rc, 54321, 54321))
	w = w.with("HOME="+home, "TMPDIR="+home, "XDG_CONFIG_HOME="+home, "USER=homeless", "NOMAD_ADDR=unix://"+home+"/none")
	for _, step := range []struct {
		line      string
		code      int
		installed bool
	}{
		{"node-drain-wait n1 -autocomplete-install", 1, false},
		{"-autocomplete-install node-drain-wait n1", 1, false},
		{"-autocomplete-install", 0, true},
		{"-autocomplete-uninstall", 0, false},
	} {
		p := w.command(binary, strings.Fields(step.line)...)
		p.cmd.Dir = home
		p.cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 54321, Gid: 54321}}
		p.start().exits(step.code)
		text, err := os.ReadFile(rc)
		w.must(err)
		w.wantSame(step.line, strings.Contains(string(text), "complete -C "+binary), step.installed)
	}
}
