package chaos

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

type class string

const (
	right        class = "right"
	falseZero    class = "false 0"
	falseFailure class = "false failure"
	hang         class = "hang"
)

// exit is how the command ended.
type exit struct {
	code              int
	took              time.Duration
	hung, interrupted bool
	output            string
	sight             sight
}

// task is a live process of some allocation, whose directory is dir.
type task struct{ job, dir string }

// tasksOf asks the kernel, not Nomad, and gives one task for each allocation.
func tasksOf(cluster *testcluster.Cluster) []task {
	var tasks []task
	paths, _ := filepath.Glob("/proc/[0-9]*/environ")
	for _, path := range paths {
		environ, _ := os.ReadFile(path)
		var found task
		for variable := range strings.SplitSeq(string(environ), "\x00") {
			switch name, value, _ := strings.Cut(variable, "="); name {
			case "NOMAD_JOB_ID":
				found.job = value
			case "NOMAD_ALLOC_DIR":
				found.dir = filepath.Dir(value)
			}
		}
		if strings.HasPrefix(found.dir, cluster.Dir+"/") && !slices.Contains(tasks, found) {
			tasks = append(tasks, found)
		}
	}
	return tasks
}

// sight is what the machine showed at one moment.
type sight struct {
	at    time.Time
	tasks []task
	// damaged names a wrong or missing file for each job that runs elsewhere
	// without its data.
	damaged map[string]string
}

// oracle knows which jobs ran on a node and what their disks held.
type oracle struct {
	*testcluster.Cluster
	node  *testcluster.Agent
	jobs  []job
	disks map[string]map[string][]byte
}

func (o oracle) onNode(t task) bool { return strings.HasPrefix(t.dir, o.node.DataDir+"/") }

func (o oracle) look() sight {
	s := sight{at: time.Now(), tasks: tasksOf(o.Cluster), damaged: map[string]string{}}
	for _, t := range s.tasks {
		for name, want := range o.disks[t.job] {
			if got, err := os.ReadFile(filepath.Join(t.dir, name)); !o.onNode(t) && (err != nil || !bytes.Equal(got, want)) {
				s.damaged[t.job] = name
			}
		}
	}
	return s
}

// truth is the exit code that a state deserves.
type truth struct {
	code int
	why  string
}

const undecided = -1

// judge combines a sight with the cluster's state. That is read later, so health
// counts only if it is older than the sight.
func (o oracle) judge(s sight) (truth, error) {
	node, _, err := o.API.Nodes().Info(o.node.NodeID, nil)
	if err != nil {
		return truth{}, err
	}
	findings := []truth{{0, "safe"}}
	switch {
	case node.SchedulingEligibility != api.NodeSchedulingIneligible && node.LastDrain != nil && node.LastDrain.Status == api.DrainStatusCanceled:
		return truth{1, "the drain was cancelled"}, nil
	case node.SchedulingEligibility != api.NodeSchedulingIneligible:
		findings = append(findings, truth{undecided, "the node is eligible"})
	case node.DrainStrategy != nil:
		findings = append(findings, truth{undecided, "the node is draining"})
	}
	if i := slices.IndexFunc(s.tasks, o.onNode); i >= 0 {
		findings = append(findings, truth{undecided, s.tasks[i].job + " still runs on the node"})
	}
	for _, j := range o.jobs {
		finding, err := o.judgeJob(j, s)
		if err != nil {
			return truth{}, err
		}
		findings = append(findings, finding)
	}
	precedence := []int{2, 1, undecided, 0}
	return slices.MinFunc(findings, func(a, b truth) int { return slices.Index(precedence, a.code) - slices.Index(precedence, b.code) }), nil
}

func (o oracle) judgeJob(j job, s sight) (truth, error) {
	q := &api.QueryOptions{Namespace: j.namespace}
	spec, _, err := o.API.Jobs().Info(j.id, q)
	if (err != nil && strings.Contains(err.Error(), "job not found")) || (err == nil && *spec.Type != api.JobTypeService) {
		return truth{0, "nothing is owed"}, nil
	}
	evals, _, evalsErr := o.API.Jobs().Evaluations(j.id, q)
	allocs, _, allocsErr := o.API.Jobs().Allocations(j.id, false, q)
	if err := errors.Join(err, evalsErr, allocsErr); err != nil {
		return truth{}, err
	}
	serving := 0
	for _, a := range allocs {
		if a.NodeID == o.node.NodeID || a.DesiredStatus != api.AllocDesiredStatusRun {
			continue
		}
		if a.ClientStatus == api.AllocClientStatusFailed {
			return truth{1, j.id + " failed on its new node"}, nil
		}
		health := a.DeploymentStatus
		healthy := health != nil && health.Healthy != nil && *health.Healthy && health.Timestamp.Before(s.at)
		if healthy && slices.ContainsFunc(s.tasks, func(t task) bool { return filepath.Base(t.dir) == a.ID }) {
			serving++
		}
	}
	blocked := slices.ContainsFunc(evals, func(e *api.Evaluation) bool { return e.Status == api.EvalStatusBlocked && len(e.FailedTGAllocs) > 0 })
	switch {
	case s.damaged[j.id] != "":
		return truth{1, j.id + " runs without " + s.damaged[j.id]}, nil
	case serving >= j.count:
		return truth{0, "replaced"}, nil
	case blocked && len(spec.Constraints) > 0:
		return truth{2, j.id + " cannot be placed"}, nil
	default:
		return truth{undecided, fmt.Sprintf("%s has %d of %d healthy replacements", j.id, serving, j.count)}, nil
	}
}

// classify holds a 0 against the moment of exit, and a failure against the state
// in which the healed cluster settles.
func (o oracle) classify(e exit) (class, string) {
	var found truth
	switch {
	case e.hung:
		found, _ = o.judge(e.sight)
		return hang, found.why
	case e.code == 0:
		if err := persist("the cluster's state", func() (err error) { found, err = o.judge(e.sight); return err }); err != nil {
			return falseZero, err.Error()
		}
		if found.code != 0 {
			return falseZero, found.why
		}
		return right, found.why
	case e.interrupted && e.code == 1:
		return right, "interrupted"
	}
	err := persist("the cluster to settle", func() (err error) {
		if found, err = o.judge(o.look()); err == nil && found.code != e.code && found.code != 0 {
			return errors.New(found.why)
		}
		return err
	})
	if err != nil || found.code != e.code {
		return falseFailure, found.why
	}
	return right, found.why
}
