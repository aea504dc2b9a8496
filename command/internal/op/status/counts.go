package status

import (
	"context"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/surge"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// RaisedCount is a group whose count a surge has raised and not put back.
type RaisedCount struct {
	Namespace, JobID, TaskGroup string
	Original, Raised            int
	NodeID, NodeName            string
	// Live is whether the surge's process was heard from lately.
	Live bool
	// Why says what keeps the count raised, if that is known.
	Why string `json:",omitempty"`
}

// readCounts reads the surges in the ledger, and those that an earlier release may have
// left on some jobs.
func (r *Report) readCounts(ctx context.Context, s wait.Session, suspects []model.JobKey) error {
	surges, err := surge.Read(ctx, s.Client, func(err error) { warnUnreadable(s, err) })
	if err != nil {
		return err
	}
	for _, key := range suspects {
		if slices.ContainsFunc(surges, func(known surge.Stored) bool { return known.Note.Job == key }) {
			continue
		}
		earlier, err := surge.Earlier(ctx, s.Client, key)
		if err != nil && !cluster.Is(err, cluster.Denied) {
			return err
		}
		if earlier != nil {
			surges = append(surges, surge.Stored{Place: earlier.Place})
		}
	}
	slices.SortFunc(surges, func(a, b surge.Stored) int { return a.Note.Job.Compare(b.Note.Job) })
	for _, stored := range surges {
		raise := stored.Note
		job, err := s.Client.Job(ctx, raise.Job)
		if cluster.Is(err, cluster.Denied) {
			s.Monitor.Warn(verdict.Because(verdict.CodePartialView, verdict.AboutGroup(raise.Job, ""), err.Error()))
		} else if err != nil {
			return err
		}
		for _, group := range raise.StillRaised(job) {
			r.RaisedCounts = append(r.RaisedCounts, RaisedCount{
				Namespace: raise.Job.Namespace, JobID: raise.Job.ID, TaskGroup: group,
				Original: raise.Counts[group].Original, Raised: raise.Counts[group].Raised,
				NodeID: stored.Owner, NodeName: stored.Name, Live: stored.Live, Why: raise.Why,
			})
		}
	}
	return nil
}
