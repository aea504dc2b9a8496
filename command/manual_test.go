package command

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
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

var optionTable = regexp.MustCompile(`(?s)<!-- options -->\n.*<!-- end -->`)

// checkOptions compares a page's table with a command's general or own flags.
func checkOptions(t *testing.T, page string, c definition, general bool) {
	t.Helper()
	table := "<!-- options -->\n| Option | Meaning |\n|---|---|\n"
	section := "Options"
	for _, info := range flagsOf(c).flags {
		if (info.section == generalSection) != general {
			continue
		}
		if info.section != section && !general {
			section = info.section
			table += fmt.Sprintf("| **%s** | |\n", section)
		}
		table += fmt.Sprintf("| `%s` | %s |\n", strings.ReplaceAll(info.synopsis(), "|", `\|`),
			strings.ReplaceAll(info.description(), "*", `\*`))
	}
	table += "<!-- end -->"
	path := filepath.Join(manualDir, page)
	text := readPage(t, path)
	if *update {
		if err := os.WriteFile(path, []byte(optionTable.ReplaceAllLiteralString(text, table)), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if optionTable.FindString(text) != table {
		t.Errorf(`the options in %s are out of date; run "go test ./command -update"`, page)
	}
}

func TestTheManualListsEveryOption(t *testing.T) {
	for _, c := range []definition{
		&AllocWaitCommand{}, &EvalMonitorCommand{}, &JobWaitCommand{},
		&NodeDrainPlanCommand{}, &NodeDrainWaitCommand{}, &NodeRestoreCommand{}, &NodeRollCommand{},
		&AllocDiskSaveCommand{}, &NodeRebootCommand{}, &NodeWaitCommand{}, &StatusCommand{},
		&CheckCommand{}, &FreezeCommand{}, &JobRestartCommand{}, &RebalanceCommand{}, &ServerRollCommand{},
	} {
		checkOptions(t, "commands/"+c.Name()+".md", c, false)
	}
	checkOptions(t, "options.md", &AllocWaitCommand{}, true)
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

func TestBriefHelpFitsOnAScreen(t *testing.T) {
	for _, c := range []definition{&JobRestartCommand{}, &RebalanceCommand{}} {
		if text := help(c); strings.Count(text, "\n") >= 70 || !strings.Contains(text, "-json") {
			t.Errorf("the help of %s has over 70 lines, or lacks the general options:\n%s", c.Name(), text)
		}
	}
}
