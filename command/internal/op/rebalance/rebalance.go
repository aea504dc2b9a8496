// Package rebalance moves instances, one at a time, until no group lies wholly on one node
// and spread blocks are met, as far as there is room.
package rebalance

import (
	"context"
	"fmt"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/freeze"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/balance"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/op/access"
	"github.com/nomad-ext/nomad-ext/command/internal/op/replace"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Options describe a rebalance.
type Options struct {
	replace.Options
	// Named says that the user chose the jobs, so that it is a failure to leave one.
	Named  bool
	DryRun bool
	// MaxMoves is 0 for no limit.
	MaxMoves         int
	AllowPartialView bool
	// Confirm, if set, is shown the forecast before the first move.
	Confirm func(context.Context, []Result) error
}

// rebalancer is one run.
type rebalancer struct {
	session wait.Session
	options Options
	jobs    []model.JobKey
	nodes   nodeList
	losses  []replace.Loss
	// groups holds all that have been found wrong, in that order.
	groups []*group
	// shown counts those of them that the user has agreed to.
	shown int
	moves int
}

// Run rebalances the service jobs among some.
func Run(ctx context.Context, s wait.Session, jobs []model.JobKey, options Options) (verdict.Verdict, []Result) {
	r := &rebalancer{session: s, options: options, jobs: jobs}
	v, err := r.run(ctx)
	if err != nil {
		v = v.Abort(wait.Cause(ctx, err))
	}
	for _, g := range r.groups {
		v.Gather(g.left)
	}
	return v, r.results()
}

// Survey warns of the groups of some jobs that a move could improve, room aside. It only reads.
func Survey(ctx context.Context, s wait.Session, jobs []model.JobKey) (warnings []verdict.Reason) {
	r := &rebalancer{session: s, jobs: jobs}
	groups, err := r.suspects(ctx)
	for i := 0; i < len(groups) && err == nil; i++ {
		var layout balance.Layout
		layout, _, err = r.locate(ctx, groups[i])
		if len(layout.Hosts) > 0 && len(layout.Moves(r.nodes.all)) > 0 {
			warning := groups[i].wrong(layout)
			warning.Details = []string{"To mend that, run: nomad-ext rebalance " + judge.ShellWord(warning.JobKey().String())}
			warnings = append(warnings, warning)
		}
	}
	if err != nil {
		cause := wait.Cause(ctx, err)
		warnings = append(warnings,
			verdict.Because(cause.Code, cause.Subject, "How the services are spread could not be seen", cause.Message))
	}
	return warnings
}

func (r *rebalancer) run(ctx context.Context) (v verdict.Verdict, err error) {
	unfinished, err := r.prepare(ctx)
	if err != nil {
		return v, err
	}
	for _, key := range unfinished {
		if v := r.seeOut(ctx, key); v.Outcome() != verdict.Done {
			return v, nil
		}
	}
	for again := true; again; {
		if err := r.forecast(ctx); err != nil {
			return v, err
		}
		if r.options.DryRun {
			r.warnOfLimit()
			break
		}
		if v, err := r.mendAll(ctx); err != nil || v.Outcome() != verdict.Done {
			return v, err
		}
		again, err = r.nodesChanged(ctx)
		if err != nil {
			return v, err
		}
	}
	return r.unaccepted(), nil
}

// mendAll makes the moves that are due, and those for which they make room.
func (r *rebalancer) mendAll(ctx context.Context) (v verdict.Verdict, err error) {
	due := slices.ContainsFunc(r.groups, func(g *group) bool { return g.Status == Due })
	if due && r.shown < len(r.groups) && r.options.Confirm != nil {
		if err := r.options.Confirm(ctx, r.results()); err != nil {
			return v, err
		}
		r.shown = len(r.groups)
	}
	replace.Sweep(ctx, r.session.Client)
	if err := replace.Accept(ctx, r.session.Client, r.losses); err != nil {
		return v, err
	}
	for due {
		before := r.moves
		for _, g := range r.groups {
			if v, err := r.mend(ctx, g); err != nil || v.Outcome() != verdict.Done {
				return v, err
			}
		}
		due = r.moves > before
	}
	return verdict.Passed(), nil
}

// prepare checks the token, and gives the jobs in which an earlier run has left a move.
func (r *rebalancer) prepare(ctx context.Context) (unfinished []model.JobKey, err error) {
	s := r.session
	if err := access.CheckView(ctx, s, r.options.AllowPartialView); err != nil {
		return nil, err
	}
	if err := hold.CheckReadable(ctx, s.Client, hold.AnyNode); cluster.Is(err, cluster.Denied) {
		return nil, hold.Denial()
	} else if err != nil {
		return nil, err
	}
	r.losses, err = r.options.Losses(ctx, s)
	if err != nil || r.options.DryRun {
		return nil, err
	}
	if err := hold.Lapse(ctx, s, r.options.Holder.Command); err != nil {
		return nil, err
	}
	records, err := replace.Unfinished(ctx, s.Client)
	for _, record := range records {
		if (len(record.Moves) > 0 || record.Empty()) && slices.Contains(r.jobs, record.Job) {
			unfinished = append(unfinished, record.Job)
		}
	}
	return unfinished, err
}

// warnOfLimit tells of a forecast that is beyond -max-moves.
func (r *rebalancer) warnOfLimit() {
	total := 0
	for _, g := range r.groups {
		total += g.Forecast
	}
	if limit := r.options.MaxMoves; limit > 0 && total > limit {
		r.session.Monitor.Warn(verdict.Because(verdict.CodeMovesLimited, verdict.Subject{},
			fmt.Sprintf("-max-moves would stop it after %d of about %d moves", limit, total)))
	}
}

// unaccepted fails for the disks that earlier moves of the jobs have lost.
func (r *rebalancer) unaccepted() verdict.Verdict {
	v := verdict.Passed()
	for _, key := range r.jobs {
		v = v.Join(r.options.Unaccepted(r.losses, key))
	}
	return v
}

// suspects gives the groups that are worth holding against the nodes.
func (r *rebalancer) suspects(ctx context.Context) ([]*group, error) {
	found := make([][]*group, len(r.jobs))
	err := cluster.Each(ctx, r.jobs, func(ctx context.Context, i int, key model.JobKey) (err error) {
		found[i], err = suspectsOf(ctx, r.session.Client, key)
		return err
	})
	return slices.Concat(found...), err
}

// forecast finds the groups that are wrong, and the first move of each.
func (r *rebalancer) forecast(ctx context.Context) error {
	groups, err := r.suspects(ctx)
	if err != nil {
		return err
	}
	for _, g := range groups {
		known := slices.IndexFunc(r.groups, func(other *group) bool { return other.subject == g.subject })
		if known >= 0 {
			g = r.groups[known]
		}
		if g.givenUp {
			continue
		}
		next, err := r.choose(ctx, g)
		if err != nil {
			return err
		}
		if next != nil {
			g.Forecast = next.estimate(r.nodes.all)
		}
		if g.Status != Balanced && known < 0 {
			g.Before = g.After
			r.groups = append(r.groups, g)
		}
	}
	return nil
}

// mend moves a group's instances until it has no move left.
func (r *rebalancer) mend(ctx context.Context, g *group) (verdict.Verdict, error) {
	for !g.givenUp {
		r.nodes.expire()
		next, err := r.choose(ctx, g)
		if err != nil || next == nil {
			return verdict.Passed(), err
		}
		if r.options.MaxMoves > 0 && r.moves >= r.options.MaxMoves {
			r.leave(g, next.layout,
				verdict.Because(verdict.CodeMovesLimited, g.subject, fmt.Sprintf("-max-moves is %d", r.options.MaxMoves)))
			break
		}
		if v := freeze.Await(ctx, r.session); v.Outcome() != verdict.Done {
			return v, nil
		}
		if v, err := r.move(ctx, g, next); err != nil || v.Outcome() != verdict.Done {
			return v, err
		}
	}
	return verdict.Passed(), nil
}
