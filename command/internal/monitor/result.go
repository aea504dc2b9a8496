package monitor

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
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
	Summary(ids verdict.Names) [][]string
}

// Tables are Results that have more than one table.
type Tables interface {
	MoreTables(verdict.Names) [][][]string
}

// Close prints a command's result and gives its exit code, both from the same
// verdict. It returns soon after interrupt ends, whatever is left unwritten.
func (m *Monitor) Close(interrupt context.Context, command string, v verdict.Verdict, results Results) int {
	close(m.board.stop)
	m.board.ended.Wait()
	own, err := json.Marshal(results)
	if err != nil && m.console.options.JSON {
		v = v.Abort(verdict.Because(verdict.CodeInternal, verdict.Subject{}, "The results cannot be written as JSON: "+err.Error()))
	}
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
		m.console.print(Failure, maxLine, "Still open:", bounded(slices.Compact(open))...)
	}
	if outcome == verdict.Done {
		m.say(Heading, results.Headline())
	}

	if m.console.options.JSON {
		m.writeJSON(document{command, outcome, outcome.ExitCode(), m.Cleaned(v.Reasons()), m.Cleaned(m.board.warnings)}, own)
	} else {
		m.Table(results.Summary(m.Names()))
		if tables, ok := results.(Tables); ok {
			for _, rows := range tables.MoreTables(m.Names()) {
				m.Table(rows)
			}
		}
	}

	abort := make(chan struct{})
	giveUp := func() { close(abort) }
	stop := context.AfterFunc(interrupt, crash.Guard(func() { time.AfterFunc(interruptPatience, crash.Guard(giveUp)) }))
	defer stop()
	m.console.streams.flush(abort)
	return outcome.ExitCode()
}

// Flush waits until the lines so far have been written, as before a prompt.
func (m *Monitor) Flush() { m.console.streams.Flush() }
