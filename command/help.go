package command

import (
	"fmt"
	"slices"
	"strings"
)

const helpWidth = 78

// section heads some flags in help. Several commands share each but the first, and the
// manual describes it once.
type section string

const (
	ownSection      section = "Options"
	selectorSection section = "Node selectors"
	runSection      section = "Run options"
	notifySection   section = "Notification options"
	riskSection     section = "Options that accept a risk"
	drainSection    section = "Drain options"
	generalSection  section = "General options"
)

var sections = []section{ownSection, selectorSection, runSection, notifySection, riskSection, drainSection, generalSection}

// manual is a command's description of itself.
type manual struct {
	arguments   string
	description string
	acl         string
	examples    string
	// common names the flags that most people need, in the order in which -h describes them.
	common []string
}

// help is the answer to -h, which fits on a screen.
func help(c definition) string {
	m := c.manual()
	flags := flagsOf(c).flags
	var text strings.Builder
	text.WriteString(introduction(c))
	fmt.Fprintf(&text, "\n%s:\n", ownSection)
	for _, name := range m.common {
		i := slices.IndexFunc(flags, func(info flagInfo) bool { return info.name == name })
		text.WriteString(flags[i].help())
	}
	text.WriteString("\n" + wrap(fmt.Sprintf(
		`For every option, and the general ones such as -timeout, -json and -address, run "nomad-ext %s -help-all".`, c.Name()), ""))
	return strings.TrimSpace(text.String())
}

// fullHelp is the answer to -help-all.
func fullHelp(c definition) string {
	flags := flagsOf(c)
	var text strings.Builder
	text.WriteString(introduction(c))
	for _, heading := range sections {
		text.WriteString(sectionHelp(flags, heading))
	}
	return strings.TrimSpace(text.String())
}

// GeneralOptionsHelp describes the flags that commands have in common.
func GeneralOptionsHelp() string {
	flags := newFlagSet()
	new(Meta).declareGeneral(flags)
	return strings.TrimSpace(sectionHelp(flags, generalSection))
}

func introduction(c definition) string {
	m := c.manual()
	var text strings.Builder
	fmt.Fprintf(&text, "Usage: nomad-ext %s [options] %s\n\n", c.Name(), m.arguments)
	for paragraph := range strings.SplitSeq(m.description+"\n\nWith ACLs, the token needs "+m.acl, "\n\n") {
		text.WriteString(wrap(paragraph, "  ") + "\n")
	}
	text.WriteString("Examples:\n\n")
	for line := range strings.Lines(strings.TrimSpace(m.examples)) {
		text.WriteString("  " + line)
	}
	return text.String() + "\n"
}

// policy words the need for one of the manual's ACL policies.
func policy(role string) string { return fmt.Sprintf("the %q policy of the manual's acl.md.", role) }

// sectionHelp is empty if the command has no flag there.
func sectionHelp(flags *flagSet, heading section) string {
	var text strings.Builder
	for _, info := range flags.in(heading) {
		text.WriteString(info.help())
	}
	if text.Len() == 0 {
		return ""
	}
	return fmt.Sprintf("\n%s:\n%s", heading, text.String())
}

func (f flagInfo) help() string {
	return fmt.Sprintf("\n  %s\n%s", f.synopsis(), wrap(f.description(), "    "))
}

func (f flagInfo) synopsis() string {
	if f.value == "" {
		return "-" + f.name
	}
	return fmt.Sprintf("-%s=<%s>", f.name, f.value)
}

func (f flagInfo) description() string {
	if f.fallback == "" {
		return f.usage
	}
	return fmt.Sprintf("%s Default: %s.", f.usage, f.fallback)
}

func wrap(paragraph, indent string) string {
	var text strings.Builder
	line := indent
	for _, word := range strings.Fields(paragraph) {
		if line != indent && len(line)+len(word) > helpWidth {
			text.WriteString(strings.TrimRight(line, " ") + "\n")
			line = indent
		}
		line += word + " "
	}
	return text.String() + strings.TrimRight(line, " ") + "\n"
}
