package hold

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	// Turns lie under the roll's path so that every roll's token can read them.
	turnsPath  = "nomad-ext/roll/turns/"
	queuesPath = "nomad-ext/roll/queues/"
	// DefaultTurnGroup is the group of a drain that names none.
	DefaultTurnGroup = "default"
	// A process renews its turn, or its place in the queue, this often. One that is
	// silent for turnLapse is dead.
	turnRenewal = 10 * time.Second
	turnLapse   = 25 * time.Second
)

// turnList is the turns of one group: one variable, written by check-and-set.
type turnList struct {
	group string
	turns []model.Turn
	index uint64
}

func turnListOf(group string, variable *cluster.Variable) (turnList, error) {
	list := turnList{group: group}
	if variable == nil {
		return list, nil
	}
	if err := checkFormat(variable); err != nil {
		return list, err
	}
	if json.Unmarshal([]byte(variable.Items["turns"]), &list.turns) != nil {
		return list, unreadable(variable, "it is damaged")
	}
	list.index = variable.ModifyIndex
	return list, nil
}

func readTurns(ctx context.Context, client *cluster.Client, group string) (turnList, error) {
	variable, err := client.Variable(ctx, turnsPath+group)
	if err != nil {
		return turnList{}, err
	}
	return turnListOf(group, variable)
}

// find gives a node's turn, or nil.
func (l *turnList) find(nodeID string) *model.Turn {
	if i := slices.IndexFunc(l.turns, func(t model.Turn) bool { return t.NodeID == nodeID }); i >= 0 {
		return &l.turns[i]
	}
	return nil
}

// keptBy reports whether a node has a turn that lasts with no process at work on it.
func (l *turnList) keptBy(node *model.Node) bool {
	if node == nil {
		return false
	}
	turn := l.find(node.ID)
	return turn != nil && !owner.TurnIsOver(*turn, node, false)
}

// watchServed reports whether another process has got a waiter's node its turn. Those
// ahead then wait for that node, so the waiter must not wait for them.
func watchServed(ctx context.Context, o *observe.Observer, group, nodeID string) (bool, error) {
	node, err := o.View.WatchNode(ctx, nodeID)
	if err != nil || node == nil || node.Eligible() {
		return false, err
	}
	variable, err := o.View.WatchVariable(ctx, turnsPath+group)
	if err != nil {
		return false, err
	}
	list, err := turnListOf(group, variable)
	return list.keptBy(node), err
}

func (l *turnList) remove(nodeID string) {
	l.turns = slices.DeleteFunc(l.turns, func(t model.Turn) bool { return t.NodeID == nodeID })
}

// write stores the list if nobody else has changed it since it was read.
func (l *turnList) write(ctx context.Context, client *cluster.Client) error {
	path := turnsPath + l.group
	if len(l.turns) == 0 {
		return client.Write().DeleteVariable(ctx, path, l.index)
	}
	text, err := json.Marshal(l.turns)
	if err != nil {
		return err
	}
	_, err = client.Write().PutVariable(ctx, cluster.Variable{Path: path, ModifyIndex: l.index, Items: map[string]string{"version": variableFormat, "turns": string(text)}})
	return err
}

// changeTurn applies a change to a node's turn if it has one, again after each
// conflict. The change reports whether the turn goes on.
func changeTurn(ctx context.Context, client *cluster.Client, group, nodeID string, change func(*model.Turn) (keep bool)) (found bool, err error) {
	for {
		list, err := readTurns(ctx, client, group)
		turn := list.find(nodeID)
		if err != nil || turn == nil {
			return found, err
		}
		found = true
		if !change(turn) {
			list.remove(nodeID)
		}
		if err := list.write(ctx, client); !cluster.Is(err, cluster.Conflict) {
			return true, err
		}
	}
}

// TurnGroups lists the groups in which some node has a turn.
func TurnGroups(ctx context.Context, client *cluster.Client) ([]string, error) {
	variables, err := client.Variables(ctx, turnsPath)
	groups := make([]string, len(variables))
	for i, variable := range variables {
		groups[i] = strings.TrimPrefix(variable.Path, turnsPath)
	}
	return groups, err
}

// TurnOf gives the group whose turn a node's return ends, or is empty. That is the one
// in its last hold, or else one that it kept when it came back unhealthy.
func TurnOf(ctx context.Context, client *cluster.Client, state State) (string, error) {
	if last := state.Standing.Last; last != nil && last.Turn != "" {
		return last.Turn, nil
	}
	if state.Node == nil {
		return "", nil
	}
	group, err := returningTurn(ctx, client, state.Node.ID)
	if _, unreadable := errors.AsType[verdict.Reason](err); unreadable || cluster.Is(err, cluster.Denied) {
		// A restore that has nothing to do with turns must not depend on them.
		return "", ctx.Err()
	}
	return group, err
}

func returningTurn(ctx context.Context, client *cluster.Client, nodeID string) (string, error) {
	supported, err := client.HasVariables(ctx)
	if err != nil || !supported {
		return "", err
	}
	groups, err := TurnGroups(ctx, client)
	if err != nil {
		return "", err
	}
	for _, group := range groups {
		list, err := readTurns(ctx, client, group)
		if err != nil {
			return "", err
		}
		if turn := list.find(nodeID); turn != nil && turn.Returning {
			return group, nil
		}
	}
	return "", nil
}

// FreeTurns ends a node's turns in every group, and gives those groups.
func FreeTurns(ctx context.Context, client *cluster.Client, nodeID string) (freed []string, err error) {
	if err := checkTurns(ctx, client, "-release-turn"); err != nil {
		return nil, err
	}
	groups, err := TurnGroups(ctx, client)
	if err != nil {
		return nil, err
	}
	for _, group := range groups {
		found, err := changeTurn(ctx, client, group, nodeID, func(*model.Turn) bool { return false })
		if err != nil {
			return freed, err
		}
		if found {
			freed = append(freed, group)
		}
	}
	return freed, nil
}

// checkTurns refuses a flag that needs turns, if they cannot be read. A list of
// variables would merely come back empty.
func checkTurns(ctx context.Context, client *cluster.Client, flag string) error {
	supported, err := client.HasVariables(ctx)
	if err != nil {
		return err
	}
	if !supported {
		return verdict.Because(verdict.CodeUnsupported, verdict.Subject{}, flag+" needs variables, which Nomad has from 1.4")
	}
	return CheckTurnsReadable(ctx, client)
}

// turnWatcher tells the turns that count from those that have ended by themselves.
type turnWatcher struct {
	client *cluster.Client
	quiet  map[string]*silence
}

// current watches a group's turns. The list leaves out those that are over, so that
// writing it removes them, and the lines say what each of the others waits for.
func (w *turnWatcher) current(ctx context.Context, o *observe.Observer, group string) (list turnList, lines []string, err error) {
	variable, err := o.View.WatchVariable(ctx, turnsPath+group)
	if err != nil {
		return list, nil, err
	}
	list, err = turnListOf(group, variable)
	if err != nil {
		return list, nil, err
	}
	for _, turn := range slices.Clone(list.turns) {
		node, err := o.View.WatchNode(ctx, turn.NodeID)
		if err != nil {
			return list, nil, err
		}
		working := w.working(turn)
		if owner.TurnIsOver(turn, node, working) {
			list.remove(turn.NodeID)
		} else {
			lines = append(lines, owner.DescribeTurn(turn, node, working))
		}
	}
	return list, lines, nil
}

// working reports whether a live process has the turn's node in hand.
func (w *turnWatcher) working(turn model.Turn) bool {
	if w.quiet == nil {
		w.quiet = map[string]*silence{}
	}
	if w.quiet[turn.NodeID] == nil {
		w.quiet[turn.NodeID] = &silence{client: w.client}
	}
	return turn.Session != "" && !w.quiet[turn.NodeID].dead(turn.Holder, fmt.Sprint(turn.Session, turn.Beat), turnLapse)
}

// AwaitNoTurns waits until no node has a turn. A roll calls it once it has the
// claim. A host looks for a claim once it has its turn, so one always sees the other.
func AwaitNoTurns(ctx context.Context, s wait.Session) verdict.Verdict {
	watcher := &turnWatcher{client: s.Client}
	for {
		groups, err := TurnGroups(ctx, s.Client)
		if err != nil {
			return wait.Failed(ctx, err)
		}
		ended, v := watcher.awaitEnd(ctx, s, groups)
		if v.Outcome() != verdict.Done {
			return v
		}
		// A turn that stayed listed would count again once the roll took its node out.
		err = cluster.Each(ctx, ended, func(ctx context.Context, _ int, list turnList) error { return list.write(ctx, s.Client) })
		if err == nil || cluster.Is(err, cluster.Denied) {
			return v
		}
		if !cluster.Is(err, cluster.Conflict) {
			return wait.Failed(ctx, err)
		}
	}
}

// awaitEnd waits until all turns in the groups are over, and gives the lists that
// still hold some.
func (w *turnWatcher) awaitEnd(ctx context.Context, s wait.Session, groups []string) (ended []turnList, v verdict.Verdict) {
	v = s.Until(ctx, func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		ended = nil
		var all []string
		for _, group := range groups {
			list, lines, err := w.current(ctx, o, group)
			if err != nil {
				return verdict.Verdict{}, err
			}
			if list.index > 0 {
				ended = append(ended, list)
			}
			all = append(all, lines...)
		}
		if len(all) == 0 {
			return verdict.Passed(), nil
		}
		return waitingFor("The roll waits for hosts that drain themselves", all), nil
	})
	return ended, v
}

// waitingFor puts the lines in the message, so that a change in them is told.
func waitingFor(what string, lines []string) verdict.Verdict {
	return pending(verdict.Because(verdict.CodeTurnPending, verdict.Subject{}, what+": "+strings.Join(lines, "; ")))
}
