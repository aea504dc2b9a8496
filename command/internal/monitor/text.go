package monitor

import (
	"regexp"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/ryanuber/columnize"
)

const (
	// maxLine bounds a message, and maxLogLine a line of a task's output.
	maxLine    = 1000
	maxLogLine = 16 << 10
	maxCell    = 200
)

var escapeSequence = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(\a|\x1b\\))`)
})

// clean makes text from other people fit for one line of a terminal.
func clean(text string, limit int) string {
	if len(text) > limit {
		for limit > 0 && !utf8.RuneStart(text[limit]) {
			limit--
		}
		text = text[:limit] + "..."
	}
	if strings.Contains(text, "\x1b") {
		text = escapeSequence().ReplaceAllString(text, "")
	}
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n' || r == '\t':
			return ' '
		case unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r):
			return -1
		default:
			return r
		}
	}, text)
}

// Columns lays a table out, header first. Free text goes in the last column,
// because columnize measures width in runes.
func Columns(rows [][]string) []string {
	if len(rows) == 0 {
		return nil
	}
	const delimiter = "\x1f"
	lines := make([]string, len(rows))
	for i, row := range rows {
		cells := make([]string, len(row))
		for j, cell := range row {
			cells[j] = clean(cell, maxCell)
		}
		lines[i] = strings.Join(cells, delimiter)
	}
	return strings.Split(columnize.Format(lines, &columnize.Config{Delim: delimiter, Glue: "  ", Empty: "-"}), "\n")
}
