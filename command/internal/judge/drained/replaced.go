package drained

import (
	"cmp"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// Replaced judges, by the rules of a drain, service allocations that were told to leave
// nodes which stay in service. A replacement may then run where its predecessor did. The
// snapshot names no node.
func Replaced(evidence *judge.Evidence, s Snapshot, goal Goal) (verdict.Verdict, []Move) {
	d := &drainJudge{Judgement: judge.NewJudgement(evidence, goal.Goal), seen: s, drainGoal: goal, moves: []Move{}}
	d.losses = map[string]string{}
	d.Add(judge.Done(verdict.Subject{}, ""))
	jobs := d.views()
	for rest := slices.SortedFunc(slices.Values(s.Owed), judge.ByAge); len(rest) > 0; {
		first := rest[0]
		alike := func(a *model.Allocation) bool {
			return a.NodeID == first.NodeID && judge.GroupOf(a) == judge.GroupOf(first)
		}
		d.seen.Node = cmp.Or(d.Host(first), &model.Node{ID: first.NodeID, Name: first.NodeName})
		d.group(jobs[first.JobKey()], judge.Filter(rest, alike))
		rest = slices.DeleteFunc(rest, alike)
	}
	if len(s.Owed) == 0 {
		return d.Found, d.moves
	}
	return goal.unlessAccepted(d.Found, d.seen.Node, s.find), d.moves
}

// emptiesNode reports whether the owed allocations' node is to go away for a while.
func (d *drainJudge) emptiesNode() bool { return d.seen.NodeID != "" }
