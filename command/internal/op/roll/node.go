package roll

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/op/restore"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// sshCutOff is ssh's exit code when its connection drops.
const sshCutOff = 255

// turn is one node's passage through the phases.
type turn struct {
	session wait.Session
	roll    *Roll
	id      string
	// hookRan is set if the present phase got as far as running the hook.
	hookRan bool
}

// node takes a node from its recorded phase to the end. Each phase is recorded
// before it begins, and all but the hook can be repeated. Its only error is a panic.
func (r *Roll) node(run context.Context, id string) (crashed error) {
	defer crash.Into(&crashed)
	record := r.progress.record(id)
	ctx := run
	t := &turn{session: r.session, roll: r, id: id}
	t.session.Monitor = r.session.Monitor.Within(record.Name + ": ")
	if r.options.NodeTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(run, r.options.NodeTimeout, verdict.Because(verdict.CodeTimeout, verdict.Subject{NodeID: id},
			fmt.Sprintf("Node %q was not done within %s (-node-timeout)", record.Name, r.options.NodeTimeout)))
		defer cancel()
	}
	again := record.Phase != Pending
	for !record.over() {
		start := time.Now()
		t.hookRan = false
		v, next := t.phase(ctx, record, again)
		ok := v.Outcome() == verdict.Done
		// A phase that the run's end cut short has not failed, and is left open.
		if !ok && run.Err() != nil {
			return nil
		}
		// The end of a hook is recorded even if a signal comes just then.
		saving, cancel := wait.Tidy(run, tidyLimit)
		err := r.progress.update(saving, func(record *Record) {
			if record.Seconds == nil {
				record.Seconds = map[Phase]float64{}
			}
			if record.Phase != Pending {
				record.Seconds[record.Phase] = math.Round((record.Seconds[record.Phase]+time.Since(start).Seconds())*10) / 10
			}
			record.HookFailed = record.HookFailed || (!ok && t.hookRan)
			if ok {
				record.HookFailed = false
				record.Phase = next
				record.Cordoned = record.Cordoned && next != Finished
			}
		}, id)
		if err != nil {
			v = v.Abort(wait.Cause(saving, err))
		}
		cancel()
		if v.Outcome() != verdict.Done {
			t.session.Monitor.Fail(v)
			r.fail(id, v)
			return nil
		}
		record = r.progress.record(id)
		again = false
	}
	t.session.Monitor.Heading("Done")
	return nil
}

// phase does one phase, and names the next. again is set if an earlier process
// began it.
func (t *turn) phase(ctx context.Context, record Record, again bool) (verdict.Verdict, Phase) {
	afterHook := Restarting
	if t.roll.options.Retire {
		afterHook = Purging
	}
	switch record.Phase {
	case Pending:
		return verdict.Passed(), Draining
	case Draining:
		if t.roll.options.Exec == "" && t.roll.options.Restart == judge.RestartNone {
			return t.drain(ctx, t.roll.options.Drain), afterHook
		}
		return t.drain(ctx, t.roll.options.Drain), Executing
	case Executing:
		if record.HookFailed {
			return t.mended(ctx, record), Finished
		}
		return t.execute(ctx, again), afterHook
	case Restarting:
		return t.awaitReturn(ctx, record.Baseline), Restoring
	case Restoring:
		return t.restore(ctx, record), Finished
	default:
		return t.purge(ctx), Finished
	}
}

func (t *turn) read(ctx context.Context) (*model.Node, error) {
	node, err := t.session.Client.Node(ctx, t.id)
	if err == nil && node == nil {
		err = verdict.Because(verdict.CodeNodeGone, verdict.Subject{NodeID: t.id}, fmt.Sprintf("Node %q was removed from the cluster", model.Short(t.id)))
	}
	return node, err
}

func (t *turn) drain(ctx context.Context, options drain.Options) verdict.Verdict {
	// On a resume, somebody may have returned the node to service.
	if err := t.roll.cordon(ctx, []Record{t.roll.progress.record(t.id)}); err != nil {
		return wait.Failed(ctx, err)
	}
	node, err := t.read(ctx)
	if err == nil {
		err = t.takeOver(ctx)
	}
	if err != nil {
		return wait.Failed(ctx, err)
	}
	options.Holder = t.roll.holder()
	options.Preflight = judge.PreflightOff
	options.Cordoned = t.roll.progress.record(t.id).Cordoned
	options.OnBlocked = t.roll.giveUpSteering
	v, _ := drain.Run(ctx, t.session, node, options)
	return v
}

// takeOver makes the hold of a node that was out of service already this run's,
// so that its boot unit leaves it alone.
func (t *turn) takeOver(ctx context.Context) error {
	state, err := hold.Read(ctx, t.session.Client, t.id)
	held := state.Standing.Hold
	if err != nil || held == nil || (held.Holder.IsRoll() && held.Holder.RunID == t.roll.progress.id) {
		return err
	}
	return t.roll.take(ctx, t.roll.progress.record(t.id))
}

// execute runs the hook, having recorded what a restart will be told by.
func (t *turn) execute(ctx context.Context, again bool) verdict.Verdict {
	if again {
		// Time has passed, so the node must be seen to be safe once more. Its
		// gates have passed, and might not on a host that is rebooting.
		options := t.roll.options.Drain
		options.Gates = nil
		if v := t.drain(ctx, options); v.Outcome() != verdict.Done {
			return v
		}
	}
	node, err := t.read(ctx)
	if err == nil {
		err = t.takeBaseline(ctx, node)
	}
	if err != nil {
		return wait.Failed(ctx, err)
	}
	if t.roll.options.Exec == "" {
		return verdict.Passed()
	}
	subject := verdict.Subject{NodeID: t.id}
	running := verdict.Of(verdict.Waiting, verdict.Because(verdict.CodeNodePending, subject, "The -exec command is running"))
	t.session.Monitor.Show(running, running.Parts[0].Message)
	defer t.session.Monitor.Rest()
	t.hookRan = true
	code, err := host.RunHook(ctx, t.roll.options.Exec, node, func(line string) { t.session.Monitor.Log("exec", line) })
	cutOff := code == sshCutOff || code < 0
	switch {
	case err != nil:
		return running.Abort(wait.Cause(ctx, err))
	case cutOff && t.roll.options.Restart != judge.RestartNone:
		t.session.Monitor.Detail("The -exec command was cut off, as by the restart itself")
	case code != 0:
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeHookFailed, subject,
			fmt.Sprintf("The -exec command exited with code %d for node %q, which stays out of service", code, node.Name)))
	}
	return verdict.Passed()
}

func (t *turn) takeBaseline(ctx context.Context, node *model.Node) error {
	if t.roll.options.Restart == judge.RestartNone {
		return nil
	}
	stats, err := t.session.Client.HostStats(ctx, t.id)
	if err != nil {
		return err
	}
	baseline := t.roll.progress.record(t.id).Baseline.Update(node, stats)
	if t.roll.options.Restart == judge.RestartHost && baseline.Sampled == 0 {
		return verdict.Because(verdict.CodeNodeNotReady, verdict.Subject{NodeID: t.id},
			fmt.Sprintf("Node %q does not report its uptime, so a reboot could not be seen", node.Name))
	}
	return t.roll.progress.update(ctx, func(record *Record) { record.Baseline = baseline }, t.id)
}

// mended judges a node whose hook failed in an earlier process. A hook that has
// ended is never run again, so it is up to an operator.
func (t *turn) mended(ctx context.Context, record Record) verdict.Verdict {
	node, err := t.session.Client.Node(ctx, t.id)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	if node == nil || (node.Eligible() && !t.roll.options.Retire) {
		return verdict.Passed()
	}
	return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeHookFailed, verdict.Subject{NodeID: t.id},
		fmt.Sprintf("The -exec command failed for node %q earlier, and is not run again", record.Name),
		`Finish the node by hand and run "nomad-ext node-restore" on it (or purge it), or raise -max-failures to go on without it`))
}

func (t *turn) awaitReturn(ctx context.Context, before judge.Baseline) verdict.Verdict {
	return t.session.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		node, stats, err := o.Machine(ctx, t.id)
		return judge.Returned(t.id, node, stats, before, t.roll.options.Restart, t.roll.options.Drain.Goal), err
	})
}

func (t *turn) restore(ctx context.Context, record Record) verdict.Verdict {
	if !record.Cordoned {
		t.session.Monitor.Detail("It was ineligible before the roll, and stays so")
		if _, err := hold.Release(ctx, t.session, t.id, t.roll.terms(record)); err != nil {
			return wait.Failed(ctx, err)
		}
		return verdict.Passed()
	}
	v, _ := restore.Run(ctx, t.session, t.id, restore.Options{
		Goal: t.roll.options.Drain.Goal, Holder: t.roll.holder(), Cordoned: true, AllowPartialView: t.roll.options.Drain.AllowPartialView,
	})
	return v
}

func (t *turn) purge(ctx context.Context) verdict.Verdict {
	for {
		var node *model.Node
		v := t.session.Until(ctx, func(ctx context.Context, o *observe.Observer) (v verdict.Verdict, err error) {
			node, err = o.View.WatchNode(ctx, t.id)
			return judge.Retired(t.id, node, t.roll.options.Drain.Goal), err
		})
		if v.Outcome() != verdict.Done || node == nil {
			return v
		}
		// The next round sees it gone, or waits for it to go down again.
		if err := t.session.Client.Write().PurgeNode(ctx, node); err != nil && !cluster.Is(err, cluster.Conflict) {
			return wait.Failed(ctx, err)
		}
	}
}
