package hold

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// TurnRequest asks for one of Limit turns in a group.
type TurnRequest struct {
	Group  string
	Limit  int
	Holder model.Holder
}

// Turn is a node's turn, while this process works on the node.
type Turn struct {
	client   *cluster.Client
	group    string
	nodeID   string
	session  string
	renewals *heartbeat
	lose     context.CancelCauseFunc
}

// AwaitTurn waits in the queue until a node has a turn. The context that it gives
// ends if the turn is lost. The turn is nil unless the verdict is done.
func AwaitTurn(ctx context.Context, s wait.Session, node *model.Node, request TurnRequest) (context.Context, *Turn, verdict.Verdict) {
	t := &Turn{client: s.Client, group: request.Group, nodeID: node.ID, session: rand.Text()[:12]}
	if err := t.checkAccess(ctx); err != nil {
		return ctx, nil, wait.Failed(ctx, err)
	}
	// A node that has its turn from an earlier run does not queue again.
	found, err := t.attach(ctx, request.Holder, false)
	if err != nil {
		return ctx, nil, wait.Failed(ctx, err)
	}
	if !found {
		if v := t.queue(ctx, s, node, request); v.Outcome() != verdict.Done {
			return ctx, nil, v
		}
	}
	s.Monitor.Tell(monitor.TurnTaken(node))
	ctx, t.lose = context.WithCancelCause(ctx)
	t.renewals = startHeartbeat(ctx, turnRenewal, t.Renew, t.lose)
	return ctx, t, verdict.Passed()
}

// checkAccess refuses a cluster or a token that would fail half-way.
func (t *Turn) checkAccess(ctx context.Context) error {
	if err := checkTurns(ctx, t.client, "-max-concurrent"); err != nil {
		return err
	}
	if _, err := ReadClaim(ctx, t.client); err != nil {
		return err
	}
	_, err := t.client.Variable(ctx, queuesPath+t.group+"/"+t.session)
	return err
}

// attach makes this process the one at work on a turn that the node has already.
func (t *Turn) attach(ctx context.Context, holder model.Holder, returning bool) (found bool, err error) {
	if !returning {
		// One that is over, though still listed, must not be revived: a roll or another
		// node may have gone ahead.
		node, err := t.client.Node(ctx, t.nodeID)
		if err != nil {
			return false, err
		}
		list, err := readTurns(ctx, t.client, t.group)
		if err != nil || !list.keptBy(node) {
			return false, err
		}
	}
	return changeTurn(ctx, t.client, t.group, t.nodeID, func(turn *model.Turn) bool {
		turn.Holder = holder
		turn.Session = t.session
		turn.Returning = returning
		return true
	})
}

func (t *Turn) queue(ctx context.Context, s wait.Session, node *model.Node, request TurnRequest) verdict.Verdict {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	place, err := join(ctx, t.client, t.group, Waiter{NodeID: node.ID, NodeName: node.Name, Holder: request.Holder}, cancel)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	defer place.leave(ctx)
	if v := place.awaitFront(ctx, s); v.Outcome() != verdict.Done {
		return v
	}
	watcher := &turnWatcher{client: t.client}
	for {
		list, v := t.awaitRoom(ctx, s, watcher, request.Limit)
		if v.Outcome() != verdict.Done {
			return v
		}
		found, err := t.attach(ctx, request.Holder, false)
		if err != nil {
			return wait.Failed(ctx, err)
		}
		if found {
			return v
		}
		list.remove(node.ID)
		list.turns = append(list.turns, model.Turn{
			NodeID: node.ID, NodeName: node.Name, Since: t.client.Now().UTC().Truncate(time.Second), Holder: request.Holder, Session: t.session,
		})
		taken, err := t.take(ctx, list)
		if err != nil {
			return wait.Failed(ctx, err)
		}
		if taken {
			return v
		}
	}
}

// awaitRoom waits, at the front of the queue, until no roll runs and a turn is free.
func (t *Turn) awaitRoom(ctx context.Context, s wait.Session, watcher *turnWatcher, limit int) (list turnList, v verdict.Verdict) {
	v = s.Until(ctx, func(ctx context.Context, o *observe.Observer) (v verdict.Verdict, err error) {
		var lines []string
		list, lines, err = watcher.current(ctx, o, t.group)
		if err != nil {
			return v, err
		}
		served, err := watchServed(ctx, o, t.group, t.nodeID)
		if err != nil || served {
			return verdict.Passed(), err
		}
		roll, err := watchClaim(ctx, t.client, o)
		switch {
		case err != nil:
			return v, err
		case roll != nil:
			reason := roll.reason()
			reason.Message = fmt.Sprintf("Waiting for a turn: node-roll run %q is under way, from %s", roll.RunID, roll.Description)
			return verdict.Of(verdict.Waiting, reason), nil
		case len(list.turns) >= limit && list.find(t.nodeID) == nil:
			return waitingFor("Waiting for a turn", lines), nil
		}
		return verdict.Passed(), nil
	})
	return list, v
}

// take writes a list with our turn in it, and backs out if a roll has begun.
func (t *Turn) take(ctx context.Context, list turnList) (taken bool, err error) {
	err = list.write(ctx, t.client)
	if cluster.Is(err, cluster.Conflict) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	roll, err := ReadClaim(ctx, t.client)
	if err != nil || roll == nil {
		return err == nil, err
	}
	_, err = changeTurn(ctx, t.client, t.group, t.nodeID, func(*model.Turn) bool { return false })
	return false, err
}

// Renew proves that the node still has its turn.
func (t *Turn) Renew(ctx context.Context) error {
	found, err := changeTurn(ctx, t.client, t.group, t.nodeID, func(turn *model.Turn) bool {
		// A second process for the same node may have come and gone.
		turn.Session = cmp.Or(turn.Session, t.session)
		turn.Beat++
		return true
	})
	if err == nil && !found {
		return verdict.Because(verdict.CodeTurnLost, verdict.Subject{NodeID: t.nodeID}, "The node's turn was released by somebody else, so this run stops")
	}
	return err
}

// ResumeTurn takes up a node's turn for its return to service. From then on only
// Leave ends it. It gives nil if the node has none.
func ResumeTurn(ctx context.Context, client *cluster.Client, nodeID, group string, holder model.Holder) (*Turn, error) {
	t := &Turn{client: client, group: group, nodeID: nodeID, session: rand.Text()[:12], lose: func(error) {}}
	found, err := t.attach(ctx, holder, true)
	if err != nil || !found {
		return nil, err
	}
	t.renewals = startHeartbeat(ctx, turnRenewal, t.Renew, t.lose)
	return t, nil
}

// Leave ends this process's work on the node, and with free set the turn too.
func (t *Turn) Leave(ctx context.Context, free bool) error {
	t.renewals.stop()
	defer t.lose(nil)
	_, err := changeTurn(ctx, t.client, t.group, t.nodeID, func(turn *model.Turn) bool {
		if turn.Session != t.session && !turn.Returning {
			// Another process has the node in hand.
			return true
		}
		turn.Session = ""
		return !free
	})
	return err
}
