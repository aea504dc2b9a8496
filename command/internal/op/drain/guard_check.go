package drain

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/budget"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Guard says whether a drain moves the node's services itself, one wave at a time,
// before it leaves the rest to Nomad.
type Guard uint8

// The settings of the guard. Where it cannot be had, a drain that asked for it is
// refused, and one that has it by default goes on with a warning.
const (
	GuardOff Guard = iota
	GuardAsked
	GuardByDefault
)

// CheckGuard refuses what -guard and -pinned cannot do with these full allocations.
// It gives the options to go on with, and changes nothing in the cluster.
func (o Options) CheckGuard(ctx context.Context, s wait.Session, allocations []*model.Allocation) (Options, error) {
	if err := o.checkPinned(ctx, s.Client, allocations); err != nil {
		return o, err
	}
	if o.Guard == GuardOff {
		return o, nil
	}
	services := stayingServices(allocations)
	namespace, err := deniedNamespace(ctx, s.Client, services)
	switch {
	case err != nil:
		return o, err
	case namespace != "" && o.Guard == GuardAsked:
		return o, verdict.Because(verdict.CodeDenied, verdict.Subject{Namespace: namespace},
			fmt.Sprintf("-guard needs alloc-lifecycle in namespace %q, which the token lacks", namespace))
	case namespace != "":
		return o.unguarded(s, verdict.Subject{Namespace: namespace}, fmt.Sprintf("the token lacks alloc-lifecycle in namespace %q", namespace)), nil
	}
	for _, a := range services {
		if obstacle := budget.MoveObstacle(a, a.Group(), o.Surge.Covers(a.JobKey())); obstacle != "" {
			refusal := budget.RefuseMove(a, obstacle)
			refusal.Details = []string{"Nothing was changed. With -guard=false, Nomad's own drain moves it."}
			return o, refusal
		}
	}
	return o, nil
}

func (o Options) unguarded(s wait.Session, subject verdict.Subject, why string) Options {
	s.Monitor.Warn(verdict.Because(verdict.CodeGuardOff, subject, "Draining without the guard, since "+why,
		"Nomad's own drain goes on after an unhealthy replacement."))
	o.Guard = GuardOff
	return o
}

func stayingServices(allocations []*model.Allocation) []*model.Allocation {
	return slices.DeleteFunc(slices.Clone(allocations), func(a *model.Allocation) bool { return a.JobType != model.Service || !judge.Staying(a) })
}

// deniedNamespace finds a namespace in which the token may not stop the allocations.
func deniedNamespace(ctx context.Context, client *cluster.Client, allocations []*model.Allocation) (string, error) {
	samples := map[string]*model.Allocation{}
	for _, a := range allocations {
		// A node's own agent checks the token only for an allocation that it has received.
		if samples[a.Namespace] == nil || a.ClientStatus == model.ClientRunning {
			samples[a.Namespace] = a
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(samples)) {
		allowed, err := client.MayStop(ctx, samples[namespace])
		if err != nil || !allowed {
			return namespace, err
		}
	}
	return "", nil
}

// checkGuard applies CheckGuard to this drain, which may also be too late for it.
func (d *drainer) checkGuard(ctx context.Context, allocations []*model.Allocation) (err error) {
	subject := verdict.Subject{NodeID: d.node.ID}
	tooLate := d.node.Draining() && len(stayingServices(allocations)) > 0
	why := fmt.Sprintf("Nomad is already draining the services of node %q", d.node.Name)
	switch {
	case tooLate && d.options.Guard == GuardAsked:
		return verdict.Because(verdict.CodeGuardRefused, subject, "It is too late for -guard: "+why,
			`Leave it out to attach to that drain, or end the drain with "nomad-ext node-restore" first.`)
	case tooLate && d.options.Guard == GuardByDefault:
		d.options = d.options.unguarded(d.session, subject, why)
	}
	d.options, err = d.options.CheckGuard(ctx, d.session, allocations)
	return err
}
