package hold

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/lease"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger/legacy"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	// Turns lie where earlier releases have theirs, so that each waits for the other.
	turnsPath  = ledger.Root + "roll/turns/"
	queuesPath = ledger.Root + "roll/queues/"
	// DefaultTurnGroup is the group of a drain that names none.
	DefaultTurnGroup = "default"
)

var turnRecords = ledger.Kind[lease.Places[model.Turn]]{
	Prefix: turnsPath, Format: 2, Upgrade: legacy.Turns, Preserve: legacy.PreserveTurns,
}

// Turn is a node's leave to be out of service, while this process works on the node.
type Turn = lease.Held[model.Turn]

// turnsOf is the lease of one group's turns. A turn belongs to its node, and so lasts
// through a reboot.
func turnsOf(group string) lease.Lease[model.Turn] {
	return lease.Lease[model.Turn]{
		Kind: turnRecords, Name: group, Queue: queuesPath + group + "/", Renewal: 10 * time.Second, Shared: true,
		Judge:   judgeTurn,
		Waiting: verdict.Because(verdict.CodeTurnPending, verdict.Subject{}, "Waiting for a turn"),
		Lost: verdict.Because(verdict.CodeTurnLost, verdict.Subject{},
			"The node's turn was released by somebody else, so this run stops and changes nothing more"),
	}
}

func judgeTurn(ctx context.Context, o *observe.Observer, turn model.Place[model.Turn], life lease.Life) (lease.Standing, error) {
	node, err := o.View.WatchNode(ctx, turn.Owner)
	working := life != lease.Gone
	if err != nil || owner.TurnIsOver(turn, node, working) {
		return lease.Standing{State: lease.Over}, err
	}
	return lease.Standing{Why: owner.DescribeTurn(turn, node, working)}, nil
}

// TurnRequest asks for one of Limit turns in a group.
type TurnRequest struct {
	Group  string
	Limit  int
	Holder model.Holder
}

// AwaitTurn waits in the queue until a node has a turn. One that has its turn from an
// earlier run does not queue again. The turn is nil unless the verdict is done.
func AwaitTurn(ctx context.Context, s wait.Session, node *model.Node, request TurnRequest) (*Turn, verdict.Verdict) {
	return turnsOf(request.Group).Acquire(ctx, s, lease.Request[model.Turn]{
		Place: model.Place[model.Turn]{
			Owner: node.ID, Name: node.Name, Kept: true, Holder: request.Holder, Note: model.Turn{Index: node.ModifyIndex},
		},
		Limit: request.Limit,
		Gate:  noRun(s.Client),
		MayBeServed: func(ctx context.Context, o *observe.Observer) (bool, error) {
			now, err := o.View.WatchNode(ctx, node.ID)
			return now != nil && !now.Eligible(), err
		},
	})
}

// turnGroups lists the groups that have records under a path.
func turnGroups(ctx context.Context, client *cluster.Client, path string) ([]string, error) {
	entries, err := ledger.Kind[struct{}]{Prefix: path}.List(ctx, client, "")
	var groups []string
	for _, entry := range entries {
		group, _, _ := strings.Cut(entry.Name, "/")
		groups = append(groups, group)
	}
	return slices.Compact(slices.Sorted(slices.Values(groups))), err
}

// ResumeTurns takes up the turns of a node that is ready, for its return to service. From
// then on only a release ends them. Those of its host's last installation are its too.
// Turns that cannot be read are passed to skip. With all set, it also takes a turn whose
// drain is yet to begin.
func ResumeTurns(
	ctx context.Context, client *cluster.Client, node *model.Node, holder model.Holder, all bool, skip func(error),
) ([]*Turn, error) {
	groups, err := turnGroups(ctx, client, turnsPath)
	if ledger.Unavailable(err) {
		return nil, nil
	}
	var turns []*Turn
	for _, group := range groups {
		var turn *Turn
		turn, err = resumeTurn(ctx, client, turnsOf(group), node, holder, all)
		if ledger.Unreadable(err) || ledger.Unavailable(err) {
			skip(err)
			err = nil
		}
		if err != nil {
			break
		}
		if turn != nil {
			turns = append(turns, turn)
		}
	}
	return turns, err
}

func resumeTurn(
	ctx context.Context, client *cluster.Client, turns lease.Lease[model.Turn], node *model.Node, holder model.Holder, all bool,
) (*Turn, error) {
	record, err := turns.Read(ctx, client)
	if err != nil {
		return nil, err
	}
	ownerID := node.ID
	for _, turn := range record.Value {
		if !owner.Succeeds(node, turn) {
			continue
		}
		stats, err := client.HostStats(ctx, turn.Owner)
		if err != nil {
			return nil, err
		}
		if stats == nil {
			ownerID = turn.Owner
		}
	}
	return turns.Resume(ctx, client, holder, func(turn *model.Place[model.Turn]) bool {
		// A live process's turn for a node in service is for a drain that is yet to come.
		toCome := ownerID == node.ID && owner.TurnIsOver(*turn, node, false) && !host.Of(ctx).Exited(turn.Holder)
		ours := turn.Owner == ownerID && (all || !toCome)
		turn.Note.Returning = turn.Note.Returning || ours
		return ours
	})
}

// FreeTurns ends, in every group, the turns of the node that a name or the start of an
// ID stands for, whether or not Nomad still has it. It gives that node.
func FreeTurns(ctx context.Context, client *cluster.Client, name string) (node *model.Node, freed bool, err error) {
	// A list would merely come back empty for a token that may not read turns.
	if _, err := turnsOf(DefaultTurnGroup).Read(ctx, client); ledger.Unavailable(err) {
		return nil, false, err
	}
	groups, err := turnGroups(ctx, client, turnsPath)
	if err != nil {
		return nil, false, err
	}
	byGroup := map[string][]model.Place[model.Turn]{}
	holders := map[string]*model.Node{}
	for _, group := range groups {
		record, err := turnsOf(group).Read(ctx, client)
		if err != nil {
			return nil, false, err
		}
		byGroup[group] = record.Value
		for _, turn := range record.Value {
			holders[turn.Owner] = &model.Node{ID: turn.Owner, Name: turn.Name}
		}
	}
	node, err = pickHolder(ctx, client, slices.Collect(maps.Values(holders)), name)
	if err != nil {
		return nil, false, err
	}
	owned := func(turn model.Place[model.Turn]) bool { return turn.Owner == node.ID }
	for _, group := range groups {
		if !slices.ContainsFunc(byGroup[group], owned) {
			continue
		}
		free := func(turns lease.Places[model.Turn]) lease.Places[model.Turn] { return slices.DeleteFunc(turns, owned) }
		if err := turnsOf(group).Amend(ctx, client, free); err != nil {
			return node, freed, err
		}
		freed = true
	}
	return node, freed, nil
}

// FreeUnusedTurn frees a node's turn in a group, unless the node has kept it since it came back
// unhealthy from an earlier one.
func FreeUnusedTurn(ctx context.Context, client *cluster.Client, group, nodeID string) error {
	return turnsOf(group).Amend(ctx, client, func(turns lease.Places[model.Turn]) lease.Places[model.Turn] {
		return slices.DeleteFunc(turns, func(turn model.Place[model.Turn]) bool { return turn.Owner == nodeID && !turn.Note.Returning })
	})
}

// pickHolder finds a node by name among those with a turn, or else in the cluster. A
// name must not pass for the start of a holder's ID while it is another node's.
func pickHolder(ctx context.Context, client *cluster.Client, holders []*model.Node, name string) (*model.Node, error) {
	holder, unknown := cluster.PickNode(holders, name)
	if unknown == nil && strings.EqualFold(holder.Name, name) {
		return holder, nil
	}
	node, err := client.ResolveNode(ctx, name)
	if unknown == nil && err != nil && wait.Cause(ctx, err).Code == verdict.CodeNotFound {
		return holder, nil
	}
	return node, err
}

// AwaitNoTurns waits until no node has a turn. A run calls it once it has the claim. A
// host looks for a claim once it has its turn, so one always sees the other.
func AwaitNoTurns(ctx context.Context, s wait.Session) verdict.Verdict {
	groups, err := turnGroups(ctx, s.Client, turnsPath)
	if err != nil {
		return wait.Failed(ctx, err)
	}
	for _, group := range groups {
		watcher := turnsOf(group).Watch(s.Client)
		for {
			if v := s.Until(ctx, noTurn(watcher)); v.Outcome() != verdict.Done {
				return v
			}
			// A turn that stayed listed would count again once the run took its node out.
			err := watcher.Clear(ctx)
			if err == nil {
				break
			}
			if !cluster.Is(err, cluster.Conflict) {
				return wait.Failed(ctx, err)
			}
		}
	}
	return verdict.Passed()
}

func noTurn(watcher *lease.Watcher[model.Turn]) observe.Step {
	return func(ctx context.Context, o *observe.Observer) (verdict.Verdict, error) {
		turns, err := watcher.Look(ctx, o)
		if len(turns) == 0 {
			return verdict.Passed(), err
		}
		var lines []string
		for _, turn := range turns {
			lines = append(lines, turn.Why)
		}
		message := "The roll waits for hosts that drain themselves: " + strings.Join(lines, "; ")
		return lease.Pending(verdict.Because(verdict.CodeTurnPending, verdict.Subject{}, message)), err
	}
}
