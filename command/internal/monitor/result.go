package monitor

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const (
	// readerPatience is how long the end of the output waits for a reader that
	// takes nothing, and interruptPatience how long it waits after a signal.
	readerPatience    = 3 * time.Second
	interruptPatience = 300 * time.Millisecond
)

// Results are a command's own findings. They encode as a JSON object.
type Results interface {
	// Headline closes a successful run.
	Headline() string
	// Summary is the closing table, header first.
	Summary(ids verdict.Goal) [][]string
}

// document is the start of every command's JSON output.
type document struct {
	Command  string
	Outcome  verdict.State
	ExitCode int
	Reasons  []verdict.Reason
	Warnings []verdict.Reason
}

// Close prints a command's result and gives its exit code, both from the same
// verdict. It returns soon after interrupt ends, whatever is left unwritten.
func (m *Monitor) Close(interrupt context.Context, command string, v verdict.Verdict, results Results) int {
	close(m.stop)
	m.ended.Wait()
	outcome := v.Outcome()
	m.Warn(v.Warnings...)
	m.Fail(v)
	var open []string
	for _, part := range v.Parts {
		if part.State == verdict.Waiting {
			open = append(open, part.Message)
		}
	}
	if len(open) > 0 {
		m.print(Failure, maxLine, "Still open:", bounded(open)...)
	}
	if outcome == verdict.Done {
		m.Heading(results.Headline())
	}

	if m.JSON {
		m.writeJSON(document{command, outcome, outcome.ExitCode(), m.cleaned(v.Reasons()), m.cleaned(m.warnings)}, results)
	} else {
		m.Table(results.Summary(verdict.Goal{FullIDs: m.Verbose}))
	}

	abort := make(chan struct{})
	defer context.AfterFunc(interrupt, func() { time.AfterFunc(interruptPatience, func() { close(abort) }) })()
	if m.stdout.flush(0, readerPatience, abort) || m.stderr != m.stdout {
		m.stderr.flush(0, readerPatience, abort)
	}
	return outcome.ExitCode()
}

// Flush waits until the lines so far have been written, as before a prompt.
func (m *Monitor) Flush() {
	m.stdout.flush(0, readerPatience, nil)
	m.stderr.flush(0, readerPatience, nil)
}

func (m *Monitor) cleaned(reasons []verdict.Reason) []verdict.Reason {
	out := make([]verdict.Reason, len(reasons))
	for i, reason := range reasons {
		out[i] = verdict.Because(reason.Code, reason.Subject, m.clean(reason.Message, maxLine))
		for _, detail := range reason.Details {
			out[i].Details = append(out[i].Details, m.clean(detail, maxLine))
		}
	}
	return out
}

// jsonControl matches a control character in encoded JSON, or an escaped
// backslash, so that what follows one is not taken for an escape.
var jsonControl = regexp.MustCompile(`\\\\|\\u00[01][0-9a-f]|\\[bfnrt]|[\x{7f}-\x{9f}]`)

func (m *Monitor) writeJSON(head document, results Results) {
	encoded, _ := json.Marshal(head)
	if own, err := json.Marshal(results); err == nil && len(own) > len("{}") && own[0] == '{' {
		encoded = fmt.Appendf(encoded[:len(encoded)-1], ",%s", own[1:])
	}
	encoded = jsonControl.ReplaceAllFunc(encoded, func(match []byte) []byte {
		if string(match) == `\\` {
			return match
		}
		return nil
	})
	var indented bytes.Buffer
	_ = json.Indent(&indented, encoded, "", "  ")
	_, _ = m.stdout.Write([]byte(m.redaction.Replace(indented.String()) + "\n"))
}
