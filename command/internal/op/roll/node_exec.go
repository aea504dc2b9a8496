package roll

import (
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	// sshCutOff is ssh's exit code when its connection drops, or was never made.
	sshCutOff = 255
	// hookLines is how much of a failed hook's output is kept.
	hookLines = 10
)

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
	v := t.runHook(ctx, node)
	t.hookFailed = v.Outcome() != verdict.Done
	return v
}

func (t *turn) runHook(ctx context.Context, node *model.Node) verdict.Verdict {
	running := verdict.Of(verdict.Waiting, verdict.Because(verdict.CodeNodePending, t.subject(), "The -exec command is running"))
	t.session.Monitor.Show(running, running.Parts[0].Message)
	defer t.session.Monitor.Rest()
	unseen := host.Tail{Limit: hookLines}
	code, err := host.RunHook(ctx, t.roll.options.Exec, node, func(line string) {
		t.session.Monitor.Log("exec", line)
		if t.roll.options.Quiet {
			unseen.Add(line)
		}
	})
	t.unseen = unseen.Lines
	t.cutOff = (code == sshCutOff || code < 0) && t.roll.options.Restart != fleet.RestartNone
	switch {
	case err != nil:
		cause := wait.Cause(ctx, err)
		cause.Details = slices.Concat(cause.Details, t.unseen)
		return running.Abort(cause)
	case code != 0 && !t.cutOff:
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeHookFailed, t.subject(),
			fmt.Sprintf("The -exec command exited with code %d for node %q, which stays out of service", code, t.name), t.unseen...))
	default:
		return verdict.Passed()
	}
}

func (t *turn) takeBaseline(ctx context.Context, node *model.Node) error {
	if t.roll.options.Restart == fleet.RestartNone {
		return nil
	}
	stats, err := t.session.Client.HostStats(ctx, t.id)
	if err != nil {
		return err
	}
	baseline := t.record().Baseline.Update(node, stats)
	if t.roll.options.Restart == fleet.RestartHost && baseline.Sampled == 0 {
		return verdict.Because(verdict.CodeNodeNotReady, t.subject(), fmt.Sprintf("Node %q does not report its uptime, so a reboot could not be seen", t.name))
	}
	return t.roll.progress.update(ctx, func(record *Record) { record.Baseline = baseline }, t.id)
}

// mended judges a node whose hook failed in an earlier process. A hook that has ended
// is not run again unasked, so it is up to an operator. What they have returned to
// service must still prove that it works.
func (t *turn) mended(ctx context.Context) (verdict.Verdict, Phase) {
	node, err := t.session.Client.Node(ctx, t.id)
	switch {
	case err != nil:
		return wait.Failed(ctx, err), Executing
	case node == nil:
		return verdict.Passed(), Finished
	case t.roll.isMended(node):
		return verdict.Passed(), Restoring
	default:
		t.roll.advised.Store(true)
		return verdict.Of(verdict.Failed, unmended(t.record())), Executing
	}
}

func (r *Roll) isMended(node *model.Node) bool { return node.Eligible() && !r.options.Retire }

func unmended(record Record) verdict.Reason {
	return verdict.Because(verdict.CodeHookFailed, verdict.Subject{NodeID: record.ID},
		fmt.Sprintf("The -exec command failed for node %q earlier", record.Name),
		fmt.Sprintf("-retry-failed runs it again, and -skip=%s passes it over", record.Name),
		`Or finish it by hand, and run "nomad-ext node-restore" on it (or purge it)`)
}

// awaitReturn waits for the restart. A hook that was cut off has failed if the node
// stays up without one.
func (t *turn) awaitReturn(ctx context.Context) verdict.Verdict {
	options := t.roll.options
	record := t.record()
	v := t.session.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		node, stats, err := o.Machine(ctx, t.id)
		v := fleet.Returned(t.id, node, stats, record.Baseline, options.Restart, options.Drain.Goal)
		if record.CutOff {
			v = fleet.CutOff(v, node, options.RestartGrace, t.unseen)
		}
		return v, err
	})
	t.hookFailed = v.Has(verdict.CodeHookFailed) || (v.Has(verdict.CodeHookCutOff) && v.Has(verdict.CodeTimeout))
	return v
}
