package command

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the manual's option tables")

const manualDir = "../website/docs"

func readPage(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// allCommands gives the commands that talk to Nomad.
func allCommands() []definition {
	return []definition{
		&AllocDiskSaveCommand{}, &AllocWaitCommand{}, &CheckCommand{}, &EvalMonitorCommand{}, &FreezeCommand{},
		&JobRestartCommand{}, &JobWaitCommand{}, &NodeDrainPlanCommand{}, &NodeDrainWaitCommand{}, &NodeRebootCommand{},
		&NodeRestoreCommand{}, &NodeRollCommand{}, &NodeWaitCommand{}, &RebalanceCommand{}, &ServerRollCommand{}, &StatusCommand{},
	}
}

// anchorOf gives the name by which a link leads to a heading.
func anchorOf(heading string) string {
	kept := regexp.MustCompile(`[^a-z0-9 _-]`).ReplaceAllString(strings.ToLower(heading), "")
	return strings.ReplaceAll(kept, " ", "-")
}

func optionTable(flags []flagInfo) string {
	var table strings.Builder
	table.WriteString("| Option | Meaning |\n|---|---|\n")
	for _, info := range flags {
		fmt.Fprintf(&table, "| `%s` | %s |\n", strings.ReplaceAll(info.synopsis(), "|", `\|`), info.description())
	}
	return table.String()
}

// checkGenerated compares the text between a page's marks with what belongs there.
func checkGenerated(t *testing.T, page, mark, want string) {
	t.Helper()
	marked := regexp.MustCompile(`(?s)<!--` + mark + `-->\n.*?<!--end-->`)
	want = "<!--" + mark + "-->\n" + want + "<!--end-->"
	path := filepath.Join(manualDir, page)
	text := readPage(t, path)
	if *update {
		text = marked.ReplaceAllLiteralString(text, want)
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if marked.FindString(text) != want {
		t.Errorf(`%s lacks the %s, or they are out of date; run "go test ./command -update"`, page, mark)
	}
}

// A command's page has its own flags, and leads to the sections that it shares.
func TestTheManualListsEveryOption(t *testing.T) {
	// node-roll has every shared section.
	shared := flagsOf(&NodeRollCommand{})
	for _, heading := range sections[1:] {
		checkGenerated(t, "options.md", anchorOf(string(heading)), optionTable(shared.in(heading)))
	}
	for _, c := range allCommands() {
		flags := flagsOf(c)
		var links []string
		for _, heading := range sections[1:] {
			link := fmt.Sprintf("[%s](../options.md#%s)", strings.ToLower(string(heading)), anchorOf(string(heading)))
			if len(flags.in(heading)) > 0 {
				links = append(links, link+exceptions(t, flags, shared, heading))
			}
		}
		want := optionTable(flags.in(ownSection)) + "\nIt also takes the " + strings.Join(links, ", ") + ".\n"
		checkGenerated(t, "commands/"+c.Name()+".md", "options", want)
	}
}

// exceptions words the flags of a shared section that a command lacks.
func exceptions(t *testing.T, flags, shared *flagSet, heading section) string {
	name := func(info flagInfo) string { return "`-" + info.name + "`" }
	missing := keysOf(shared.in(heading), name)
	for _, own := range keysOf(flags.in(heading), name) {
		if !slices.Contains(missing, own) {
			t.Errorf("%s is under %q, where options.md lacks it", own, heading)
		}
		missing = slices.DeleteFunc(missing, func(other string) bool { return other == own })
	}
	if len(missing) == 0 {
		return ""
	}
	return " (but not " + strings.Join(missing, ", ") + ")"
}

// reasonCodes reads the codes from their declarations.
func reasonCodes(t *testing.T) (codes []string) {
	t.Helper()
	files, _ := filepath.Glob("internal/verdict/codes*.go")
	for _, file := range files {
		for _, match := range regexp.MustCompile(`Code = "(.*)"`).FindAllStringSubmatch(readPage(t, file), -1) {
			codes = append(codes, match[1])
		}
	}
	return codes
}

func TestTheManualListsEveryReasonCode(t *testing.T) {
	listed := map[string]bool{}
	for _, row := range regexp.MustCompile("(?m)^\\| (`[^|]*) \\|").FindAllStringSubmatch(readPage(t,
		filepath.Join(manualDir, "troubleshooting.md")), -1) {
		for code := range strings.SplitSeq(row[1], ", ") {
			listed[strings.Trim(code, "`")] = true
		}
	}
	for _, code := range reasonCodes(t) {
		if !listed[code] {
			t.Errorf("troubleshooting.md lacks %s", code)
		}
		delete(listed, code)
	}
	for code := range listed {
		t.Errorf("troubleshooting.md lists %s, which is no code", code)
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages := []string{"../README.md"}
	for _, pattern := range []string{"*.md", "*/*.md"} {
		found, _ := filepath.Glob(filepath.Join(manualDir, pattern))
		pages = append(pages, found...)
	}
	readme := readPage(t, pages[0])
	for i, page := range pages {
		if i > 0 && !strings.Contains(readme, strings.TrimPrefix(filepath.ToSlash(page), "../")) {
			t.Errorf("the README does not lead to %s", page)
		}
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`).FindAllStringSubmatch(readPage(t, page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			headings := strings.NewReplacer(" ", "-", "`", "", ",", "").Replace(strings.ToLower(readPage(t, target)))
			if link[2] != "" && !strings.Contains(headings, "#-"+link[2]+"\n") {
				t.Errorf("%s links to %s#%s, which has no such heading", page, link[1], link[2])
			}
		}
	}
}
