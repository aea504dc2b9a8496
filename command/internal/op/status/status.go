// Package status reads what nomad-ext has under way in a cluster. It writes nothing
// and waits for nothing.
package status

import (
	"context"
	"errors"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/freeze"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Report is how a cluster stands.
type Report struct {
	Nodes        []Node
	Rolls        []Roll
	Turns        []hold.TurnGroup
	RaisedCounts []RaisedCount
	Servers      Servers
	Reboots      []Reboot
	// Freeze is nil unless one stands.
	Freeze *freeze.Freeze
}

// Empty is the report of a cluster with nothing under way.
func Empty() Report {
	return Report{
		Nodes: []Node{}, Rolls: []Roll{}, Turns: []hold.TurnGroup{}, RaisedCounts: []RaisedCount{}, Reboots: []Reboot{},
		Servers: Servers{Members: []Server{}},
	}
}

// Read reports on the named nodes, or on the whole cluster if there are none.
func Read(ctx context.Context, s wait.Session, named []*model.Node) (Report, error) {
	report := Empty()
	stubs := named
	var err error
	if len(named) == 0 {
		stubs, err = s.Client.Nodes(ctx)
	}
	if err != nil {
		return report, err
	}
	if err := access.CheckView(ctx, s, true); err != nil {
		return report, err
	}
	suspects, err := report.readNodes(ctx, s, stubs, len(named) > 0)
	if err != nil {
		return report, err
	}
	if err := report.readCounts(ctx, s, suspects); err != nil {
		return report, err
	}
	if err := report.readVariables(ctx, s, stubs); err != nil {
		return report, err
	}
	if len(named) > 0 {
		report.narrow(func(id string) bool {
			return slices.ContainsFunc(named, func(n *model.Node) bool { return n.ID == id })
		})
		return report, nil
	}
	err = report.readServers(ctx, s)
	return report, err
}

// readVariables reads the rolls, the turns and the reboots.
func (r *Report) readVariables(ctx context.Context, s wait.Session, nodes []*model.Node) error {
	// A list of variables hides in silence what a read refuses.
	claimant, err := hold.ReadClaim(ctx, s.Client)
	if err == nil || warnUnreadable(s, err) {
		err = r.readRolls(ctx, s, claimant)
	}
	if err == nil {
		err = r.readTurns(ctx, s)
	}
	if err == nil {
		err = r.readReboots(ctx, s, nodes)
	}
	if cluster.Is(err, cluster.Unsupported) {
		return nil
	}
	if err == nil {
		err = hold.CheckReadable(ctx, s.Client, hold.AnyNode)
	}
	if cluster.Is(err, cluster.Denied) {
		s.Monitor.Warn(verdict.Because(verdict.CodePartialView, verdict.Subject{Namespace: model.DefaultNamespace},
			"Holds, rolls, turns or raised counts may be missing: the token lacks read on the variables nomad-ext/*"))
		return nil
	}
	return err
}

func (r *Report) readTurns(ctx context.Context, s wait.Session) error {
	groups, err := hold.ReadTurnGroups(ctx, s.Client, func(err error) { warnUnreadable(s, err) })
	if err == nil {
		r.Turns = groups
	}
	return err
}

// warnUnreadable warns if an error is about a record that is damaged or from a newer
// release, and reports whether it is. One such record must not hide all the others.
func warnUnreadable(s wait.Session, err error) bool {
	reason, isRecord := errors.AsType[verdict.Reason](err)
	if !isRecord || reason.Code == verdict.CodeInterrupted || reason.Code == verdict.CodeTimeout {
		return false
	}
	s.Monitor.Warn(reason)
	return true
}

// narrow keeps what concerns some nodes.
func (r *Report) narrow(named func(id string) bool) {
	r.RaisedCounts = slices.DeleteFunc(r.RaisedCounts, func(c RaisedCount) bool { return !named(c.NodeID) })
	r.Rolls = slices.DeleteFunc(r.Rolls, func(run Roll) bool {
		return !slices.ContainsFunc(run.Nodes, func(n Target) bool { return named(n.ID) })
	})
	r.Turns = slices.DeleteFunc(r.Turns, func(group hold.TurnGroup) bool {
		hasTurn := slices.ContainsFunc(group.Turns, func(t hold.TurnStatus) bool { return named(t.NodeID) })
		return !hasTurn && !slices.ContainsFunc(group.Queue, func(w hold.Waiter) bool { return named(w.NodeID) })
	})
}
