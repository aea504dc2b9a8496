package roll

import (
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// maxPanelRows bounds the live table.
const maxPanelRows = 12

// NodeResult is how one node stands in a run.
type NodeResult struct {
	ID      string
	Name    string
	Phase   Phase
	Outcome verdict.State
	// Seconds is the time spent in each phase, over all processes of the run.
	Seconds map[Phase]float64
}

// Results gives every node's result, in the order of the run.
func (r *Roll) Results() []NodeResult {
	results := []NodeResult{}
	for _, record := range r.progress.all() {
		if began, inHand := r.inPhaseSince(record.ID); inHand {
			record.spend(time.Since(began))
		}
		result := NodeResult{ID: record.ID, Name: record.Name, Phase: record.Phase, Seconds: record.Seconds}
		if failure, failed := r.failure(record.ID); failed {
			result.Outcome = failure.Outcome()
		} else if record.over() {
			result.Outcome = verdict.Done
		}
		if result.Seconds == nil {
			result.Seconds = map[Phase]float64{}
		}
		results = append(results, result)
	}
	return results
}

// beginPhase starts the clock of a node's present phase.
func (r *Roll) beginPhase(id string) time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.phaseBegan[id] = time.Now()
	return r.phaseBegan[id]
}

// rest stops a node's clock.
func (r *Roll) rest(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.phaseBegan, id)
}

func (r *Roll) inPhaseSince(id string) (time.Time, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	began, inHand := r.phaseBegan[id]
	return began, inHand
}

// Table lays results out, header first.
func Table(results []NodeResult, ids verdict.Names) [][]string {
	rows := [][]string{{"Node", "ID", "Time", "Status"}}
	for _, result := range results {
		var seconds float64
		for _, spent := range result.Seconds {
			seconds += spent
		}
		spent := ""
		status := string(result.Phase)
		if seconds > 0 {
			spent = fmt.Sprintf("%.0fs", seconds)
		}
		failed := result.Outcome == verdict.Failed || result.Outcome == verdict.Unplaced
		switch {
		case failed && result.Phase == Pending:
			status = "refused by its plan"
		case failed:
			status = fmt.Sprintf("%s while %s", result.Outcome, result.Phase)
		}
		rows = append(rows, []string{result.Name, ids.ID(result.ID), spent, status})
	}
	return rows
}

// panel is a terminal's live table: the nodes around those in hand, and a bar.
func (r *Roll) panel() []string {
	results := r.Results()
	finished := 0
	first := len(results)
	for i, result := range results {
		if result.Outcome != verdict.Waiting {
			finished++
		} else {
			first = min(first, i)
		}
	}
	first = max(0, min(first-2, len(results)-maxPanelRows))
	shown := results[first:min(len(results), first+maxPanelRows)]
	return append(append([]string{""}, monitor.Columns(Table(shown, r.options.Drain.Goal.Names))...), r.session.Monitor.Bar(finished, len(results)))
}
