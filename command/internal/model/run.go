package model

import (
	"slices"
)

// CommandServerRoll is the command whose runs are of servers.
const CommandServerRoll = "server-roll"

// Run is the stored state of a roll, of nodes or of servers.
type Run struct {
	Command string
	// Named is set if the operator chose its name.
	Named bool `json:",omitempty"`
	// Selection is a digest of the targets that were asked for, and Mode tells runs apart
	// that do something else to them. Neither can change.
	Selection string
	Mode      string `json:",omitempty"`
	// Choices holds what was typed for each flag that a resume keeps.
	Choices map[string][]string `json:",omitempty"`
	// Commands stands for what was given to each flag that takes a shell command.
	Commands map[string]Commands `json:",omitempty"`
	// Servers is how many there were when it began, or 0 if that may change.
	Servers int `json:",omitempty"`
	Targets []Target
	// Services are those on its nodes whose instances it may leave badly spread.
	Services []JobKey `json:",omitempty"`
	// Closed is set once every target is over, and the finished ones were seen to work still.
	Closed bool `json:",omitempty"`
	// Inherited is set while the run is as an earlier release stored it.
	Inherited *InheritedRun `json:",omitempty"`
}

// Commands are some shell commands. One may hold a secret, so only a digest is kept.
type Commands struct {
	Count int
	// Digest is empty if an earlier release did not record it.
	Digest string `json:",omitempty"`
}

// InheritedRun is what differs about a run of an earlier release.
type InheritedRun struct {
	// Pages is how many variables it lies in.
	Pages int
	// Guessed is set if it recorded no commands, so that they were inferred from its targets.
	Guessed bool
}

// Phase is how far a run's target has come.
type Phase string

// The phases, in order. A kind of run uses some of them, and a target that fails keeps
// the one in which it did.
const (
	PhasePending    Phase = "pending"
	PhaseDraining   Phase = "draining"
	PhaseYielding   Phase = "yielding"
	PhaseExecuting  Phase = "executing"
	PhaseRestarting Phase = "restarting"
	PhaseRestoring  Phase = "restoring"
	PhaseRejoining  Phase = "rejoining"
	PhaseVerifying  Phase = "verifying"
	PhaseSoaking    Phase = "soaking"
	PhasePurging    Phase = "purging"
	PhaseDone       Phase = "done"
	PhaseSkipped    Phase = "skipped"
)

var phases = []Phase{
	PhasePending, PhaseDraining, PhaseYielding, PhaseExecuting, PhaseRestarting, PhaseRestoring, PhaseRejoining,
	PhaseVerifying, PhaseSoaking, PhasePurging, PhaseDone, PhaseSkipped,
}

// Known reports whether there is such a phase.
func (p Phase) Known() bool { return slices.Contains(phases, p) }

// Before reports whether the phase comes earlier than another.
func (p Phase) Before(other Phase) bool { return slices.Index(phases, p) < slices.Index(phases, other) }

// Proves reports whether the phase is one in which a target must show that it works.
func (p Phase) Proves() bool { return PhaseRestarting.Before(p) && p.Before(PhasePurging) }

// HookState is how far a target's -exec command has come.
type HookState string

// The states of a hook.
const (
	HookNotBegun HookState = ""
	// HookRunning is stored before the hook starts, so it stays if the run's process dies.
	HookRunning HookState = "running"
	HookFailed  HookState = "failed"
	// HookCutOff is a hook that is over, and gave no answer: it was killed, or ssh lost its connection.
	HookCutOff HookState = "cut-off"
	HookDone   HookState = "done"
)

// Target is the progress of one node or server in a run.
type Target struct {
	ID, Name string
	Phase    Phase
	Hook     HookState `json:",omitempty"`
	// HookBy is the process of a hook that is running.
	HookBy *Holder `json:",omitempty"`
	// Failure is the code of the first reason for which its last attempt failed. A target
	// that is done has one if it has stopped working since.
	Failure string `json:",omitempty"`
	// Suspect is set from a failure in or after its hook until it is done.
	Suspect bool `json:",omitempty"`
	// Excluded is set if it was skipped by -skip, and not for being down.
	Excluded bool `json:",omitempty"`
	// Seconds is the time spent in each phase.
	Seconds map[Phase]float64 `json:",omitempty"`

	// Before is how a node looked before its hook, Address where its agent was, and Index
	// its Raft index then.
	Before  Baseline `json:",omitzero"`
	Address string   `json:",omitempty"`
	Index   uint64   `json:",omitempty"`
	// Drivers are those that worked when a node came back, and Servers those that ran on its host.
	Drivers []string `json:",omitempty"`
	Servers []string `json:",omitempty"`
	// Cordoned is set if an earlier release made a node ineligible, which may have left no hold.
	Cordoned bool `json:",omitempty"`
	// Version is the one that a server ran before its first hook, and Running before its latest.
	Version string `json:",omitempty"`
	Running string `json:",omitempty"`
}

// Baseline is how a node looked before its restart, on its own clock, in
// nanoseconds. A node stays "ready" through a quick restart, with no event.
type Baseline struct {
	// Drivers is when a task driver was last fingerprinted, which every one is
	// when the agent starts.
	Drivers int64 `json:",omitempty"`
	// Sampled is when the host was last seen up, and Uptime its seconds up then.
	Sampled int64 `json:",omitempty"`
	Uptime  int64 `json:",omitempty"`
}

// Over reports whether a run has nothing left to do for the target.
func (t Target) Over() bool { return t.Phase == PhaseDone || t.Phase == PhaseSkipped }

// Pending reports whether it has not been started.
func (t Target) Pending() bool { return t.Phase == PhasePending }

// Begun reports whether it is between the two.
func (t Target) Begun() bool { return !t.Over() && !t.Pending() }

// Unsound reports whether its hook did not finish, or it has failed since.
func (t Target) Unsound() bool { return t.Suspect || (t.Hook != HookNotBegun && t.Hook != HookDone) }
