package command

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
)

func utf16Of(order binary.AppendByteOrder, text string) string {
	var encoded []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		encoded = order.AppendUint16(encoded, unit)
	}
	return string(encoded)
}

// lists are ways to write the IDs ab12 and cd34.
var lists = map[string]string{
	"lines":            "ab12\ncd34\n",
	"no last newline":  "ab12\ncd34",
	"Windows":          "\ufeffab12\r\ncd34\r\n\x1a",
	"old Mac":          "ab12\rcd34\r",
	"PowerShell":       utf16Of(binary.LittleEndian, "ab12\r\ncd34\r\n"),
	"UTF-16BE":         utf16Of(binary.BigEndian, "ab12\ncd34\n"),
	"padded":           "\n  ab12\t\n\n\u00a0cd34\u200b\n",
	"one line":         "ab12 cd34",
	"spreadsheet":      "ab12,,\ncd34;\n",
	"jq":               "\"ab12\"\n\"cd34\"\n",
	"JSON array":       "[\n  \"ab12\",\n  \"cd34\"\n]\n",
	"comments":         "# to do\nab12 # the database\ncd34\n",
	"INI comments":     "; to do\nab12\n;ef56\n\t; ef56, later\n\";ef56\"\ncd34\n",
	"colours":          "\x1b[0;32m\"ab12\"\x1b[0m\n\x1b[1mcd34\x1b[m\n",
	"pasted from chat": "`ab12`\n\u201ccd34\u201d\n",
}

func TestListsOfIDs(t *testing.T) {
	for name, input := range lists {
		if got, err := parseInput([]byte(input), listSeparators); err != nil || !slices.Equal(got.names, []string{"ab12", "cd34"}) {
			t.Errorf("%s: got %q, %v", name, got.names, err)
		}
	}
	if got, _ := parseInput([]byte("a,b\n"), ""); !slices.Equal(got.names, []string{"a,b"}) {
		t.Errorf("a job ID with a comma became %q", got.names)
	}
}

func TestJobsInAJSONArray(t *testing.T) {
	for input, want := range map[string][]string{
		`["a,b","web@prod"]`:        {"a,b", "web@prod"},
		"[\"a\\/b\"]\n[\"#c\", 12]": {"a/b", "#c", "12"},
	} {
		if got, err := parseInput([]byte(input), ""); err != nil || !slices.Equal(got.names, want) {
			t.Errorf("%s: got %q, %v", input, got.names, err)
		}
	}
	for _, input := range []string{`["a", "b",]`, "['a']", "// jobs\n[\n\"a\"\n]"} {
		if _, err := parseInput([]byte(input), ""); err == nil || !strings.Contains(err.Error(), "not valid JSON") {
			t.Errorf("%s: got %v", input, err)
		}
	}
}

func TestOutputOfNomadCommands(t *testing.T) {
	const (
		run      = "Job registration successful\nEvaluation ID: ab12\n"
		periodic = "Job registration successful\nApproximate next launch time: 2030-01-01T00:00:00Z (1h from now)\n"
		dispatch = "Dispatched Job ID = p/dispatch-1-x\nEvaluation ID     = ab12\n"
		retried  = "Dispatched Job ID = p/dispatch-2-y\n"
		hint     = "\n==> View this job in the Web UI: http://127.0.0.1:4646/ui/jobs/web@default\n"
	)
	one := []string{"ab12"}
	for input, want := range map[string]arguments{
		run:        {evaluations: one},
		run + hint: {evaluations: one},
		"Job Warnings:\n1 warning:\n\n* Group \"g\" is\nodd\n\n" + run: {evaluations: one},
		"Job scale successful\nEvaluation ID: ab12\n":                  {evaluations: one},
		"Job start successful\nEvaluation ID: ab12\n":                  {evaluations: one},
		"Evaluation ID: ab12\n":                                        {evaluations: one},
		"Created eval ID: \"ab12\" \n":                                 {evaluations: one},
		"Force periodic successful\r\nEvaluation ID: ab12\r\n":         {evaluations: one},
		dispatch:                        {evaluations: one},
		run + retried:                   {evaluations: one, dispatched: []string{"p/dispatch-2-y"}},
		retried + dispatch:              {evaluations: one, dispatched: []string{"p/dispatch-2-y"}},
		periodic:                        {launchers: 1},
		"Job registration successful\n": {launchers: 1},
		"Job registration successful\n" + run + periodic: {evaluations: one, launchers: 2},
		run + "web\nall is deployed\n": {
			names: []string{"web"}, evaluations: one, ignored: []string{"all is deployed"},
		},
	} {
		if got, err := parseInput([]byte(input), ""); err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%q: got %+v, %v", input, got, err)
		}
	}
}

func TestEveryFormOfInputCountsTowardsTheLimit(t *testing.T) {
	third := maxArguments/3 + 1
	m := Meta{Stdin: strings.NewReader(strings.Repeat("Dispatched Job ID = a\n", third))}
	args := append(slices.Repeat([]string{"b"}, third), "-")
	_, err := m.readJobArguments(t.Context(), args, "", slices.Repeat([]string{"c"}, third))
	if err == nil || !strings.Contains(err.Error(), "the limit is") {
		t.Errorf("got %v", err)
	}
}

func TestInputThatIsRefused(t *testing.T) {
	for input, phrase := range map[string]string{
		"":            "holds no ID",
		" \n# none\n": "holds no ID",
		"[]":          "holds no ID",
		"Job registration successful\nEvaluation ID: ab12\n":         "only job-wait",
		"Job Warnings:\nodd\n":                                       "holds no ID",
		"Job registration successful\nEvaluation ID: \n":             "empty evaluation",
		"Job registration successful\nError submitting job: no\n":    "before the pipe failed",
		"==> 2030-01-01T00:00:00Z: Monitoring evaluation \"ab12\"\n": "-detach",
		`["a", null]`:                         "Element 2",
		`[{"ID": "a"}]`:                       "map(.ID)",
		strings.Repeat("a\n", maxArguments+1): "the limit is",
		strings.Repeat("a", maxInputBytes+1):  "larger than",
	} {
		m := Meta{Stdin: strings.NewReader(input)}
		if _, err := m.readArguments(t.Context(), []string{"-"}, listSeparators); err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("%.40q: got %v", input, err)
		}
	}
}

func TestSilentInputGivesWayToTheContext(t *testing.T) {
	reader, writer := io.Pipe()
	defer writer.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := (&Meta{Stdin: reader}).readArguments(ctx, []string{"-"}, ""); err == nil {
		t.Fatal("no error")
	}
}

func FuzzInput(f *testing.F) {
	for _, input := range lists {
		f.Add([]byte(input))
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		got, err := parseInput(input, listSeparators)
		if (err == nil) != (got.count()+got.launchers > 0) {
			t.Fatalf("%q gave %v, %v", input, got, err)
		}
		for _, name := range got.names {
			if name == "" || name != strings.TrimFunc(name, isBlank) {
				t.Fatalf("%q gave the name %q", input, name)
			}
		}
	})
}
