package settings

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSpellingsOfOneSetting(t *testing.T) {
	const want = "Sat,Sun 02:00-05:00"
	for _, text := range []string{
		`W="Sat,Sun 02:00-05:00"`,
		`W='Sat,Sun 02:00-05:00' # weekends`,
		`W=Sat,Sun\ 02:00-05:00`,
		`W=Sat,Sun 02:00-05:00`,
		`W=Sat,Sun  02:00-05:00 # it's quiet then`,
		"\tW = \"Sat,Sun 02:00-05:00\" \r\n",
		`W = Sat,Sun 02:00-05:00`,
		`export W="Sat,Sun 02:00-05:00"`,
		`W="Sat,Sun 02:00-05:00"; export W`,
		`TZ= W="Sat,Sun 02:00-05:00"`,
		`TZ=UTC W="Sat,Sun 02:00-05:00"`,
		"HOURS=02:00-05:00\nW=\"$DAYS ${HOURS}\"",
		"W=\"Sat,Sun \\\n02:00-05:00\"",
		"W=Sat,Sun \\\n  02:00-05:00",
		"# C:\\\nW=Mon # or C:\\\n;W=Tue\n\rW=\"Sat,Sun 02:00-05:00\"\r",
	} {
		settings, faults := Parse(text, []string{"DAYS=Sat,Sun"})
		if len(faults) > 0 || len(settings) == 0 {
			t.Errorf("%q: %v", text, faults)
		} else if last := settings[len(settings)-1]; last.Name != "W" || last.Value != want {
			t.Errorf("%q: got %s=%q", text, last.Name, last.Value)
		}
	}
}

func TestValuesMeanWhatTheyDoToAShell(t *testing.T) {
	for text, want := range map[string]string{
		`A='dnf needs-restarting -r; [ $? = 1 ]'`: `dnf needs-restarting -r; [ $? = 1 ]`,
		`A="say \"x\" \$y \n"`:                    `say "x" $y \n`,
		"A=\"-a\n  -b = c\"":                      "-a\n  -b = c",
		`A=a#b`:                                   "a#b",
		`A= # none`:                               "",
		`A=${B:-web*}`:                            "web*",
	} {
		if settings, faults := Parse(text, nil); len(faults) > 0 || len(settings) != 1 || settings[0].Value != want {
			t.Errorf("%q: got %v, %v", text, settings, faults)
		}
	}
}

func TestABadLineIsNamedAndTheRestIsRead(t *testing.T) {
	for _, line := range []string{
		`W="secret`, `W='secret`, `W: secret`, `secret`, `[Service]`, `W="secret" more`, `W=secret "more"`, `W=$(echo secret)`,
		"W=`echo secret`", `W=$secret`, `W=secret && true`, `W=secret >file`, `W=secret ; more`, `W+=secret`, `W=(secret)`,
		`. /etc/secret`, `export W=Sat secret`, `W-X=secret`, `if true; then W=secret; fi`, `A=1 W=2 secret`, `"W"=secret`,
	} {
		settings, faults := Parse("A=1\n"+line+"\nB=\"2\"\n", nil)
		if got := fmt.Sprint(settings); got != "[{A 1 1} {B 2 3}]" || len(faults) != 1 || faults[0].Line != 2 {
			t.Errorf("%s: got %s, %v", line, got, faults)
		} else if strings.Contains(faults[0].Problem, "secret") {
			t.Errorf("%s: the message has the value: %s", line, faults[0].Problem)
		}
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	path := filepath.Join(t.TempDir(), "settings")
	read := func(content string) ([]Setting, []Fault, error) {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return Read(path, nil)
	}
	for _, content := range []string{"\ufeffA=1\r\n", "\xff\xfeA\x00=\x001\x00", "A=1 # caf\xe9\n"} {
		if settings, faults, err := read(content); fmt.Sprint(settings) != "[{A 1 1}]" || len(faults) > 0 || err != nil {
			t.Errorf("%q: got %v, %v, %v", content, settings, faults, err)
		}
	}
	if _, _, err := read(strings.Repeat("#\n", maxBytes)); err == nil {
		t.Error("a file past the limit was read")
	}
}

func FuzzParse(f *testing.F) {
	f.Add("export A=\"$B\" C=${D:-1} # x\nE = f g\\\n")
	f.Fuzz(func(t *testing.T, text string) {
		settings, _ := Parse(text, []string{"B=1"})
		for _, setting := range settings {
			if setting.Name == "" || setting.Line < 1 {
				t.Errorf("%+v", setting)
			}
		}
	})
}
