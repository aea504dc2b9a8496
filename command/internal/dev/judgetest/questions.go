package judgetest

import (
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/rollout"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// A question picks its subjects from a recording, and gives the function that
// judges them by whatever evidence the recording holds when it is called.
type Question func(*Recording) func() verdict.Verdict

func StandardGoal(until judge.Until) judge.Goal {
	return judge.Goal{Until: until, PlacementGrace: time.Minute, MaxReschedules: 1}
}

// DrainOfN1 judges as a command would that attaches at that moment.
func DrainOfN1(goal drained.Goal) Question {
	return func(r *Recording) func() verdict.Verdict {
		node := r.Node("n1")
		s := drained.Snapshot{NodeID: node.ID, Node: node, Left: owner.Left(node, nil)}
		for _, a := range r.allocations {
			switch {
			case a.NodeID != node.ID:
			case goal.Owes(r.Full(a), owner.SpellOf(node, nil, nil)):
				s.Owed = append(s.Owed, r.Full(a))
			case drained.MayOwe(r.Full(a), s.Left):
				s.Earlier = append(s.Earlier, r.Full(a))
			}
		}
		return func() verdict.Verdict {
			// Any order will do, and the observer's is a map's.
			slices.Reverse(s.Owed)
			v, _ := drained.Node(r.Evidence(), s, goal)
			return v
		}
	}
}

func DrainUntil(until judge.Until) Question {
	return DrainOfN1(drained.Goal{Goal: StandardGoal(until)})
}

func FirstAllocation(until judge.Until, task string, follow bool) Question {
	return func(r *Recording) func() verdict.Verdict {
		targets := []*model.Allocation{r.Full(r.First())}
		return func() verdict.Verdict {
			return rollout.Allocations(r.Evidence(), targets,
				rollout.AllocationGoal{Goal: StandardGoal(until), Task: task, Follow: follow})
		}
	}
}

func EvaluationBy(trigger model.Trigger, until judge.Until, grace time.Duration) Question {
	return func(r *Recording) func() verdict.Verdict {
		target := r.Evaluation(trigger)
		goal := StandardGoal(until)
		goal.PlacementGrace = grace
		// Evaluations are read apart from the detail, which may be missing.
		detail := r.Job(target.JobID).Detail
		placedBy := map[string][]string{}
		for _, a := range r.allocations {
			placedBy[a.ID] = []string{a.EvalID}
		}
		return func() verdict.Verdict {
			v, _ := rollout.Evaluations(r.Evidence(), rollout.EvaluationSnapshot{
				Targets: []*model.Evaluation{target}, PlacedBy: placedBy,
				Evaluations: map[model.JobKey][]*model.Evaluation{target.JobKey(): detail.Evaluations},
			}, goal)
			return v
		}
	}
}

// JobUntil asks what job-wait would of a job's current version.
func JobUntil(id string, until judge.Until) Question {
	return func(r *Recording) func() verdict.Verdict {
		targets := []rollout.JobTarget{{Job: r.Job(id).Detail.Job, Until: until}}
		return func() verdict.Verdict {
			return rollout.Jobs(r.Evidence(), rollout.JobSnapshot{Targets: targets}, StandardGoal(until))
		}
	}
}

// CompletionOf asks what alloc-wait -until=complete would of a job's oldest allocation.
func CompletionOf(id string, task string) Question {
	return func(r *Recording) func() verdict.Verdict {
		targets := []*model.Allocation{r.Full(slices.MinFunc(r.Job(id).Allocations, judge.ByAge))}
		return func() verdict.Verdict {
			return rollout.Allocations(r.Evidence(), targets, rollout.AllocationGoal{Goal: StandardGoal(judge.UntilComplete), Task: task})
		}
	}
}
