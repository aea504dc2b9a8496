package judge

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// CheckReport is a provider's answer about the checks of one allocation.
type CheckReport struct {
	// Checks is empty if none has been registered yet.
	Checks []model.Check
	// Unread says why the checks could not be read, if they could not.
	Unread string
	// Retry is set if that may be because the allocation's node has died.
	Retry bool
	// NotAsked is set if we do not contact the provider at all.
	NotAsked bool
}

// Read reports whether the provider told how the checks stand.
func (r CheckReport) Read() bool { return r.Unread == "" && !r.NotAsked }

// Passing reports whether the checks were read, and all that count pass.
func (r CheckReport) Passing() bool {
	fails := func(check model.Check) bool { return !check.Passes() }
	return r.Read() && len(r.Checks) > 0 && !slices.ContainsFunc(r.Checks, fails)
}

// Red reports whether the checks were read, and do not pass.
func (r CheckReport) Red() bool { return r.Read() && !r.Passing() }

// Vitals is how a running allocation is doing now, and for how long it has been.
type Vitals struct {
	// Up is how long its tasks are known to have run without a restart.
	Up time.Duration
	// Report is on its checks, if they were asked for.
	Report CheckReport
	// Steady is how long they have been seen passing, red or unread, as they are now.
	Steady time.Duration
}

// WantVitals asks for an allocation's Vitals. They last for one round, so a
// judgement asks each time that it uses them.
type WantVitals struct {
	Allocation *model.Allocation
	Group      *model.TaskGroup
	// Provider is empty if no checks are to be read.
	Provider model.Provider
}

// Key identifies the allocation, and whether its checks are asked for.
func (w WantVitals) Key() string { return w.Allocation.ID + string(w.Provider) }

// vitals asks for an allocation's vitals, and gives them once they are there.
func (j *Judgement) vitals(a *model.Allocation, group *model.TaskGroup, provider model.Provider) (Vitals, bool) {
	j.Want(WantVitals{Allocation: a, Group: group, Provider: provider})
	vitals, known := j.Evidence.Vitals[a.ID]
	return vitals, known
}

// complaint sums up a red report as the end of a sentence about its allocation,
// with a line for each check that does not pass.
func (r CheckReport) complaint() (summary string, details []string) {
	summary = "has no check result yet"
	named := false
	for _, check := range r.Checks {
		if check.Passes() || check.Status == model.CheckPending {
			continue
		}
		if !named {
			summary = fmt.Sprintf("fails its check %q", check.Name)
			named = true
		}
		details = append(details, fmt.Sprintf("Check %q of service %q: %s", check.Name, check.Service, check.Output))
	}
	return summary, details
}
