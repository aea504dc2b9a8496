package monitor

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/mitchellh/cli"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Monitor prints what changes from one verdict to the next.
type Monitor struct {
	console *console
	board   *board
	// prefix starts each line of a monitor that shares the console with others.
	prefix string
	// Tasks prints each task's state changes, restarts and exit codes.
	Tasks bool

	// told holds the events of the last verdict.
	told   map[verdict.Event]bool
	traced map[string]*model.Allocation
	// failures holds the ones already printed in full.
	failures map[verdict.Key]bool
}

// board is what all monitors of a command know together.
type board struct {
	start time.Time
	stop  chan struct{}
	ended sync.WaitGroup

	lock     sync.Mutex
	warned   map[verdict.Key]bool
	warnings []verdict.Reason
	waits    map[*Monitor]standing
	// tellers gives, by its message, the monitor that first printed a failure.
	tellers map[string]*Monitor
	// toldRoutines holds the lines that lastingRoutines has given.
	toldRoutines map[string]bool
	// changed is when a monitor last had something new to tell.
	changed time.Time
	// panel, if set, replaces the progress line.
	panel func() []string
	// activities say what the command is doing outside its waits, the newest last.
	activities []*activity
}

// New starts a monitor. It must be closed.
func New(ui cli.Ui, streams *Streams, options Options) *Monitor {
	now := time.Now()
	root := &Monitor{
		console: newConsole(ui, streams, options),
		board: &board{
			start: now, changed: now, stop: make(chan struct{}),
			warned: map[verdict.Key]bool{}, waits: map[*Monitor]standing{},
			tellers: map[string]*Monitor{}, toldRoutines: map[string]bool{},
		},
	}
	m := root.Within("")
	m.board.ended.Go(crash.Guard(m.tick))
	return m
}

// Within gives a monitor for one of several waits that run together.
func (m *Monitor) Within(prefix string) *Monitor {
	return &Monitor{
		console: m.console, board: m.board, prefix: prefix,
		traced: map[string]*model.Allocation{}, failures: map[verdict.Key]bool{},
	}
}

// prefixed starts a line with the prefix, "name: ", unless it quotes that name.
func (m *Monitor) prefixed(text string) string {
	if m.prefix == "" || strings.Contains(text, strconv.Quote(strings.TrimSuffix(m.prefix, ": "))) {
		return text
	}
	return m.prefix + text
}

// Aside gives a monitor for a second wait that runs between this one's rounds.
func (m *Monitor) Aside() *Monitor {
	aside := m.Within(m.prefix)
	aside.failures = m.failures
	return aside
}

// CopyTo sends every line to one more place.
func (m *Monitor) CopyTo(send func(Level, string)) {
	m.console.mu.Lock()
	defer m.console.mu.Unlock()
	m.console.copies = append(m.console.copies, send)
}

// Log passes on one line of somebody else's output. It waits for a reader that
// is merely slow, so that no line is dropped.
func (m *Monitor) Log(source, line string) {
	m.console.progress.pace()
	m.console.print(Detail, maxLogLine, m.prefix+source+" | "+line)
}

// Excerpt prints lines that explain a failure, if there are any.
func (m *Monitor) Excerpt(title string, lines []string) {
	if len(lines) > 0 {
		m.console.print(Failure, maxLogLine, m.prefix+title, lines...)
	}
}

// Warn prints warnings and keeps them for the result, each once.
func (m *Monitor) Warn(reasons ...verdict.Reason) {
	for _, reason := range reasons {
		m.board.lock.Lock()
		isNew := !m.board.warned[reason.Key()]
		if isNew {
			m.board.warned[reason.Key()] = true
			m.board.warnings = append(m.board.warnings, reason)
		}
		m.board.lock.Unlock()
		if isNew {
			m.say(Warning, "Warning: "+reason.Message, reason.Details...)
		}
	}
}

// Warnings counts the warnings so far.
func (m *Monitor) Warnings() int {
	m.board.lock.Lock()
	defer m.board.lock.Unlock()
	return len(m.board.warnings)
}

// Table prints a table in the course of a run.
func (m *Monitor) Table(rows [][]string) {
	if len(rows) > 1 {
		m.console.table(rows)
	}
}

// Names words IDs as -verbose asks.
func (m *Monitor) Names() verdict.Names { return verdict.Names{FullIDs: m.console.options.Verbose} }

// Show prints what is new in a verdict. slowest is the open part that has
// lasted longest.
func (m *Monitor) Show(v verdict.Verdict, slowest string) {
	told := make(map[verdict.Event]bool, len(m.told))
	changed := false
	isNew := func(event verdict.Event) bool {
		fresh := event.Message != "" && !m.told[event] && !told[event]
		told[event] = true
		changed = changed || fresh
		return fresh
	}
	for _, event := range v.Events {
		if isNew(event) {
			m.say(Detail, event.Message)
		}
	}
	if m.Tasks || m.console.options.Verbose {
		for _, a := range v.Traced {
			m.trace(a)
		}
	}
	for _, part := range v.Parts {
		isWarning := slices.ContainsFunc(v.Warnings, func(w verdict.Reason) bool { return w.Event() == part.Event() })
		switch {
		case !isNew(part.Event()) || isWarning || part.IsFailure():
		case m.isRoutine(part), part.Quiet && !m.console.options.Verbose:
		case part.Notable:
			m.say(Warning, part.Message, part.Details...)
		default:
			m.say(Detail, part.Message, part.Details...)
		}
	}
	m.Warn(v.Warnings...)
	m.Fail(v)
	m.told = told
	m.post(v, slowest, changed)
}

// Fail prints a verdict's failures, each once.
func (m *Monitor) Fail(v verdict.Verdict) {
	for _, part := range v.Parts {
		if !part.IsFailure() || m.failures[part.Key()] {
			continue
		}
		m.failures[part.Key()] = true
		if !m.toldByAnother(part) {
			m.say(Failure, "Error: "+part.Message, part.Details...)
		}
	}
}

// toldByAnother notes a failure, and reports whether another monitor has printed
// it. One with a prefix speaks of its own node, so the same words are news there.
func (m *Monitor) toldByAnother(part verdict.Part) bool {
	m.board.lock.Lock()
	defer m.board.lock.Unlock()
	teller := m.board.tellers[part.Message]
	if teller == nil {
		m.board.tellers[part.Message] = m
		return false
	}
	return teller != m && (m.prefix == "" || m.prefix == teller.prefix)
}

// trace prints what an allocation's tasks have done since it was last seen.
func (m *Monitor) trace(a *model.Allocation) {
	before := m.traced[a.ID]
	if before == nil {
		before = &model.Allocation{}
	} else if before.ModifyIndex >= a.ModifyIndex {
		return
	}
	m.traced[a.ID] = a
	ids := m.Names()
	for _, task := range a.TaskNames() {
		now := a.TaskStates[task]
		was := before.TaskStates[task]
		name := fmt.Sprintf("Task %q of %q", task, ids.ID(a.ID))
		for _, event := range now.Events {
			seen := len(was.Events) > 0 && event.Time <= was.Events[len(was.Events)-1].Time
			switch {
			case seen:
			case m.console.options.Verbose:
				m.Tell(detail("%s: %s", name, event))
			case event.Type == model.EventTerminated:
				m.Tell(detail("%s exited with code %d", name, event.ExitCode))
			}
		}
		if now.Restarts > was.Restarts {
			m.Tell(detail("%s restarts (restart %d)", name, now.Restarts))
		}
		if now.State != was.State {
			m.Tell(detail("%s is %s", name, now.State))
		}
	}
}
