package roll

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/drain"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// sshCutOff is ssh's exit code when its connection drops.
const sshCutOff = 255

// turn is one node's passage through the phases.
type turn struct {
	wait.Session
	roll *Roll
	id   string
	// hookRan is set if the present phase got as far as running the hook.
	hookRan bool
}

// node takes a node from its recorded phase to the end. Each phase is recorded
// before it begins, and all but the hook can be repeated. Its only error is a panic.
func (r *Roll) node(run context.Context, id string) (crashed error) {
	defer crash.Into(&crashed)
	record, ctx := r.progress.record(id), run
	t := &turn{Session: r.Session, roll: r, id: id}
	t.Monitor = r.Monitor.Within(record.Name + ": ")
	if r.NodeTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(run, r.NodeTimeout, verdict.Because(verdict.CodeTimeout, verdict.Subject{NodeID: id},
			fmt.Sprintf("Node %q was not done within %s (-node-timeout)", record.Name, r.NodeTimeout)))
		defer cancel()
	}
	for again := record.Phase != Pending; !record.over(); record, again = r.progress.record(id), false {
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
			if record.HookFailed = record.HookFailed || (!ok && t.hookRan); ok {
				record.HookFailed = false
				record.Phase, record.Held = next, record.Held && next != Finished
			}
		}, id)
		if err != nil {
			v = v.Abort(wait.Cause(saving, err))
		}
		if cancel(); v.Outcome() != verdict.Done {
			t.Monitor.Fail(v)
			r.fail(id, v)
			return nil
		}
	}
	t.Monitor.Heading("Done")
	return nil
}

// phase does one phase, and names the next. again is set if an earlier process
// began it.
func (t *turn) phase(ctx context.Context, record Record, again bool) (verdict.Verdict, Phase) {
	afterHook := Restarting
	if t.roll.Retire {
		afterHook = Purging
	}
	switch record.Phase {
	case Pending:
		return verdict.Passed(), Draining
	case Draining:
		if t.roll.Exec == "" && t.roll.Restart == verdict.RestartNone {
			return t.drain(ctx, t.roll.Drain), afterHook
		}
		return t.drain(ctx, t.roll.Drain), Executing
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
	node, err := t.Client.Node(ctx, t.id)
	if err == nil && node == nil {
		err = verdict.Because(verdict.CodeNodeGone, verdict.Subject{NodeID: t.id}, fmt.Sprintf("Node %q was removed from the cluster", model.Short(t.id)))
	}
	return node, err
}

func (t *turn) drain(ctx context.Context, options drain.Options) verdict.Verdict {
	// On a resume, somebody may have returned the node to service.
	if err := t.roll.hold(ctx, []Record{t.roll.progress.record(t.id)}); err != nil {
		return wait.Failed(ctx, err)
	}
	node, err := t.read(ctx)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	options.Preflight, options.Cordoned, options.OnBlocked = drain.PreflightOff, t.roll.progress.record(t.id).Held, t.roll.giveUpSteering
	v, _ := drain.Run(ctx, t.Session, node, options)
	return v
}

// execute runs the hook, having recorded what a restart will be told by.
func (t *turn) execute(ctx context.Context, again bool) verdict.Verdict {
	if again {
		// Time has passed, so the node must be seen to be safe once more. Its
		// gates have passed, and might not on a host that is rebooting.
		options := t.roll.Drain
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
	if t.roll.Exec == "" {
		return verdict.Passed()
	}
	subject := verdict.Subject{NodeID: t.id}
	running := verdict.Of(verdict.Waiting, verdict.Because(verdict.CodeNodePending, subject, "The -exec command is running"))
	t.Monitor.Show(running, running.Parts[0].Message)
	defer t.Monitor.Rest()
	t.hookRan = true
	code, err := host.RunHook(ctx, t.roll.Exec, node, func(line string) { t.Monitor.Log("exec", line) })
	switch cutOff := code == sshCutOff || code < 0; {
	case err != nil:
		return running.Abort(wait.Cause(ctx, err))
	case cutOff && t.roll.Restart != verdict.RestartNone:
		t.Monitor.Detail("The -exec command was cut off, as by the restart itself")
	case code != 0:
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeHookFailed, subject,
			fmt.Sprintf("The -exec command exited with code %d for node %q, which stays out of service", code, node.Name)))
	}
	return verdict.Passed()
}

func (t *turn) takeBaseline(ctx context.Context, node *model.Node) error {
	if t.roll.Restart == verdict.RestartNone {
		return nil
	}
	stats, err := t.Client.HostStats(ctx, t.id)
	if err != nil {
		return err
	}
	baseline := t.roll.progress.record(t.id).Baseline.Update(node, stats)
	if t.roll.Restart == verdict.RestartHost && baseline.Sampled == 0 {
		return verdict.Because(verdict.CodeNodeNotReady, verdict.Subject{NodeID: t.id},
			fmt.Sprintf("Node %q does not report its uptime, so a reboot could not be seen", node.Name))
	}
	return t.roll.progress.update(ctx, func(record *Record) { record.Baseline = baseline }, t.id)
}

// mended judges a node whose hook failed in an earlier process. A hook that has
// ended is never run again, so it is up to an operator.
func (t *turn) mended(ctx context.Context, record Record) verdict.Verdict {
	node, err := t.Client.Node(ctx, t.id)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	if node == nil || (node.Eligible() && !t.roll.Retire) {
		return verdict.Passed()
	}
	return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeHookFailed, verdict.Subject{NodeID: t.id},
		fmt.Sprintf("The -exec command failed for node %q earlier, and is not run again", record.Name),
		`Finish the node by hand and run "nomad-ext node-restore" on it (or purge it), or raise -max-failures to go on without it`))
}

func (t *turn) awaitReturn(ctx context.Context, before verdict.Baseline) verdict.Verdict {
	return t.Until(ctx, func(ctx context.Context, view *cluster.View) (verdict.Verdict, error) {
		node, stats, err := view.WatchedMachine(ctx, t.id)
		return verdict.Returned(t.id, node, stats, before, t.roll.Restart, t.roll.Drain.Goal), err
	})
}

func (t *turn) restore(ctx context.Context, record Record) verdict.Verdict {
	if !record.Held {
		t.Monitor.Detail("It was ineligible before the roll, and stays so")
		return verdict.Passed()
	}
	v, _ := drain.Restore(ctx, t.Session, t.id, drain.RestoreOptions{Goal: t.roll.Drain.Goal, AllowPartialView: t.roll.Drain.AllowPartialView})
	return v
}

func (t *turn) purge(ctx context.Context) verdict.Verdict {
	for {
		var node *model.Node
		v := t.Until(ctx, func(ctx context.Context, view *cluster.View) (v verdict.Verdict, err error) {
			node, err = view.WatchedNode(ctx, t.id)
			return verdict.Retired(t.id, node, t.roll.Drain.Goal), err
		})
		if v.Outcome() != verdict.Done || node == nil {
			return v
		}
		// The next round sees it gone, or waits for it to go down again.
		if err := t.Client.PurgeNode(ctx, node); err != nil && !cluster.Is(err, cluster.Conflict) {
			return wait.Failed(ctx, err)
		}
	}
}
