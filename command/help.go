package command

import (
	"fmt"
	"strings"
)

const helpWidth = 78

// manual is a command's description of itself.
type manual struct {
	arguments   string
	description string
	acl         string
	examples    string
	// brief only names the general options.
	brief bool
}

func help(c definition) string {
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
	text.WriteString("\n")
	section := ""
	var general []string
	for _, info := range flagsOf(c).flags {
		if m.brief && info.section == generalSection {
			general = append(general, "-"+info.name)
			continue
		}
		if info.section != section {
			section = info.section
			fmt.Fprintf(&text, "\n%s:\n", section)
		}
		fmt.Fprintf(&text, "\n  %s\n%s", info.synopsis(), wrap(info.description(), "    "))
	}
	if m.brief {
		fmt.Fprintf(&text, "\n%s, as for every command:\n\n%s", generalSection, wrap(strings.Join(general, " "), "  "))
	}
	return strings.TrimSpace(text.String())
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
