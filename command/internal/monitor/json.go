package monitor

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"unicode"
	"unicode/utf8"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// document is the start of every command's JSON output.
type document struct {
	Command  string
	Outcome  verdict.State
	ExitCode int
	Reasons  []verdict.Reason
	Warnings []verdict.Reason
}

// Cleaned gives reasons as they may be shown, with no token and no control character.
func (m *Monitor) Cleaned(reasons []verdict.Reason) []verdict.Reason {
	out := make([]verdict.Reason, len(reasons))
	for i, reason := range reasons {
		out[i] = verdict.Because(reason.Code, reason.Subject, m.console.clean(reason.Message, maxLine))
		for _, detail := range reason.Details {
			out[i].Details = append(out[i].Details, m.console.clean(detail, maxLine))
		}
	}
	return out
}

// writeJSON writes the document, with the members of own, an encoded object,
// after its own.
func (m *Monitor) writeJSON(head document, own []byte) {
	encoded, err := json.Marshal(head)
	if len(own) > len("{}") && err == nil {
		encoded = fmt.Appendf(encoded[:len(encoded)-1], ",%s", own[1:])
	}
	var indented bytes.Buffer
	if err := errors.Join(err, json.Indent(&indented, defuse(encoded), "", "  ")); err != nil {
		m.console.print(Failure, maxLine, "Error: The JSON document cannot be written: "+err.Error())
		return
	}
	m.console.bare.Output(m.console.redaction.Replace(indented.String()))
}

// defuse removes from encoded JSON the control characters that a terminal would
// obey once a script has decoded them, and escapes those that reorder text. Tabs stay.
func defuse(encoded []byte) []byte {
	// An escaped backslash is matched so that what follows it is not taken for an escape.
	suspect := regexp.MustCompile(`\\\\|\\u00[01][0-9a-f]|\\[bfnr]|[\x{7f}-\x{9f}]|\p{Cf}`)
	return suspect.ReplaceAllFunc(encoded, func(match []byte) []byte {
		r, _ := utf8.DecodeRune(match)
		switch {
		case unicode.Is(unicode.Bidi_Control, r):
			return fmt.Appendf(nil, `\u%04x`, r)
		case string(match) == `\\` || unicode.Is(unicode.Cf, r):
			return match
		default:
			return nil
		}
	})
}
