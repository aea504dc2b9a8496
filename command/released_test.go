package command

import (
	"encoding"
	"fmt"
	"io/fs"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// TestWhatWasReleasedStays holds the product against testdata/released.txt, which
// lists what scripts may rely on. Lines may be added there, and never changed. One
// that is broken on purpose is listed in testdata/breaks.txt.
func TestWhatWasReleasedStays(t *testing.T) {
	present := surface(t)
	steps := deliberateBreaks(t)
	upgrading := strings.Join(strings.Fields(readPage(t, filepath.Join(manualDir, "upgrading.md"))), " ")
	for line := range strings.Lines(readPage(t, "testdata/released.txt")) {
		line = strings.TrimSpace(line)
		step, deliberate := steps[line]
		delete(steps, line)
		// A policy is not compared with the manual: the end-to-end tests run with it.
		kept := slices.Contains(present, line) || (strings.HasPrefix(line, "policy ") && !deliberate)
		switch {
		case !kept && !deliberate:
			t.Errorf("gone or changed: %s", line)
		case kept && deliberate:
			t.Errorf("listed as a break, but still holds: %s", line)
		case deliberate && (step == "" || !strings.Contains(upgrading, step)):
			t.Errorf("upgrading.md lacks the step %q for: %s", step, line)
		}
	}
	for line := range steps {
		t.Errorf("listed as a break, but never released: %s", line)
	}
}

// deliberateBreaks gives the step of each line in testdata/breaks.txt.
func deliberateBreaks(t *testing.T) map[string]string {
	steps := map[string]string{}
	step := ""
	for line := range strings.Lines(readPage(t, "testdata/breaks.txt")) {
		line = strings.TrimSpace(line)
		words, isStep := strings.CutPrefix(line, "step:")
		switch {
		case isStep:
			step = strings.TrimSpace(words)
		case line != "" && !strings.HasPrefix(line, "#"):
			steps[line] = step
		}
	}
	return steps
}

func surface(t *testing.T) []string {
	lines := jsonKeys("json reason ", reflect.TypeFor[verdict.Reason]())
	for c, results := range resultTypes() {
		lines = append(lines, flagLines(c)...)
		lines = append(lines, jsonKeys("json "+c.Name()+" ", results)...)
	}
	for _, state := range []verdict.State{verdict.Waiting, verdict.Done, verdict.Unplaced, verdict.Failed} {
		lines = append(lines, fmt.Sprintf("outcome %s exits %d", state, state.ExitCode()))
	}
	value := regexp.MustCompile(`\b(Code|MoveStatus|DiskStatus|Phase|Until|Decision|RollState|OmissionKind) += "(.*)"`)
	for _, match := range matchesIn(t, "internal", ".go", value) {
		lines = append(lines, fmt.Sprintf("value %s %q", match[1], match[2]))
	}
	for _, match := range matchesIn(t, "internal/judge/fit", ".go", regexp.MustCompile(`\bStatus += "(.*)"`)) {
		lines = append(lines, fmt.Sprintf("value FitStatus %q", match[1]))
	}
	for _, match := range matchesIn(t, "internal", ".go", regexp.MustCompile(`"(NOMAD_EXT_NODE_\w+)="`)) {
		lines = append(lines, "hook variable "+match[1])
	}
	for _, match := range matchesIn(t, "../scripts/systemd", "", regexp.MustCompile(`(NOMAD_EXT_\w+)`)) {
		lines = append(lines, "systemd variable "+match[1])
	}
	slices.Sort(lines)
	return slices.Compact(lines)
}

func flagLines(c definition) (lines []string) {
	for _, info := range flagsOf(c).flags {
		name := fmt.Sprintf("flag %s -%s", c.Name(), info.name)
		if info.value == "" {
			lines = append(lines, name+" is a switch")
			continue
		}
		lines = append(lines, fmt.Sprintf("%s defaults to %q", name, info.fallback))
		for value := range strings.SplitSeq(info.value, "|") {
			lines = append(lines, name+" takes "+value)
		}
	}
	return lines
}

// jsonKeys lists the path of each value in a type's JSON, with its kind.
func jsonKeys(path string, t reflect.Type) (lines []string) {
	switch {
	case t.Implements(reflect.TypeFor[encoding.TextMarshaler]()):
		return []string{path + " string"}
	case t.Kind() == reflect.Pointer:
		return jsonKeys(path, t.Elem())
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Map:
		return jsonKeys(path+"[]", t.Elem())
	case t.Kind() != reflect.Struct:
		return []string{path + " " + t.Kind().String()}
	}
	for field := range t.Fields() {
		switch {
		case field.Anonymous:
			lines = append(lines, jsonKeys(path, field.Type)...)
		case field.IsExported():
			lines = append(lines, jsonKeys(path+"."+field.Name+field.Tag.Get("json"), field.Type)...)
		}
	}
	return lines
}

// matchesIn searches the product's own files below a directory.
func matchesIn(t *testing.T, dir, suffix string, pattern *regexp.Regexp) (matches [][]string) {
	t.Helper()
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.HasSuffix(path, suffix) && !strings.HasSuffix(path, "_test.go") {
			matches = append(matches, pattern.FindAllStringSubmatch(readPage(t, path), -1)...)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return matches
}
