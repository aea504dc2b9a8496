package drained

import (
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// unlessAccepted turns a verdict's warnings about an allocation on the drained node into
// failures, where they stand for harm that nobody has accepted. find gives a full
// allocation by its ID, or nil.
func (g Goal) unlessAccepted(v verdict.Verdict, node *model.Node, find func(id string) *model.Allocation) verdict.Verdict {
	warnings := v.Warnings
	v.Warnings = nil
	v.Parts = slices.Clip(v.Parts)
	for _, warning := range warnings {
		var advice []string
		if a := find(warning.AllocID); a != nil {
			advice = g.toAccept(warning, a, node)
		}
		told := func(p verdict.Part) bool { return p.Key() == warning.Key() }
		if advice == nil {
			v.Warnings = append(v.Warnings, warning)
		} else if !slices.ContainsFunc(v.Parts, told) {
			v.Add(judge.Failed(warning.Code, warning.Subject, warning.Message, slices.Concat(warning.Details, advice)...))
		}
	}
	return v
}

// toAccept says how to accept what a warning tells of, or is nil if that needs no consent.
func (g Goal) toAccept(warning verdict.Reason, a *model.Allocation, node *model.Node) []string {
	terms := g.Consent.Of(a)
	job := consent.Addressee(a)
	switch {
	case warning.Code == verdict.CodeDiskStranded && g.Retire && !terms.Disposable:
		return consent.Disposable.Advice("lose it with the machine", job)
	case g.MayKill:
		return nil
	case warning.Code == verdict.CodeTaskFailed && warning.Task == a.FailedPoststop() && !terms.Disposable:
		return consent.Disposable.Advice("go on without what that task saves", job)
	case warning.Code == verdict.CodeTaskMayRun && mayRunOn(a, a.Group().Task(warning.Task), node) && !terms.Anytime:
		return consent.Anytime.Advice("go on, and cut it off with the machine", job)
	default:
		return nil
	}
}

// AcceptsLoss reports whether a full allocation is batch work that may be cut off, or a
// service that may leave its sticky disk behind.
func (g Goal) AcceptsLoss(a *model.Allocation) bool {
	terms := g.Consent.Of(a)
	if a.JobType.Finite() {
		return g.MayKill || terms.Anytime
	}
	return judge.HasLocalData(a) && !judge.Migrates(a) && (g.MayKill || terms.Disposable)
}

func (d *drainJudge) acceptsLoss(a *model.Allocation) bool {
	return d.drainGoal.AcceptsLoss(a) || d.seen.Accepted[a.ID]
}

// stickyLeft fails the move of a service that has started elsewhere without its sticky disk.
// Our own drains refuse that beforehand, and Nomad's does not.
func (d *drainJudge) stickyLeft(s *slot) []verdict.Part {
	old := s.old
	sticky := old.JobType == model.Service && judge.HasLocalData(old) && !judge.Migrates(old)
	// One that had failed would have been replaced on its own node, had that taken work.
	sentAway := old.DesiredTransition.Migrate || (s.owed && old.ClientStatus == model.ClientFailed)
	left := sentAway && s.tip != nil && s.tip.NodeID != old.NodeID
	if !sticky || !left || d.acceptsLoss(old) {
		return nil
	}
	return []verdict.Part{judge.Failed(verdict.CodeDiskLeftBehind, verdict.AboutAllocation(old),
		d.Names.Allocation(old)+" has a sticky disk that does not migrate, so its replacement starts on an empty one",
		slices.Concat([]string{"To keep its data, run: nomad-ext alloc-disk-save -output=FILE " + judge.ShellWord(old.ID)},
			consent.Disposable.Advice("go on without it", old.JobKey()))...)}
}

// Victims judges what a replacement has really preempted, of which a plan sees only a sample.
func (g Goal) Victims(j *judge.Judgement, next *model.Allocation) {
	for _, id := range next.PreemptedAllocations {
		victim, read := j.Evidence.Victims[id]
		subject := verdict.Subject{AllocID: id}
		what := fmt.Sprintf("%s has preempted %q", j.Names.Allocation(next), j.Names.ID(id))
		switch {
		case !read:
			j.Want(judge.WantVictim{ID: id})
			j.Add(judge.Waiting(verdict.CodePreemption, subject, what).QuietIf(true))
		case victim.Hidden && !g.MayKill:
			j.Add(judge.Failed(verdict.CodeWorkPreempted, subject, what+", which the token cannot see"))
		case victim.Allocation == nil:
			j.Warn(verdict.CodePreemption, subject, what)
		default:
			g.victim(j, victim.Allocation, fmt.Sprintf("%s (%s)", what, victim.Allocation.Name))
		}
	}
}

func (g Goal) victim(j *judge.Judgement, a *model.Allocation, what string) {
	harm, risk := g.Consent.HarmOfPreempting(a)
	if harm == "" || g.MayKill {
		j.Warn(verdict.CodePreemption, verdict.AboutAllocation(a), what)
		return
	}
	j.Add(judge.Failed(verdict.CodeWorkPreempted, verdict.AboutAllocation(a), what+", "+harm,
		risk.Advice("go on once you have seen to that", consent.Addressee(a))[0]))
}
