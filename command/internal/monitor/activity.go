package monitor

import (
	"slices"
	"time"
)

const (
	// longSilence is how long a command may work without a word.
	longSilence = 2 * time.Second
	// A log is told again soon at first, and seldom once the work has proved long.
	repeatSoon   = 5 * time.Second
	repeatSeldom = 30 * time.Second
)

type activity struct{ describe func() string }

// Doing registers work that no wait covers. While describe gives a sentence and
// nothing has been printed for two seconds, that sentence is shown: at the foot
// of a terminal, or as a line now and then in a log. The newest work comes first.
func (m *Monitor) Doing(describe func() string) (done func()) {
	work := &activity{describe}
	m.board.lock.Lock()
	defer m.board.lock.Unlock()
	m.board.activities = append(m.board.activities, work)
	return func() {
		m.board.lock.Lock()
		defer m.board.lock.Unlock()
		m.board.activities = slices.DeleteFunc(m.board.activities, func(other *activity) bool { return other == work })
	}
}

// Activity says what the command is doing outside its waits, if anything.
func (m *Monitor) Activity() string { return m.console.clean(m.board.doing(), maxLine) }

// doing is empty while a wait is open, since that shows its own progress.
func (b *board) doing() string {
	b.lock.Lock()
	activities := slices.Clone(b.activities)
	waiting := len(b.waits) > 0
	b.lock.Unlock()
	if waiting {
		return ""
	}
	for _, work := range slices.Backward(activities) {
		if text := work.describe(); text != "" {
			return text
		}
	}
	return ""
}

// silence times a stretch of work during which nothing else is printed.
type silence struct {
	// began is zero while there is no work.
	began time.Time
	// toldAt is when a log was last told of the work.
	toldAt time.Time
}

// observe gives the work back once it has been silent for long.
func (s *silence) observe(work string, printed time.Time) string {
	switch {
	case work == "":
		*s = silence{}
		return ""
	case s.began.IsZero():
		s.began = time.Now()
	case printed.After(s.began) && printed.After(s.toldAt):
		*s = silence{began: printed}
	}
	if time.Since(s.began) < longSilence {
		return ""
	}
	return work
}

func (s *silence) due() bool {
	if time.Since(s.began) > repeatSeldom {
		return time.Since(s.toldAt) >= repeatSeldom
	}
	return time.Since(s.toldAt) >= repeatSoon
}

func (s *silence) told(at time.Time) { s.toldAt = at }
