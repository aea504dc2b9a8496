package restart

import (
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Status is what has become of one instance.
type Status string

// The statuses.
const (
	Untouched Status = "not restarted"
	Waiting   Status = "waiting"
	Restarted Status = "restarted"
	Replaced  Status = "replaced"
	Failed    Status = "failed"
)

// Result is one instance's line in the results.
type Result struct {
	ID, Name, TaskGroup string
	NodeName            string
	Status              Status
	NewID, NewNodeName  string
	Disk                storage.DiskStatus
}

func (r Result) complete() bool { return r.Status == Restarted || r.Status == Replaced }

// results tells of each target, by the latest verdict.
func (r *restarter) results(v verdict.Verdict) []Result {
	failed := map[string]bool{}
	for _, part := range v.Parts {
		failed[part.AllocID] = failed[part.AllocID] || (part.IsFailure() && part.AllocID != "" && !v.Has(verdict.CodePreflightRefused))
	}
	var moves []drained.Move
	if r.replacer != nil {
		moves = r.replacer.Moves()
	}
	results := []Result{}
	for _, a := range r.targets {
		result := Result{ID: a.ID, Name: a.Name, TaskGroup: a.TaskGroup, NodeName: a.NodeName, Status: Untouched}
		_, begun := r.seen.Restart.Sent[a.ID]
		complete := r.seen.Proved[a.ID]
		if next := r.progress.Next[a.ID]; next != nil {
			result.NewID = next.ID
			result.NewNodeName = next.NodeName
		}
		if i := slices.IndexFunc(moves, func(m drained.Move) bool { return m.OldID == a.ID }); i >= 0 {
			result.NewID = moves[i].NewID
			result.NewNodeName = moves[i].NewNodeName
			result.Disk = moves[i].Disk
			begun = true
			complete = moves[i].Status == drained.MoveHealthy || moves[i].Status == drained.MoveRunning
		}
		switch {
		case failed[a.ID] || failed[result.NewID]:
			result.Status = Failed
		case complete && !r.options.Scope.Reschedule:
			result.Status = Restarted
		case complete || r.finished:
			result.Status = Replaced
		case begun:
			result.Status = Waiting
		}
		results = append(results, result)
	}
	return results
}
