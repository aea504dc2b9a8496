package verdict

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Subject identifies what a reason is about.
type Subject struct {
	Namespace    string `json:",omitempty"`
	JobID        string `json:",omitempty"`
	TaskGroup    string `json:",omitempty"`
	AllocID      string `json:",omitempty"`
	Task         string `json:",omitempty"`
	EvalID       string `json:",omitempty"`
	DeploymentID string `json:",omitempty"`
	NodeID       string `json:",omitempty"`
	Server       string `json:",omitempty"`
}

// JobKey names the subject's job, if it has one.
func (s Subject) JobKey() model.JobKey { return model.JobKey{Namespace: s.Namespace, ID: s.JobID} }

// AboutGroup is the subject for a job's task group, or the job if group is empty.
func AboutGroup(job model.JobKey, group string) Subject {
	return Subject{Namespace: job.Namespace, JobID: job.ID, TaskGroup: group}
}

// AboutAllocation is the subject for an allocation.
func AboutAllocation(a *model.Allocation) Subject {
	return Subject{Namespace: a.Namespace, JobID: a.JobID, TaskGroup: a.TaskGroup, AllocID: a.ID, NodeID: a.NodeID}
}

// Reason is a finding with a stable code.
type Reason struct {
	Code Code
	Subject
	Message string
	Details []string `json:",omitempty"`
}

// Because builds a reason.
func Because(code Code, subject Subject, message string, details ...string) Reason {
	return Reason{Code: code, Subject: subject, Message: message, Details: details}
}

// Error lets a reason travel as an error from code that refuses to go on.
func (r Reason) Error() string { return r.Message }

// Key identifies a finding from one judgement to the next.
type Key struct {
	Code Code
	Subject
}

// Key identifies the reason.
func (r Reason) Key() Key { return Key{r.Code, r.Subject} }

// Plural counts things in a message: "1 node", "2 nodes".
func Plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
