package command

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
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

// resultTypes gives the commands that talk to Nomad, each with the type of its JSON.
func resultTypes() map[definition]reflect.Type {
	return map[definition]reflect.Type{
		&AllocDiskSaveCommand{}: reflect.TypeFor[saveResults](),
		&AllocWaitCommand{}:     reflect.TypeFor[allocResults](),
		&CheckCommand{}:         reflect.TypeFor[checkResults](),
		&EvalMonitorCommand{}:   reflect.TypeFor[evalResults](),
		&FreezeCommand{}:        reflect.TypeFor[freezeResults](),
		&JobRestartCommand{}:    reflect.TypeFor[restartResults](),
		&JobWaitCommand{}:       reflect.TypeFor[jobResults](),
		&NodeDrainPlanCommand{}: reflect.TypeFor[planResults](),
		&NodeDrainWaitCommand{}: reflect.TypeFor[drainResults](),
		&NodeRebootCommand{}:    reflect.TypeFor[rebootResults](),
		&NodeRestoreCommand{}:   reflect.TypeFor[restoreResults](),
		&NodeRollCommand{}:      reflect.TypeFor[rollResults](),
		&NodeWaitCommand{}:      reflect.TypeFor[nodeWaitResults](),
		&RebalanceCommand{}:     reflect.TypeFor[rebalanceResults](),
		&ServerRollCommand{}:    reflect.TypeFor[serverRollResults](),
		&StatusCommand{}:        reflect.TypeFor[statusResults](),
	}
}

func allCommands() []definition { return slices.Collect(maps.Keys(resultTypes())) }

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
		last := len(links) - 1
		list := strings.TrimPrefix(strings.Join(links[:last], ",\n")+" and\n"+links[last], " and\n")
		want := optionTable(flags.in(ownSection)) + "\nIt also takes the " + list + ".\n"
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

func allPages() []string {
	top, _ := filepath.Glob(filepath.Join(manualDir, "*.md"))
	commands, _ := filepath.Glob(filepath.Join(manualDir, "*", "*.md"))
	return slices.Concat([]string{"../README.md"}, top, commands)
}

// checkLink fails unless a file exists and, if there is an anchor, has that heading.
func checkLink(t *testing.T, from, target, anchor string) {
	t.Helper()
	text, err := os.ReadFile(target)
	if err != nil {
		t.Errorf("%s leads to %s, which cannot be read", from, target)
		return
	}
	prose := regexp.MustCompile("(?ms)^```.*?^```").ReplaceAllString(string(text), "")
	headings := regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(prose, -1)
	if anchor != "" && !slices.ContainsFunc(headings, func(heading []string) bool { return anchorOf(heading[1]) == anchor }) {
		t.Errorf("%s leads to %s#%s, which has no such heading", from, target, anchor)
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	index := readPage(t, filepath.Join(manualDir, "index.md"))
	for _, page := range allPages() {
		name, inManual := strings.CutPrefix(filepath.ToSlash(page), manualDir+"/")
		if inManual && name != "index.md" && !strings.Contains(index, "("+name+")") {
			t.Errorf("the index does not lead to %s", name)
		}
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`).FindAllStringSubmatch(readPage(t, page), -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			checkLink(t, page, target, link[2])
		}
	}
}

// The product, its units and its alert rules name a page by its path within the manual.
func TestThePagesThatTheProductNamesExist(t *testing.T) {
	page := regexp.MustCompile(`(?:website/docs/)?([a-z][a-z/-]*\.md)\b#?([a-z0-9-]*)`)
	for _, match := range slices.Concat(matchesIn(t, ".", ".go", page), matchesIn(t, "../scripts", "", page)) {
		checkLink(t, "the product", filepath.Join(manualDir, match[1]), match[2])
	}
	policies := readPage(t, filepath.Join(manualDir, "acl.md"))
	for _, c := range allCommands() {
		role := regexp.MustCompile(`the "(.*)" policy`).FindStringSubmatch(c.manual().acl)
		if role != nil && !strings.Contains(policies, "```hcl\n# "+role[1]+"\n") {
			t.Errorf("the help of %s names the policy %q, which acl.md lacks", c.Name(), role[1])
		}
	}
}

func TestTheManualNamesEveryVariableAndGauge(t *testing.T) {
	var whole strings.Builder
	for _, page := range allPages() {
		whole.WriteString(readPage(t, page))
	}
	names := ownNames()
	for _, pattern := range []string{`"(NOMAD_EXT_\w+)="`, `"(nomad_ext_[a-z]+)"`, `g\.gauge\("(\w+)"`} {
		for _, match := range matchesIn(t, ".", ".go", regexp.MustCompile(pattern)) {
			names = append(names, match[1])
		}
	}
	for _, name := range names {
		if !strings.Contains(whole.String(), "`"+name) {
			t.Errorf("the manual lacks %s", name)
		}
	}
}

func TestTheManualNamesEveryJSONKey(t *testing.T) {
	// These have the keys that several commands share.
	var shared strings.Builder
	for _, page := range []string{"scripting", "commands/job-wait", "commands/node-roll", "commands/rebalance", "commands/freeze"} {
		shared.WriteString(readPage(t, filepath.Join(manualDir, page+".md")))
	}
	for c, results := range resultTypes() {
		text := readPage(t, filepath.Join(manualDir, "commands", c.Name()+".md")) + shared.String()
		for _, line := range slices.Concat(jsonKeys("", results), jsonKeys("", reflect.TypeFor[verdict.Reason]())) {
			// A field whose tag is "-" is no key.
			line, _, _ = strings.Cut(regexp.MustCompile(`\.\w+-.*`).ReplaceAllString(line, ""), " ")
			for _, key := range regexp.MustCompile(`\.(\w+)`).FindAllStringSubmatch(line, -1) {
				if !strings.Contains(text, "`"+key[1]+"`") {
					t.Errorf("the page of %s lacks the key %s of %s", c.Name(), key[1], line)
				}
			}
		}
	}
}
