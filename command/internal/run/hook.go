package run

import (
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	// sshCutOff is ssh's exit code when its connection drops, or was never made.
	sshCutOff = 255
	// hookLines is how much of a failed hook's output is kept.
	hookLines = 10
)

// Hook is one run of the -exec command.
type Hook struct {
	Command string
	Env     []string
	// Restarts says that a restart is awaited, which may cut the hook off.
	Restarts bool
	// Note is stored with the fact that it runs.
	Note func(*model.Target)
}

// Exec runs the hook, having stored that it does. If the first phase ended too long ago by then,
// the target starts over instead.
func (t *Turn) Exec(ctx context.Context, hook Hook) verdict.Verdict {
	e := t.of.engine
	before := t.Target().Hook
	err := t.Note(ctx, func(target *model.Target) {
		hook.Note(target)
		target.Hook = model.HookRunning
		target.HookBy = new(e.holder())
	})
	if err != nil {
		t.hook = model.HookCutOff
		return wait.Failed(ctx, err)
	}
	if t.cleared.Lapsed() {
		t.Session.Monitor.Tell(monitor.ClearanceLapsed(t.of.capitalNamed(t.Before)))
		t.StartOver()
		return wait.FailedIf(ctx, t.Note(ctx, func(target *model.Target) {
			target.Hook = before
			target.HookBy = nil
		}))
	}

	mon := t.Session.Monitor
	running := verdict.Of(verdict.Waiting, verdict.Because(verdict.CodeNodePending, t.Subject(), "The -exec command is running"))
	mon.Show(running, running.Parts[0].Message)
	defer mon.Rest()
	ctx, cancel := e.outlastClaim(ctx)
	defer cancel()
	unseen := host.Tail{Limit: hookLines}
	code, err := host.RunCommand(ctx, hook.Command, hook.Env, func(line string) {
		mon.Log("exec", line)
		if e.options.Quiet {
			unseen.Add(line)
		}
	})
	t.Output = unseen.Lines

	t.hook = model.HookFailed
	switch {
	case err != nil:
		cause := wait.Cause(ctx, err)
		cause.Details = slices.Concat(cause.Details, t.Output)
		return running.Abort(cause)
	case code == 0:
		t.hook = model.HookDone
	case hook.Restarts && (code == sshCutOff || code < 0):
		t.hook = model.HookCutOff
	default:
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeHookFailed, t.Subject(),
			fmt.Sprintf("The -exec command exited with code %d for %s", code, t.of.named(t.Before)), t.Output...))
	}
	return verdict.Passed()
}

// outlastClaim gives a context that does not end merely because the claim is lost. A hook may
// be in the middle of an upgrade, and whoever took the run over leaves its target alone.
func (e *Engine) outlastClaim(ctx context.Context) (context.Context, context.CancelFunc) {
	lasting, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stopOwn := context.AfterFunc(ctx, crash.Guard(func() {
		if wait.Cause(ctx, nil).Code != verdict.CodeClaimLost {
			cancel(context.Cause(ctx))
		}
	}))
	stopProcess := context.AfterFunc(e.process, crash.Guard(func() { cancel(context.Cause(e.process)) }))
	return lasting, func() {
		stopOwn()
		stopProcess()
		cancel(nil)
	}
}

// Verify runs each -verify command until it passes. healthy must hold after each run.
func (t *Turn) Verify(
	ctx context.Context, commands, env []string, healthy func(context.Context) verdict.Verdict,
) verdict.Verdict {
	v := verdict.Passed()
	for i, command := range commands {
		gate := wait.Gate{
			Name: fmt.Sprintf("Verification %d", i+1), Command: command, Env: env, Code: verdict.CodeVerifyPending, Subject: t.Subject(),
		}
		v = gate.Pass(ctx, t.Session.Monitor, v, healthy)
		if v.Outcome() != verdict.Done {
			break
		}
	}
	return v
}
