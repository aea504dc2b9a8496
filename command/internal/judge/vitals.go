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
	// Unlisted is set if Consul would show us the allocation, and does not.
	Unlisted bool
	// HiddenBy names a check, not of its job, that takes it out of Consul's discovery.
	HiddenBy string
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

// SinceStart gives the report less the results that may be about a process that is gone:
// a restart resets none of Nomad's checks, and not all of Consul's. The tasks are known
// to have run for up.
func (r CheckReport) SinceStart(a *model.Allocation, group *model.TaskGroup, up time.Duration) CheckReport {
	var period time.Duration
	presumed := false
	for _, service := range group.AllServices() {
		for _, check := range service.Checks {
			period = max(period, check.Interval+check.Timeout)
			presumed = presumed || check.InitialStatus == "passing"
		}
	}
	if up >= period {
		return r
	}
	var started time.Time
	restarted := startedAnew(a)
	for _, task := range group.Tasks {
		state := a.TaskStates[task.Name]
		if (task.Main() || task.Sidecar()) && state.StartedAt.After(started) {
			started = state.StartedAt
		}
		restarted = restarted || state.Restarts > 0
	}
	r.Checks = slices.Clone(r.Checks)
	for i, check := range r.Checks {
		dated := check.Began != 0
		if (dated && !time.Unix(check.Began, 0).After(started)) || (!dated && (restarted || presumed)) {
			r.Checks[i].Status = model.CheckPending
		}
	}
	return r
}

// AgentState says what the servers' word on an allocation is worth.
type AgentState uint8

// The states of a node's agent.
const (
	// AgentAnswers is for one whose reports have had time to arrive.
	AgentAnswers AgentState = iota
	// AgentAhead is for one that may have yet to report a change from before we began,
	// or from while it was quiet.
	AgentAhead
	// AgentQuiet is for one that could be reached from here, if it were there.
	AgentQuiet
	// AgentOutOfReach is for one of which we cannot tell.
	AgentOutOfReach
)

// AgentReport is on the agent of an allocation's node.
type AgentReport struct {
	State AgentState
	// Fault says why it did not answer.
	Fault    string
	QuietFor time.Duration
}

// Vitals is how a running allocation is doing now, and for how long it has been.
type Vitals struct {
	Agent AgentReport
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

// complaint sums up a red report as the end of a sentence about its allocation,
// with a line for each check that does not pass.
func (r CheckReport) complaint() (summary string, details []string) {
	summary = "has no check result yet"
	if r.Unlisted {
		return "is not listed in Consul", []string{"Clients cannot find it; check the Consul agent of its node, and CONSUL_HTTP_ADDR"}
	}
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
