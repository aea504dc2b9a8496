package reboot

import (
	"context"
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/freeze"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// lockPatience is how long a drained host waits for a lock that came during its drain.
const lockPatience = 5 * time.Minute

// heldBack is somebody's wish that a host which is due should not reboot. Obeying it is no failure.
type heldBack struct {
	decision Decision
	reason   verdict.Reason
}

func (h heldBack) Error() string { return h.reason.Message }

// mayStart fails if a reboot must not start now.
func (r *rebooter) mayStart(ctx context.Context) error {
	for _, check := range []func(context.Context) error{r.checkFreeze, r.checkHolders, r.checkLocks, r.checkFailedMoves} {
		if err := check(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r *rebooter) checkFreeze(ctx context.Context) error {
	standing, err := freeze.Check(ctx, r.session.Client)
	if err != nil || standing == nil {
		return err
	}
	return heldBack{Frozen, standing.Reason()}
}

// checkHolders leaves alone a node that somebody else has taken out of service. They
// may be at work on it, and the boot would undo their drain.
func (r *rebooter) checkHolders(ctx context.Context) error {
	state, err := hold.Read(ctx, r.session.Client, r.node.ID)
	if err != nil {
		return err
	}
	why := state.Standing.Stranger
	for _, held := range state.Standing.Holds() {
		if held.Purpose != model.ForReboot {
			why = fmt.Sprintf("%s holds it", held.Holder)
		}
	}
	if state.Node == nil || state.Node.Eligible() || why == "" {
		return nil
	}
	return heldBack{LeftAlone, verdict.Because(verdict.CodeNotOurs, r.subject(),
		fmt.Sprintf("Node %q needs a reboot, but is out of service: %s", r.node.Name, why))}
}

func (r *rebooter) checkLocks(ctx context.Context) error {
	reason, err := r.lock(ctx)
	if err != nil || reason == nil {
		return err
	}
	return heldBack{Locked, *reason}
}

// lock names the programs that block a shutdown, or is nil.
func (r *rebooter) lock(ctx context.Context) (*verdict.Reason, error) {
	locks, err := host.Of(ctx).ShutdownLocks(ctx)
	if err != nil {
		return nil, verdict.Because(verdict.CodeRebootUnknown, r.subject(), "Cannot ask logind for shutdown locks: "+err.Error())
	}
	if len(locks) == 0 {
		return nil, nil
	}
	reason := verdict.Because(verdict.CodeShutdownLock, r.subject(), "A shutdown is blocked by "+locks[0].String())
	for _, other := range locks[1:] {
		reason.Details = append(reason.Details, "and by "+other.String())
	}
	return &reason, nil
}

// awaitUnlocked waits, up to a time, for the locks on a drained host to go. A drain is worth a short wait.
func (r *rebooter) awaitUnlocked(ctx context.Context, until time.Time) verdict.Verdict {
	left := max(time.Until(until), time.Second)
	return r.session.Until(ctx, func(ctx context.Context, _ *observe.Observer) (verdict.Verdict, error) {
		reason, err := r.lock(ctx)
		if err != nil || reason == nil {
			return verdict.Passed(), err
		}
		part := verdict.Part{Reason: *reason, Notable: true, Poll: true}
		lasted := fmt.Sprintf("%s, and has been for %s", reason.Message, lockPatience)
		return verdict.Verdict{Parts: []verdict.Part{part.Lapses(left, verdict.Failed, reason.Code, lasted)}}, nil
	})
}
