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
}

// post records how this monitor's wait stands.
func (m *Monitor) post(v verdict.Verdict, slowest string, changed bool) {
	s := standing{finished: v.Finished, items: v.Items, slowest: slowest}
	for _, part := range v.Parts {
		if part.State == verdict.Waiting {
			s.open = append(s.open, m.prefix+part.Message)
			s.copying = s.copying || part.Code == verdict.CodeDiskCopying
		}
	}
	if v.Items == 0 {
		s.finished, s.items = len(v.Parts)-len(s.open), len(v.Parts)
	}
	m.lock.Lock()
	defer m.lock.Unlock()
	if m.waits[m] = s; len(s.open) == 0 {
		delete(m.waits, m)
	}
	if changed {
		m.changed = time.Now()
	}
}

// Progressed notes progress that no verdict shows.
func (m *Monitor) Progressed() {
	m.lock.Lock()
	defer m.lock.Unlock()
	m.changed = time.Now()
}

// Rest says that this monitor no longer waits for anything.
func (m *Monitor) Rest() { m.post(verdict.Verdict{}, "", false) }

// overall sums up every wait.
func (b *board) overall() standing {
	b.lock.Lock()
	defer b.lock.Unlock()
	var all standing
	for _, s := range slices.SortedFunc(maps.Values(b.waits), func(a, b standing) int { return slices.Compare(a.open, b.open) }) {
		all.finished, all.items, all.open = all.finished+s.finished, all.items+s.items, append(all.open, s.open...)
		all.slowest, all.copying = s.slowest, all.copying || s.copying
	}
	return all
}

// Status is one line on what is being waited for, and how long nothing has
// moved. A disk that is being copied counts as moving.
func (m *Monitor) Status() (line string, idle time.Duration) {
	all := m.overall()
	if len(all.open) > 0 {
		line = m.clean(fmt.Sprintf("%d of %d done; waiting: %s", all.finished, all.items, all.slowest), maxLine)
	}
	m.lock.Lock()
	defer m.lock.Unlock()
	if !all.copying {
		idle = time.Since(m.changed)
	}
	return line, idle
}

// SetPanel replaces a terminal's progress line with the given lines.
func (m *Monitor) SetPanel(panel func() []string) {
	m.lock.Lock()
	defer m.lock.Unlock()
	m.panel = panel
}

// Bar is a progress bar with its count and the time since the command began.
func (m *Monitor) Bar(finished, items int) string {
	filled := barWidth * finished / max(items, 1)
	return fmt.Sprintf("[%s%s] %d of %d  %s", strings.Repeat("=", filled), strings.Repeat(" ", barWidth-filled), finished, items, m.Elapsed())
}

// Elapsed is the time since the command began, to the second.
func (m *Monitor) Elapsed() time.Duration { return time.Since(m.start).Round(time.Second) }

func (m *Monitor) tick() {
	remind := time.NewTicker(remindEvery)
	defer remind.Stop()
	var redraw <-chan time.Time
	if m.terminal != nil {
		ticker := time.NewTicker(redrawEvery)
		defer ticker.Stop()
		redraw = ticker.C
	}
	for {
		select {
		case <-m.stop:
			m.drawLive(nil)
			return
		case <-remind.C:
			if all := m.overall(); len(all.open) > 0 {
				m.print(Heading, maxLine, fmt.Sprintf("Still waiting after %s, with %d of %d done:", m.Elapsed(), all.finished, all.items), bounded(all.open)...)
			}
		case <-redraw:
			m.lock.Lock()
			panel := m.panel
			m.lock.Unlock()
			switch all := m.overall(); {
			case panel != nil:
				m.drawLive(panel())
			case len(all.open) > 0:
				m.drawLive([]string{m.Bar(all.finished, all.items) + "  " + all.slowest})
			default:
				m.drawLive(nil)
			}
		}
	}
}

func bounded(lines []string) []string {
	if len(lines) <= maxOpenShown {
		return lines
	}
	return append(lines[:maxOpenShown:maxOpenShown], fmt.Sprintf("and %d more", len(lines)-maxOpenShown))
}
