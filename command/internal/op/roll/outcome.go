package roll

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

func (r *Roll) fail(id string, v verdict.Verdict) {
	v.Parts = slices.Clone(v.Parts)
	for i := range v.Parts {
		if v.Parts[i].Subject == (verdict.Subject{}) {
			v.Parts[i].NodeID = id
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failures[id] = v
}

func (r *Roll) failure(id string) (verdict.Verdict, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	v, failed := r.failures[id]
	return v, failed
}

// advise says how to go on after a node that running its hook again could mend.
func (r *Roll) advise() {
	for _, record := range r.progress.where(Record.failedAfterDrain) {
		_, failed := r.failure(record.ID)
		if failed && !r.advised.Load() && r.progress.id != "" {
			r.session.Monitor.Tell(monitor.HowToResume(r.progress.id, record.Name))
			return
		}
	}
}

// firstCode is the code that says most about a failure.
func firstCode(v verdict.Verdict) verdict.Code {
	for _, reason := range v.Reasons() {
		if reason.Code != "" {
			return reason.Code
		}
	}
	return verdict.CodeInternal
}

// outcome adds each node's verdict to that of the run. It is done only if every
// node's record says so, or the limit is all that kept the rest from starting.
func (r *Roll) outcome(run verdict.Verdict) verdict.Verdict {
	records := r.progress.all()
	if !slices.ContainsFunc(records, func(record Record) bool { return record.Phase != Skipped || record.Excluded }) {
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeNodeDown, verdict.Subject{}, "Every selected node is down, so nothing was done"))
	}
	var v verdict.Verdict
	open := false
	limited := r.room(r.taken) <= 0
	for _, record := range records {
		subject := verdict.Subject{NodeID: record.ID}
		switch failure, failed := r.failure(record.ID); {
		case failed:
			v = v.Join(failure)
		case record.over() || (limited && record.pending()):
			v.Add(verdict.Part{State: verdict.Done, Reason: verdict.Reason{Subject: subject}})
		default:
			open = true
			v.Add(verdict.Part{Reason: verdict.Because(verdict.CodeNodePending, subject, fmt.Sprintf("Node %q is %s", record.Name, record.Phase))})
		}
	}
	v = v.Join(run)
	if open && r.intake.Err() != nil && run.Outcome() == verdict.Done {
		v = v.Abort(wait.Cause(r.intake, nil))
	}
	return v
}
