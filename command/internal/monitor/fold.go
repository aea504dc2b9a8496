package monitor

import (
	"regexp"
	"strings"
	"unicode/utf8"
)

// narrowest is the least room that is worth folding a message into.
const narrowest = 30

// fold breaks a message between words, into lines of at most width characters
// with a hanging indent. A command stays on one line, and so does a table's row.
func fold(line string, width int) []string {
	text := strings.TrimLeft(line, " ")
	if utf8.RuneCountInString(line) <= width || width < narrowest || strings.Contains(text, "  ") {
		return []string{line}
	}
	// pasted finds where a command that runs to the end of the line begins.
	pasted := regexp.MustCompile(`(?:^|: )(nomad(?:-ext)? )|(?:[,;]| or) run: ()`)
	// word keeps a quotation whole, since it may be a command too.
	word := regexp.MustCompile(`(?:"[^"]*"|\S)+`)

	indent := line[:len(line)-len(text)]
	prose := text
	command := ""
	if at := pasted.FindStringSubmatchIndex(text); at != nil {
		start := max(at[2], at[4])
		prose = text[:start]
		command = text[start:]
	}
	words := word.FindAllString(prose, -1)
	if command != "" {
		words = append(words, command)
	}
	var lines []string
	for _, next := range words {
		last := len(lines) - 1
		switch {
		case last < 0:
			lines = append(lines, indent+next)
		case utf8.RuneCountInString(lines[last]+" "+next) <= width:
			lines[last] += " " + next
		default:
			lines = append(lines, indent+"  "+next)
		}
	}
	return lines
}

// foldTable folds the last cell of the lines that are wider than width. That cell
// begins at a column, and goes below its row if there is too little room beside it.
func foldTable(lines []string, column, width int) []string {
	const below = "    "
	var folded []string
	for _, line := range lines {
		runes := []rune(line)
		if len(runes) <= width || len(runes) <= column {
			folded = append(folded, line)
			continue
		}
		row := string(runes[:column])
		cell := string(runes[column:])
		if width-column < narrowest {
			folded = append(folded, strings.TrimRight(row, " "))
			folded = append(folded, fold(below+cell, width)...)
			continue
		}
		for _, piece := range fold(cell, width-column) {
			folded = append(folded, row+piece)
			row = strings.Repeat(" ", column)
		}
	}
	return folded
}
