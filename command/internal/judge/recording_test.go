package judge

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// recording is a real cluster at one moment. To take them again:
//
//	NOMAD_BIN=... go test ./command/internal/dev/e2e -record
type recording struct {
	nodes       map[string]*model.Node
	jobs        Jobs
	allocations []*model.Allocation
}

// recordedVersions are the directories of testdata.
var recordedVersions = []string{"1.11.3", "1.6.3", "2.0.5"}

func loadRecording(t *testing.T, version, name string) *recording {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", version, name+".jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	r := &recording{nodes: map[string]*model.Node{}, jobs: Jobs{}}
	for line := range strings.Lines(string(text)) {
		var object struct {
			Node       *model.Node
			Job        *model.Job
			Evaluation *model.Evaluation
			Deployment *struct {
				model.Deployment
				JobID string
			}
			Stub, Full *model.Allocation
		}
		if err := json.Unmarshal([]byte(line), &object); err != nil {
			t.Fatal(err)
		}
		switch {
		case object.Node != nil:
			r.nodes[object.Node.ID] = object.Node
		case object.Job != nil:
			r.jobs[object.Job.Key()] = &JobState{
				Key: object.Job.Key(), Detail: &JobDetail{Job: object.Job}, Specs: map[uint64]*model.Job{}, DeploymentOf: map[Revision]string{},
			}
		case object.Evaluation != nil:
			detail := r.job(object.Evaluation.JobID).Detail
			detail.Evaluations = append(detail.Evaluations, object.Evaluation)
		case object.Deployment != nil:
			detail := r.job(object.Deployment.JobID).Detail
			detail.Deployments = append(detail.Deployments, &object.Deployment.Deployment)
		case object.Stub != nil:
			job := r.job(object.Stub.JobID)
			job.Allocations = append(job.Allocations, object.Stub)
			r.allocations = append(r.allocations, object.Stub)
		default:
			a := r.allocations[slices.IndexFunc(r.allocations, func(a *model.Allocation) bool { return a.ID == object.Full.ID })]
			r.job(a.JobID).Specs[a.JobVersion] = object.Full.Job
			r.job(a.JobID).DeploymentOf[RevisionOf(a)] = object.Full.DeploymentID
		}
	}
	slices.SortFunc(r.allocations, byAge)
	return r
}

func (r *recording) evidence() *Evidence {
	return &Evidence{Jobs: r.jobs, Hosts: r.nodes, Fleet: Fleet{Listed: true}}
}

func (r *recording) job(id string) *JobState {
	return r.jobs[model.JobKey{Namespace: model.DefaultNamespace, ID: id}]
}

func (r *recording) node(name string) *model.Node {
	return filter(slices.Collect(maps.Values(r.nodes)), func(n *model.Node) bool { return n.Name == name })[0]
}

func (r *recording) first() *model.Allocation { return r.allocations[0] }

func (r *recording) last() *model.Allocation { return r.allocations[len(r.allocations)-1] }

func (r *recording) full(stub *model.Allocation) *model.Allocation {
	a := *stub
	a.Job = r.job(a.JobID).Specs[a.JobVersion]
	return &a
}

// evaluation finds the oldest evaluation with a trigger.
func (r *recording) evaluation(trigger model.Trigger) (found *model.Evaluation) {
	for _, job := range r.jobs {
		for _, eval := range job.Detail.Evaluations {
			if eval.TriggeredBy == trigger && eval.CreateIndex >= job.Detail.Job.CreateIndex && (found == nil || eval.CreateIndex < found.CreateIndex) {
				found = eval
			}
		}
	}
	return found
}

// A question picks its subjects from a recording, and gives the function that
// judges them by whatever evidence the recording holds when it is called.
type question func(*recording) func() verdict.Verdict

func standardGoal(until Until) Goal {
	return Goal{Until: until, PlacementGrace: time.Minute, MaxReschedules: 1}
}

// drainOfN1 judges as a command would that attaches at that moment.
func drainOfN1(goal DrainGoal) question {
	return func(r *recording) func() verdict.Verdict {
		node := r.node("n1")
		s := DrainSnapshot{NodeID: node.ID, Node: node, Since: DrainedSince(node)}
		for _, a := range r.allocations {
			switch {
			case a.NodeID != node.ID:
			case goal.Owes(r.full(a), s.Since):
				s.Owed = append(s.Owed, r.full(a))
			case MayOwe(r.full(a), node, s.Since):
				s.Earlier = append(s.Earlier, r.full(a))
			}
		}
		return func() verdict.Verdict {
			// Any order will do, and the observer's is a map's.
			slices.Reverse(s.Owed)
			v, _ := Drain(r.evidence(), s, goal)
			return v
		}
	}
}

func drainUntil(until Until) question { return drainOfN1(DrainGoal{Goal: standardGoal(until)}) }

func firstAllocation(until Until, task string, follow bool) question {
	return func(r *recording) func() verdict.Verdict {
		targets := []*model.Allocation{r.full(r.first())}
		return func() verdict.Verdict {
			return Allocations(r.evidence(), targets, AllocationGoal{Goal: standardGoal(until), Task: task, Follow: follow})
		}
	}
}

func evaluationBy(trigger model.Trigger, until Until, grace time.Duration) question {
	return func(r *recording) func() verdict.Verdict {
		target := r.evaluation(trigger)
		goal := standardGoal(until)
		goal.PlacementGrace = grace
		// Evaluations are read apart from the detail, which may be missing.
		detail := r.job(target.JobID).Detail
		placedBy := map[string][]string{}
		for _, a := range r.allocations {
			placedBy[a.ID] = []string{a.EvalID}
		}
		return func() verdict.Verdict {
			v, _ := Evaluations(r.evidence(), EvaluationSnapshot{
				Targets: []*model.Evaluation{target}, PlacedBy: placedBy,
				Evaluations: map[model.JobKey][]*model.Evaluation{target.JobKey(): detail.Evaluations},
			}, goal)
			return v
		}
	}
}

// afterGrace is a verdict once nothing has changed for a long time.
func afterGrace(v verdict.Verdict) verdict.Verdict {
	return v.Ripen(func(verdict.Key) time.Duration { return 24 * time.Hour })
}

// summary gives a verdict's state at first and after every grace period, then
// its codes, with "!" before those of warnings.
func summary(v verdict.Verdict) string {
	ripe := afterGrace(v)
	var codes []string
	for _, reason := range ripe.Reasons() {
		codes = append(codes, string(reason.Code))
	}
	for _, warning := range ripe.Warnings {
		codes = append(codes, "!"+string(warning.Code))
	}
	slices.Sort(codes)
	return strings.TrimSpace(fmt.Sprintf("%s>%s %s", v.State(false), ripe.State(false), strings.Join(slices.Compact(codes), " ")))
}

// tells reports whether a verdict's reasons or warnings hold some words.
func tells(v verdict.Verdict, words string) bool {
	var lines []string
	for _, reason := range slices.Concat(v.Reasons(), v.Warnings) {
		lines = append(lines, reason.Message)
		lines = append(lines, reason.Details...)
	}
	return strings.Contains(strings.Join(lines, "\n"), words)
}

// jobUntil asks what job-wait would of a job's current version.
func jobUntil(id string, until Until) question {
	return func(r *recording) func() verdict.Verdict {
		targets := []JobTarget{{Job: r.job(id).Detail.Job, Until: until}}
		return func() verdict.Verdict {
			return JobOutcomes(r.evidence(), JobSnapshot{Targets: targets}, standardGoal(until))
		}
	}
}

// completionOf asks what alloc-wait -until=complete would of a job's oldest allocation.
func completionOf(id string, task string) question {
	return func(r *recording) func() verdict.Verdict {
		targets := []*model.Allocation{r.full(slices.MinFunc(r.job(id).Allocations, byAge))}
		return func() verdict.Verdict {
			return Allocations(r.evidence(), targets, AllocationGoal{Goal: standardGoal(UntilComplete), Task: task})
		}
	}
}
