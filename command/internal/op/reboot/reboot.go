// Package reboot lets a host drain and reboot itself when it needs to.
package reboot

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/disk"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	// hookLines is how much of a failed command's output is kept.
	hookLines = 10
	// TimeLayout is how the ends of a window are told.
	TimeLayout = "Mon 15:04 MST"
)

// Options describe when and how a host reboots.
type Options struct {
	// Window is nil for any time.
	Window *host.Window
	// If says whether a reboot is needed. Without it, Marker does.
	If string
	// Exec asks for the reboot.
	Exec  string
	Drain drain.Options
}

// Decision is what became of one check.
type Decision string

// The decisions.
const (
	// Undecided is the result of a check that failed.
	Undecided       Decision = "undecided"
	OutsideWindow   Decision = "outside-window"
	NotNeeded       Decision = "not-needed"
	AlreadyRebooted Decision = "already-rebooted"
	LeftAlone       Decision = "left-alone"
	// NotRebooted is the result of a reboot that was due, and was given up.
	NotRebooted Decision = "not-rebooted"
	Rebooting   Decision = "rebooting"
)

// Result is what Run found and did.
type Result struct {
	Decision Decision
	// Node is nil if Nomad was not asked.
	Node *model.Node
	// Period is the window's present or next opening, and zero without a window.
	Period host.Period
}

// Run drains the agent's own node and asks for a reboot, if one is due.
func Run(ctx context.Context, s wait.Session, options Options) (verdict.Verdict, Result) {
	r := rebooter{session: s, options: options}
	// The window's end must not hide a later signal.
	process := ctx
	if options.Window != nil {
		r.period = options.Window.Next(time.Now())
		closed := verdict.Because(verdict.CodeWindowClosed, verdict.Subject{},
			fmt.Sprintf("The window closed at %s, so this host does not reboot", r.period.Closes.Format(TimeLayout)))
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadlineCause(ctx, r.period.Closes, closed)
		defer cancel()
	}
	decision, err := r.decide(ctx)
	result := Result{Decision: decision, Node: r.node, Period: r.period}
	if err != nil {
		return wait.Failed(ctx, err), result
	}
	if decision != Rebooting {
		return verdict.Passed(), result
	}
	v := r.reboot(ctx, process)
	switch {
	case r.leftAlone:
		result.Decision = LeftAlone
	case v.Outcome() != verdict.Done:
		result.Decision = NotRebooted
	}
	return v, result
}

type rebooter struct {
	session wait.Session
	options Options
	period  host.Period
	node    *model.Node
	// leftAlone is set if somebody else took the node out while it waited for its turn.
	leftAlone bool
}

// decide says whether a reboot is due. It changes nothing.
func (r *rebooter) decide(ctx context.Context) (Decision, error) {
	if time.Now().Before(r.period.Opens) {
		return OutsideWindow, nil
	}
	id, err := r.session.Client.SelfID(ctx)
	if err != nil {
		return Undecided, err
	}
	r.node, err = r.session.Client.ResolveNode(ctx, id)
	if err != nil {
		return Undecided, err
	}
	need, err := needed(ctx, r.node, r.options.If)
	if err != nil {
		return Undecided, err
	}
	if !need {
		return NotNeeded, nil
	}
	// A command that a reboot does not satisfy would have the host reboot until
	// the window closes.
	if r.options.If != "" && r.options.Window != nil {
		booted, err := bootedSince(ctx, r.session, r.node, r.period.Opens)
		if err != nil {
			return Undecided, err
		}
		if booted {
			return AlreadyRebooted, nil
		}
	}
	return r.decideByHolder(ctx)
}

// decideByHolder leaves alone a node that somebody else has taken out of service. They
// may be at work on it, and the boot would undo their drain.
func (r *rebooter) decideByHolder(ctx context.Context) (Decision, error) {
	state, err := hold.Read(ctx, r.session.Client, r.node.ID)
	if err != nil {
		return Undecided, err
	}
	why := state.Standing.Stranger
	for _, held := range state.Standing.Holds() {
		if held.Purpose != model.ForReboot {
			why = fmt.Sprintf("%s holds it", held.Holder)
		}
	}
	if state.Node == nil || state.Node.Eligible() || why == "" {
		return Rebooting, nil
	}
	r.session.Monitor.Warn(verdict.Because(verdict.CodeNotOurs, verdict.Subject{NodeID: r.node.ID},
		fmt.Sprintf("Node %q needs a reboot, but is out of service: %s", r.node.Name, why)))
	return LeftAlone, nil
}

// decideAgain repeats decideByHolder once the node has its turn, which can take hours.
func (r *rebooter) decideAgain(ctx context.Context) error {
	decision, err := r.decideByHolder(ctx)
	r.leftAlone = decision == LeftAlone
	if r.leftAlone {
		return errors.New("the node is somebody else's")
	}
	return err
}

// reboot drains the node and runs the command. Short of that, it leaves the node
// as it was. ctx ends with the window, and process with a signal or -timeout.
func (r *rebooter) reboot(ctx, process context.Context) verdict.Verdict {
	options := r.options.Drain
	accepted, err := disk.ResolveAccepted(ctx, r.session.Client, []*model.Node{r.node}, options.AcceptedDisks)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	options.AcceptedDisks = accepted
	options.OnTurn = r.decideAgain
	v, _ := drain.Run(ctx, r.session, r.node, options)
	if r.leftAlone {
		return verdict.Passed()
	}
	if v.Outcome() == verdict.Done && ctx.Err() != nil {
		v = wait.Failed(ctx, ctx.Err())
	}
	if v.Outcome() == verdict.Done {
		v = r.execute(process)
	}
	if v.Outcome() == verdict.Done {
		return v
	}
	r.session.Monitor.Fail(v)
	// The drain keeps its hold once it has ended, or if a signal cut it short.
	return v.Join(drain.RollBack(ctx, r.session, r.node, options))
}
