package hold

import (
	"context"
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// stopPath holds a request that a roll end. It names one process's session, so one
// that is left over stops no later run.
const stopPath = "nomad-ext/roll/stop"

// AwaitStop blocks until somebody asks this process to stop, and says who.
func (c *Claim) AwaitStop(ctx context.Context) (by string, err error) {
	view := c.client.NewView()
	for {
		request, err := view.WatchVariable(ctx, stopPath)
		if err != nil {
			return "", err
		}
		if request != nil && request.Items["session"] == c.session {
			return request.Items["by"], nil
		}
		if err := view.Wait(ctx, cluster.Interest{}); err != nil {
			return "", err
		}
	}
}

// ForgetStop removes any request to stop. With the claim in our hands, none can be
// meant for another process.
func (c *Claim) ForgetStop(ctx context.Context) error {
	return forgetStop(ctx, c.client, func(*cluster.Variable) bool { return true })
}

func forgetStop(ctx context.Context, client *cluster.Client, ours func(*cluster.Variable) bool) error {
	request, err := client.Variable(ctx, stopPath)
	if err != nil || request == nil || !ours(request) {
		return err
	}
	if err := client.Write().DeleteVariable(ctx, stopPath, request.ModifyIndex); !cluster.Is(err, cluster.Conflict) {
		return err
	}
	return nil
}

// StopRoll asks the process that has the claim for a run to end, and waits until it has.
func StopRoll(ctx context.Context, s wait.Session, runID string, by model.Holder) verdict.Verdict {
	claim, err := s.Client.Variable(ctx, claimPath)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	if claim == nil || claim.Items["run"] != runID {
		return verdict.Passed()
	}
	// The first release wrote no process ID.
	if claim.Items["pid"] == "" {
		return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeUnsupported, verdict.Subject{},
			fmt.Sprintf("Run %q is an older nomad-ext, which cannot be asked to stop; send SIGINT to %s", runID, claim.Items["holder"])))
	}
	session := claim.Items["session"]
	if err := requestStop(ctx, s.Client, session, by); err != nil {
		return wait.Failed(ctx, err)
	}
	v := awaitEnd(ctx, s, session)
	if v.Outcome() != verdict.Done && !v.Has(verdict.CodeRollDead) {
		return v
	}
	if err := forgetStop(ctx, s.Client, func(request *cluster.Variable) bool { return request.Items["session"] == session }); err != nil {
		return v.Abort(wait.Cause(ctx, err))
	}
	return v
}

func requestStop(ctx context.Context, client *cluster.Client, session string, by model.Holder) error {
	request := cluster.Variable{Path: stopPath, Items: map[string]string{"version": variableFormat, "session": session, "by": by.User + "@" + by.Host}}
	for {
		earlier, err := client.Variable(ctx, stopPath)
		if err != nil {
			return err
		}
		request.ModifyIndex = 0
		if earlier != nil {
			request.ModifyIndex = earlier.ModifyIndex
		}
		if _, err := client.Write().PutVariable(ctx, request); !cluster.Is(err, cluster.Conflict) {
			return err
		}
	}
}

// awaitEnd waits until a session no longer has the claim.
func awaitEnd(ctx context.Context, s wait.Session, session string) verdict.Verdict {
	quiet := silence{client: s.Client}
	return s.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		claim, err := o.View.WatchVariable(ctx, claimPath)
		if err != nil || claim == nil || claim.Items["session"] != session {
			return verdict.Passed(), err
		}
		claimant, err := claimantOf(s.Client, claim)
		if err != nil {
			return verdict.Verdict{}, err
		}
		if quiet.dead(claimant.holder, fmt.Sprint(claimant.index), claimLapse) {
			return verdict.Of(verdict.Failed, verdict.Because(verdict.CodeRollDead, verdict.Subject{},
				fmt.Sprintf("Run %q cannot finish its nodes, because %s is dead", claimant.RunID, claimant.Description),
				fmt.Sprintf("Repeat its command with -run-id=%[1]s, or undo it with -abort -run-id=%[1]s", claimant.RunID))), nil
		}
		return pending(verdict.Because(verdict.CodeRollHeld, verdict.Subject{},
			fmt.Sprintf("Run %q was asked to stop, and is finishing the nodes in hand", claimant.RunID))), nil
	})
}
