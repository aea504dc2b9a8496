// Package consent says which risks have been accepted for a group, by the flags of a
// command or by its job's metadata.
package consent

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Given is what a command's flags accept.
type Given struct {
	Surge, Pinned, Anytime, Disposable Patterns
	// Namespace, if set, is the only one in which a pattern without "@" matches.
	Namespace string
	// Hurried is set for a drain that has no time or no ledger for the surge that metadata asks for.
	Hurried bool
}

// Terms say how one group may be moved.
type Terms struct {
	// Surge starts extra instances first. Without MustSurge, a group that cannot have
	// them moves without.
	Surge, MustSurge bool
	// Pinned lets it wait for its node.
	Pinned bool
	// Anytime lets it be interrupted: it has no budget, and a deadline may cut it off.
	Anytime bool
	// Disposable lets its local data be left behind or lost.
	Disposable bool
}

// Of gives the terms of a full allocation.
func (g Given) Of(a *model.Allocation) Terms { return g.For(a.Job, a.TaskGroup) }

// For gives the terms of a job's group. A flag that accepts a gap overrules metadata
// that asks for a surge.
func (g Given) For(job *model.Job, group string) Terms {
	key := job.Key()
	wishes := job.WishesOf(group)
	excused := g.Hurried || g.Pinned.names(key, g.Namespace) || g.Anytime.covers(key, g.Namespace)
	wished := wishes.Move == model.MoveSurge && job.Type == model.Service && !excused
	return Terms{
		Surge:      wished || g.Surge.covers(key, g.Namespace),
		MustSurge:  wished || g.Surge.names(key, g.Namespace),
		Pinned:     wishes.Move == model.MovePinned || g.Pinned.covers(key, g.Namespace),
		Anytime:    wishes.Move == model.MoveAnytime || g.Anytime.covers(key, g.Namespace) || g.coversParent(g.Anytime, job),
		Disposable: wishes.Data == model.DataDisposable || g.Disposable.covers(key, g.Namespace) || g.coversParent(g.Disposable, job),
	}
}

// coversParent lets the name of a periodic or parameterized job stand for its runs.
func (g Given) coversParent(patterns Patterns, job *model.Job) bool {
	return job.ParentID != "" && patterns.covers(model.JobKey{Namespace: job.Namespace, ID: job.ParentID}, g.Namespace)
}

// HarmOfPreempting says what a full allocation loses by being preempted, however much room
// there is elsewhere, and is empty if that is nothing or has been accepted. The risk is the
// one that would accept it.
func (g Given) HarmOfPreempting(a *model.Allocation) (harm string, risk Risk) {
	switch terms := g.Of(a); {
	case judge.HasLocalData(a) && !terms.Disposable:
		return "whose disk nothing would look after", Disposable
	case a.JobType != model.Service && !terms.Anytime:
		return "whose work would be cut off", Anytime
	default:
		return "", ""
	}
}

// Pins reports whether -pinned covers a job.
func (g Given) Pins(job model.JobKey) bool { return g.Pinned.covers(job, g.Namespace) }

// Flag is one of the flags, with its values.
type Flag struct {
	Risk     Risk
	Patterns Patterns
}

// Flags lists the flags.
func (g Given) Flags() []Flag {
	return []Flag{{Surge, g.Surge}, {Pinned, g.Pinned}, {Anytime, g.Anytime}, {Disposable, g.Disposable}}
}

// Without gives the flags less a value.
func (g Given) Without(pattern string) Given {
	for _, patterns := range []*Patterns{&g.Surge, &g.Pinned, &g.Anytime, &g.Disposable} {
		*patterns = judge.Filter(*patterns, func(other string) bool { return other != pattern })
	}
	return g
}

// Risk is something that can be accepted. It is named as its flag is.
type Risk string

// The risks.
const (
	Surge      Risk = "surge"
	Pinned     Risk = "pinned"
	Anytime    Risk = "anytime"
	Disposable Risk = "disposable"
)

// Advice gives the lines that say how to accept a risk for a job: the flag, and then
// the metadata. purpose completes "To ...".
func (r Risk) Advice(purpose string, job model.JobKey) []string { return Advise(purpose, job, r) }

// Advise is Advice for risks that must be accepted together.
func Advise(purpose string, job model.JobKey, risks ...Risk) []string {
	var flags, entries []string
	for _, risk := range risks {
		key := model.KeyMove
		if risk == Disposable {
			key = model.KeyData
		}
		flags = append(flags, fmt.Sprintf("-%s=%s", risk, Argument(job)))
		entries = append(entries, fmt.Sprintf("%s = %q", key, risk))
	}
	metadata := fmt.Sprintf("give the job meta { %s }", entries[0])
	if len(entries) > 1 {
		// A block on one line takes only one entry.
		metadata = fmt.Sprintf("add %s to the job's meta block", strings.Join(entries, " and "))
	}
	return []string{
		fmt.Sprintf("To %s, pass %s", purpose, strings.Join(flags, " ")),
		fmt.Sprintf("or %s; a change of metadata restarts the job", metadata),
	}
}

// Argument is the value of a flag that names one job. A bare name would be refused where
// another namespace has a namesake.
func Argument(job model.JobKey) string { return judge.ShellWord(job.ID + "@" + job.Namespace) }

// Unknown refuses the metadata of full allocations that has no meaning.
func Unknown(allocations []*model.Allocation) []verdict.Reason {
	var reasons []verdict.Reason
	seen := map[verdict.Subject]bool{}
	for _, a := range allocations {
		subject := verdict.AboutGroup(a.JobKey(), a.TaskGroup)
		if !a.Live() || seen[subject] {
			continue
		}
		seen[subject] = true
		refuse := func(key, value, known string) {
			reasons = append(reasons, verdict.Because(verdict.CodeBadMetadata, subject,
				fmt.Sprintf("Group %q of job %q has %s = %.60q, which must be %s", a.TaskGroup, a.JobKey(), key, value, known)))
		}
		wishes := a.Job.WishesOf(a.TaskGroup)
		if !slices.Contains([]model.MoveWish{"", model.MoveSurge, model.MovePinned, model.MoveAnytime}, wishes.Move) {
			refuse(model.KeyMove, string(wishes.Move), `"surge", "pinned" or "anytime"`)
		}
		if wishes.Data != "" && wishes.Data != model.DataDisposable {
			refuse(model.KeyData, string(wishes.Data), `"disposable"`)
		}
	}
	return reasons
}

// Addressee is the job that a flag names for a full allocation: its own, or the periodic
// or parameterized one that launched it.
func Addressee(a *model.Allocation) model.JobKey {
	return model.JobKey{Namespace: a.Namespace, ID: cmp.Or(a.Job.ParentID, a.JobID)}
}
