package monitor

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Event is a step of a command, or a notice, that no verdict tells. Only this package
// words one: each is a variable, or a function of its facts, in the events_ file of
// its subject, and is made by heading, detail or notice.
type Event struct {
	level Level
	// text has short IDs, and verbose whole ones.
	text, verbose string
	details       []string
}

// id marks an argument of an event as one of Nomad's IDs.
type id string

func newEvent(level Level, format string, args ...any) Event {
	short := slices.Clone(args)
	for i, arg := range args {
		if whole, isID := arg.(id); isID {
			short[i] = model.Short(string(whole))
		}
	}
	return Event{level: level, text: fmt.Sprintf(format, short...), verbose: fmt.Sprintf(format, args...)}
}

// heading announces a step.
func heading(format string, args ...any) Event { return newEvent(Heading, format, args...) }

// detail tells of a change.
func detail(format string, args ...any) Event { return newEvent(Detail, format, args...) }

// notice is a warning that is no part of the result.
func notice(format string, args ...any) Event { return newEvent(Warning, format, args...) }

// with puts lines below an event.
func (e Event) with(details ...string) Event {
	e.details = details
	return e
}

// String is the first line.
func (e Event) String() string { return e.text }

// Tell prints an event.
func (m *Monitor) Tell(e Event) {
	text := e.text
	if m.console.options.Verbose {
		text = e.verbose
	}
	m.say(e.level, text, e.details...)
}

func (m *Monitor) say(level Level, text string, details ...string) {
	m.console.print(level, maxLine, m.prefixed(text), details...)
}
