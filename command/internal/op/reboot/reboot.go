// Package reboot lets a host drain and reboot itself when it needs to.
package reboot

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/due"
	"github.com/nomad-ext/nomad-ext/command/internal/freeze"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/notify"
	"github.com/nomad-ext/nomad-ext/command/internal/op/disk"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/op/voter"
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
	Frozen          Decision = "frozen"
	Locked          Decision = "locked"
	// NotRebooted is the result of a reboot that was due, and was given up.
	NotRebooted Decision = "not-rebooted"
	Rebooting   Decision = "rebooting"
	// Aborted and NothingToAbort are the results of Abort.
	Aborted        Decision = "aborted"
	NothingToAbort Decision = "nothing-to-abort"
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
	v := wait.FailedIf(ctx, err)
	if decision == Rebooting {
		decision, v = r.attempt(ctx, process)
	}
	return v, Result{Decision: decision, Node: r.node, Period: r.period}
}

type rebooter struct {
	session wait.Session
	options Options
	period  host.Period
	node    *model.Node
	due     due.Host
	// moves are those of the drain, if it began.
	moves []drained.Move
	// raised lists the jobs that it gave extra instances.
	raised []model.JobKey
}

func (r *rebooter) subject() verdict.Subject { return verdict.Subject{NodeID: r.node.ID} }

// decide says whether a reboot is due, and notes that in the ledger.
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
	r.session.Notifier.About(&notify.Target{ID: r.node.ID, Name: r.node.Name}, "")
	if !r.node.Eligible() {
		// A rebalance that was killed may have left it closed.
		if err := hold.Lapse(ctx, r.session, r.options.Drain.Hold.Holder.Command); err != nil {
			return Undecided, err
		}
	}
	need, err := needed(ctx, r.node, r.options.If)
	if err != nil {
		r.noteUnknown(ctx, err)
		return Undecided, err
	}
	if !need {
		// A timed freeze is counted down only by those who look. Left alone, one that has run
		// out would come back with the next election.
		_, _ = freeze.Check(ctx, r.session.Client)
		due.Clear(ctx, r.session.Client, id)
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
	r.due, err = due.Read(ctx, r.session.Client, r.node)
	if err == nil {
		err = due.Store(ctx, r.session.Client, r.due)
	}
	switch {
	case cluster.Is(err, cluster.Denied):
		return Undecided, hold.Denial()
	case err != nil:
		return Undecided, err
	default:
		return Rebooting, nil
	}
}

// attempt reboots a host that is due, or records why not.
func (r *rebooter) attempt(ctx, process context.Context) (Decision, verdict.Verdict) {
	v, err := r.reboot(ctx, process)
	if wish, isWish := errors.AsType[heldBack](err); isWish {
		r.session.Monitor.Warn(wish.reason)
		r.remember(ctx, wish.reason, verdict.Passed())
		if r.session.Notifier.Overdue(time.Since(r.due.Since)) {
			r.session.Notifier.Tell(notify.Stuck, nil, wish.reason)
		}
		return wish.decision, verdict.Passed()
	}
	if err != nil {
		v = wait.Failed(ctx, err)
	}
	if v.Outcome() == verdict.Done {
		return Rebooting, v
	}
	if !v.Has(verdict.CodeInterrupted) {
		r.remember(ctx, wait.Cause(context.WithoutCancel(ctx), v.Err()), v)
	}
	return NotRebooted, v
}

// reboot drains the node and runs the command. Short of that, it leaves the node as it
// was. An error says why it did not start. ctx ends with the window, and process with a
// signal or -timeout.
func (r *rebooter) reboot(ctx, process context.Context) (v verdict.Verdict, err error) {
	if err := r.mayStart(ctx); err != nil {
		return v, err
	}
	options := r.options.Drain
	options.AcceptedDisks, err = disk.ResolveAccepted(ctx, r.session.Client, []*model.Node{r.node}, options.AcceptedDisks)
	if err != nil {
		return v, err
	}
	// The wait for a turn, or for another server's host, can take hours.
	options.MayStart = func(ctx context.Context) error {
		err = r.mayStart(ctx)
		return err
	}
	options.OnHeld = func() { r.session.Notifier.Tell(notify.Started, nil) }
	options.OnRaised = func(job model.JobKey) { r.raised = append(r.raised, job) }
	v, r.moves = drain.Run(ctx, r.session, r.node, options)
	if err != nil {
		return v, err
	}
	if v.Outcome() == verdict.Done {
		v = r.lastLook(ctx)
	}
	if v.Outcome() == verdict.Done {
		v = r.execute(process)
	}
	if v.Outcome() == verdict.Done {
		return v, nil
	}
	r.session.Monitor.Fail(v)
	// The drain keeps its hold once it has ended, or if a signal cut it short.
	return v.Join(drain.RollBack(ctx, r.session, r.node, options)), nil
}

// lastLook passes if a drained host may go now. A slow -notify command must not cost it
// the window, nor leave time for a lock to be taken unseen.
func (r *rebooter) lastLook(ctx context.Context) verdict.Verdict {
	if ctx.Err() != nil {
		return wait.Failed(ctx, ctx.Err())
	}
	due.Clear(ctx, r.session.Client, r.node.ID)
	r.session.Notifier.Flush()
	v := r.safeAndUnlocked(ctx)
	if v.Outcome() == verdict.Done && ctx.Err() != nil && wait.Cause(ctx, nil).Code == verdict.CodeInterrupted {
		return wait.Failed(ctx, ctx.Err())
	}
	return v
}

// safeAndUnlocked ends with a look at the locks, since one can be taken during the servers' proof.
func (r *rebooter) safeAndUnlocked(ctx context.Context) verdict.Verdict {
	until := time.Now().Add(lockPatience)
	for {
		v := r.stillSafe(ctx)
		if v.Outcome() != verdict.Done {
			return v
		}
		lock, err := r.lock(context.WithoutCancel(ctx))
		if err != nil {
			return wait.Failed(ctx, err)
		}
		if lock == nil {
			return v
		}
		if v := r.awaitUnlocked(ctx, until); v.Outcome() != verdict.Done {
			return v
		}
	}
}

// stillSafe looks again at what the drain proved, since a lock or -notify may have taken
// long: that the node is held, and that the servers can do without its host.
func (r *rebooter) stillSafe(ctx context.Context) verdict.Verdict {
	ctx, cancel := wait.Tidy(ctx, wait.TidyLimit)
	defer cancel()
	servers, err := voter.Look(ctx, r.session.Client, []*model.Node{r.node})
	if err != nil {
		return wait.Failed(ctx, err)
	}
	v := servers.StillSpared(ctx, r.session, r.node)
	if v.Outcome() != verdict.Done {
		return v
	}
	// That proof takes seconds, so the node is read last.
	state, err := hold.Read(ctx, r.session.Client, r.node.ID)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	if state.Standing.Find(model.ForReboot) == nil {
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeDrainCanceled, r.subject(),
			fmt.Sprintf("Node %q was returned to service by somebody else, so this host does not reboot", r.node.Name)))
	}
	return v
}
