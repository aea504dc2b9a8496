package rollout

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// wayBack gives the command that returns the job to its last stable version. There is none
// once somebody has changed the job again, since it would undo that too.
func (t *jobJudge) wayBack() []string {
	if _, replaced := t.replacedBy(); replaced {
		return nil
	}
	state := t.job.State
	if state.History == nil {
		t.Want(judge.WantHistory{Job: state.Key})
		return nil
	}
	i := slices.IndexFunc(state.History, func(job *model.Job) bool {
		return job.Stable && !job.Stop && job.Version < t.pinned.Version
	})
	if i < 0 {
		return nil
	}
	flags := "-namespace=" + judge.ShellWord(state.Key.Namespace)
	if region := t.pinned.Region; region != "" && region != "global" {
		// The agent's own region may have a job of that name too.
		flags = "-region=" + judge.ShellWord(region) + " " + flags
	}
	return []string{fmt.Sprintf("To go back to the last stable version, run: nomad job revert %s %s %d",
		flags, judge.ShellWord(state.Key.ID), state.History[i].Version)}
}
