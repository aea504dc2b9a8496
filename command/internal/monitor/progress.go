package monitor

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const (
	redrawEvery = 200 * time.Millisecond
	remindEvery = time.Minute
	// maxOpenShown bounds a list of what is still open.
	maxOpenShown = 10
	barWidth     = 20
)

// standing is how one wait stands.
type standing struct {
	finished, items int
	open            []string
	slowest         string
	copying         bool
	routines        []routine
}

// post records how this monitor's wait stands.
func (m *Monitor) post(v verdict.Verdict, slowest string, changed bool) {
	s := standing{finished: v.Finished, items: v.Items, slowest: slowest}
	for _, part := range v.Parts {
		if part.State == verdict.Waiting {
			s.open = append(s.open, m.prefixed(part.Message))
			s.copying = s.copying || part.Code == verdict.CodeDiskCopying
		}
	}
	if v.Items == 0 {
		s.finished = len(v.Parts) - len(s.open)
		s.items = len(v.Parts)
	}
	m.board.lock.Lock()
	defer m.board.lock.Unlock()
	s.routines = m.routines(v, m.board.waits[m].routines)
	m.board.waits[m] = s
	if len(s.open) == 0 {
		delete(m.board.waits, m)
	}
	if changed {
		m.board.changed = time.Now()
	}
}

// Progressed notes progress that no verdict shows.
func (m *Monitor) Progressed() {
	m.board.lock.Lock()
	defer m.board.lock.Unlock()
	m.board.changed = time.Now()
}

// Rest says that this monitor no longer waits for anything.
func (m *Monitor) Rest() { m.post(verdict.Verdict{}, "", false) }

// overall sums up every wait.
func (b *board) overall() standing {
	b.lock.Lock()
	defer b.lock.Unlock()
	var all standing
	for _, s := range slices.SortedFunc(maps.Values(b.waits), func(a, b standing) int { return slices.Compare(a.open, b.open) }) {
		all.finished = all.finished + s.finished
		all.items = all.items + s.items
		all.open = append(all.open, s.open...)
		all.slowest = s.slowest
		all.copying = all.copying || s.copying
	}
	return all
}

// Status is one line on what is being waited for, and how long nothing has
// moved. A disk that is being copied counts as moving.
func (m *Monitor) Status() (line string, idle time.Duration) {
	all := m.board.overall()
	if len(all.open) > 0 {
		line = m.console.clean(fmt.Sprintf("%d of %d done; waiting: %s", all.finished, all.items, all.slowest), maxLine)
	}
	m.board.lock.Lock()
	defer m.board.lock.Unlock()
	if !all.copying {
		idle = time.Since(m.board.changed)
	}
	return line, idle
}

// SetPanel replaces a terminal's progress line with the given lines.
func (m *Monitor) SetPanel(panel func() []string) {
	m.board.lock.Lock()
	defer m.board.lock.Unlock()
	m.board.panel = panel
}

// Bar is a progress bar with its count and the time since the command began.
func (m *Monitor) Bar(finished, items int) string {
	filled := barWidth * finished / max(items, 1)
	return fmt.Sprintf("[%s%s] %d of %d  %s", strings.Repeat("=", filled),
		strings.Repeat(" ", barWidth-filled), finished, items, m.Elapsed())
}

// Elapsed is the time since the command began, to the second.
func (m *Monitor) Elapsed() time.Duration { return time.Since(m.board.start).Round(time.Second) }

func (m *Monitor) tick() {
	remind := time.NewTicker(remindEvery)
	defer remind.Stop()
	redraw := time.NewTicker(redrawEvery)
	defer redraw.Stop()
	var quiet silence
	for {
		select {
		case <-m.board.stop:
			m.console.drawLive(nil)
			return
		case <-remind.C:
			m.remind()
		case <-redraw.C:
			for _, line := range m.board.lastingRoutines() {
				m.say(Detail, line)
			}
			work := quiet.observe(m.board.doing(), m.console.printedAt())
			if m.console.terminal != nil {
				m.redraw(work)
			} else if work != "" && quiet.due() {
				m.say(Detail, work)
				quiet.told(m.console.printedAt())
			}
		}
	}
}

// remind lists what is still open. A panel keeps a count of its own.
func (m *Monitor) remind() {
	all := m.board.overall()
	if len(all.open) == 0 {
		return
	}
	count := fmt.Sprintf(", with %d of %d done", all.finished, all.items)
	if m.board.currentPanel() != nil {
		count = ""
	}
	m.console.print(Heading, maxLine, fmt.Sprintf("Still waiting after %s%s:", m.Elapsed(), count), bounded(all.open)...)
}

func (b *board) currentPanel() func() []string {
	b.lock.Lock()
	defer b.lock.Unlock()
	return b.panel
}

// redraw shows how things stand at the foot of a terminal. work is empty, or
// says what has kept the command silent.
func (m *Monitor) redraw(work string) {
	panel := m.board.currentPanel()
	all := m.board.overall()
	var lines []string
	switch {
	case panel != nil:
		lines = panel()
	case len(all.open) > 0:
		lines = []string{m.Bar(all.finished, all.items) + "  " + all.slowest}
	}
	if work != "" {
		lines = append(lines, work)
	}
	m.console.drawLive(lines)
}

func bounded(lines []string) []string {
	if len(lines) <= maxOpenShown {
		return lines
	}
	return append(lines[:maxOpenShown:maxOpenShown], fmt.Sprintf("and %d more", len(lines)-maxOpenShown))
}
