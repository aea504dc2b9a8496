package judgetest

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Recording is a real cluster at one moment. To take them again:
//
//	NOMAD_BIN=... go test ./command/internal/dev/e2e -record
type Recording struct {
	Nodes       map[string]*model.Node
	Jobs        judge.Jobs
	allocations []*model.Allocation
}

// RecordedVersions are the directories of testdata.
var RecordedVersions = []string{"1.11.3", "1.6.3", "2.0.5"}

func LoadRecording(t *testing.T, version, name string) *Recording {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", version, name+".jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	r := &Recording{Nodes: map[string]*model.Node{}, Jobs: judge.Jobs{}}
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
			r.Nodes[object.Node.ID] = object.Node
		case object.Job != nil:
			r.Jobs[object.Job.Key()] = &judge.JobState{
				Key: object.Job.Key(), Detail: &judge.JobDetail{Job: object.Job},
				Specs: map[uint64]*model.Job{}, DeploymentOf: map[judge.Revision]string{},
			}
		case object.Evaluation != nil:
			detail := r.Job(object.Evaluation.JobID).Detail
			detail.Evaluations = append(detail.Evaluations, object.Evaluation)
		case object.Deployment != nil:
			detail := r.Job(object.Deployment.JobID).Detail
			detail.Deployments = append(detail.Deployments, &object.Deployment.Deployment)
		case object.Stub != nil:
			job := r.Job(object.Stub.JobID)
			job.Allocations = append(job.Allocations, object.Stub)
			r.allocations = append(r.allocations, object.Stub)
		default:
			a := r.allocations[slices.IndexFunc(r.allocations, func(a *model.Allocation) bool { return a.ID == object.Full.ID })]
			r.Job(a.JobID).Specs[a.JobVersion] = object.Full.Job
			r.Job(a.JobID).DeploymentOf[judge.RevisionOf(a)] = object.Full.DeploymentID
		}
	}
	slices.SortFunc(r.allocations, judge.ByAge)
	return r
}

func (r *Recording) Evidence() *judge.Evidence {
	return &judge.Evidence{Vitals: Answering(r.allocations...), Jobs: r.Jobs, Hosts: r.Nodes, Fleet: judge.Fleet{Listed: true}}
}

// Answering gives the vitals of allocations that have just started, on nodes whose agents answer.
func Answering(allocations ...*model.Allocation) map[string]judge.Vitals {
	vitals := map[string]judge.Vitals{}
	for _, a := range allocations {
		vitals[a.ID] = judge.Vitals{}
	}
	return vitals
}

func (r *Recording) Job(id string) *judge.JobState {
	return r.Jobs[model.JobKey{Namespace: model.DefaultNamespace, ID: id}]
}

func (r *Recording) Node(name string) *model.Node {
	return judge.Filter(slices.Collect(maps.Values(r.Nodes)), func(n *model.Node) bool { return n.Name == name })[0]
}

func (r *Recording) First() *model.Allocation { return r.allocations[0] }

func (r *Recording) Last() *model.Allocation { return r.allocations[len(r.allocations)-1] }

func (r *Recording) Full(stub *model.Allocation) *model.Allocation {
	a := *stub
	a.Job = r.Job(a.JobID).Specs[a.JobVersion]
	return &a
}

// Evaluation finds the oldest evaluation with a trigger.
func (r *Recording) Evaluation(trigger model.Trigger) (found *model.Evaluation) {
	for _, job := range r.Jobs {
		for _, eval := range job.Detail.Evaluations {
			if eval.TriggeredBy == trigger && eval.CreateIndex >= job.Detail.Job.CreateIndex &&
				(found == nil || eval.CreateIndex < found.CreateIndex) {
				found = eval
			}
		}
	}
	return found
}
