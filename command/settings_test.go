package command

import (
	"os"
	"strings"
	"testing"
)

// withSettings gives the arguments that a file turns a command line into, and its faults.
func withSettings(t *testing.T, c definition, text string, args ...string) (string, *settingsFaults) {
	t.Helper()
	for _, name := range append(ownNames(), "NOMAD_TOKEN") {
		t.Setenv(name, "")
	}
	t.Chdir(t.TempDir())
	if err := os.WriteFile("file", []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	args, faults := applySettings(c, args)
	return strings.Join(args, "|"), faults
}

func TestSettingsOverrideOnlyTheFlagsBeforeThem(t *testing.T) {
	const text = `NOMAD_EXT_REBOOT_OPTIONS=-timeout=5s -gate false
NOMAD_EXT_REBOOT_OPTIONS="$NOMAD_EXT_REBOOT_OPTIONS -turn-group=a -max-concurrent=2"
NOMAD_EXT_REBOOT_WINDOW=Sat,Sun 02:00-05:00
NOMAD_EXT_REBOOT_IF=
NOMAD_EXT_DRAIN_OPTIONS=-force
`
	c := &NodeRebootCommand{Meta: Meta{Context: t.Context()}}
	got, faults := withSettings(t, c, text, "-m", "-settings=no", "-settings", "file", "-timeout=1s")
	const added = "-window=Sat,Sun 02:00-05:00|-timeout=5s|-gate|false|-turn-group=a|-max-concurrent=2|"
	if want := "-m|-settings=no|-settings|file|" + added + "-timeout=1s"; got != want || len(faults.lines) > 0 {
		t.Errorf("got  %s, %q\nwant %s", got, faults.lines, want)
	}
}

func TestABadSettingStopsAReboot(t *testing.T) {
	for _, line := range []string{
		`NOMAD_EXT_REBOOT_WINDOWS="Sat 02:00-05:00"`, `nomad_ext_reboot_window="Sat 02:00-05:00"`, `NOMAD_REBOOT_WINDOW=x`,
		`NOMAD_EXT_REBOOT_WINDOW="Sat 02:00-05:00`, `Environment="NOMAD_EXT_REBOOT_WINDOW=Sat 02:00-05:00"`,
		"NOMAD_EXT_REBOOT_WINDOW=\u201cSat 02:00-05:00\u201d", `NOMAD_EXT_REBOOT_WINDOW=$UNSET`,
		`NOMAD_EXT_REBOOT_OPTIONS=-max-concurent=2`, `NOMAD_EXT_REBOOT_OPTIONS="-gate=test -e /x"`, `NOMAD_EXT_REBOOT_OPTIONS=db`,
		`NOMAD_EXT_REBOOT_OPTIONS=-h`, `NOMAD_EXT_REBOOT_OPTIONS=-help-all`,
	} {
		_, faults := withSettings(t, &NodeRebootCommand{Meta: Meta{Context: t.Context()}}, "# first\n"+line, "-settings=file")
		if faults.urgent || len(faults.lines) != 1 || !strings.HasPrefix(faults.lines[0], "Line 2: ") {
			t.Errorf("%s: %+v", line, faults)
		}
	}
	for path, want := range map[string]int{"absent": 1, "-absent": 0, "-.": 1} {
		_, faults := withSettings(t, &NodeRebootCommand{Meta: Meta{Context: t.Context()}}, "", "-settings="+path)
		if len(faults.lines) != want {
			t.Errorf("%s: %+v", path, faults)
		}
	}
}

func TestAShutdownAndABootKeepTheGoodSettings(t *testing.T) {
	const text = `NOMAD_EXT_DRAIN_OPTIONS="-force -gate=a -typo -timeout 1m"
NOMAD_EXT_RESTORE_OPTIONS="-force -timeout=1m"
oops "
NOMAD_TOKEN=secret
`
	meta := Meta{Context: t.Context()}
	got, faults := withSettings(t, &NodeDrainWaitCommand{Meta: meta}, text, "-self", "-regardless", "-deadline=1m", "-settings=file")
	if !strings.HasSuffix(got, "=file|-gate=a|-timeout|1m") || !faults.urgent ||
		len(faults.lines) != 3 || os.Getenv("NOMAD_TOKEN") != "secret" {
		t.Errorf("got %s, %+v", got, faults)
	}
	got, faults = withSettings(t, &NodeRestoreCommand{Meta: meta}, text, "-self", "-if-ours", "-settings=file")
	if !strings.HasSuffix(got, "=file|-timeout=1m") || !faults.urgent || len(faults.lines) != 2 {
		t.Errorf("got %s, %+v", got, faults)
	}
	if _, faults = withSettings(t, &NodeDrainWaitCommand{Meta: meta}, text, "-self", "-settings=file"); faults.urgent {
		t.Error("a drain by hand went on without its settings")
	}
}
