package monitor

import (
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// routine is a wait for the scheduler. A healthy rollout has many, each over in
// an instant, so one is told only if it lasts, and only once.
type routine struct {
	key   verdict.Key
	line  string
	since time.Time
}

func (m *Monitor) isRoutine(part verdict.Part) bool {
	if m.console.options.Verbose {
		return false
	}
	scheduling := part.Code == verdict.CodeEvalPending || part.Code == verdict.CodePlacementPending
	return scheduling && part.State == verdict.Waiting && !part.Quiet && !part.Notable && len(part.Details) == 0
}

// routines lists a verdict's routine waits, with their starts from the last list.
func (m *Monitor) routines(v verdict.Verdict, last []routine) []routine {
	starts := map[verdict.Key]time.Time{}
	for _, r := range last {
		starts[r.key] = r.since
	}
	var list []routine
	for _, part := range v.Parts {
		if !m.isRoutine(part) {
			continue
		}
		since, known := starts[part.Key()]
		if !known {
			since = time.Now()
		}
		list = append(list, routine{key: part.Key(), line: m.prefixed(part.Message), since: since})
	}
	return list
}

// lastingRoutines gives the lines of those that are now worth telling.
func (b *board) lastingRoutines() []string {
	b.lock.Lock()
	defer b.lock.Unlock()
	var lines []string
	for _, s := range b.waits {
		for _, r := range s.routines {
			if time.Since(r.since) >= longSilence && !b.toldRoutines[r.line] {
				b.toldRoutines[r.line] = true
				lines = append(lines, r.line)
			}
		}
	}
	slices.Sort(lines)
	return lines
}
