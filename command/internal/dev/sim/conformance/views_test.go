package conformance

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
)

// This file words what the API says, without the IDs, indexes and times that differ from run to run.

var (
	uuid   = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
	varies = regexp.MustCompile(`(modify index:?) \d+|/\S*/alloc/ID`)
)

// outcome words the result of a request.
func outcome(err error) string {
	if refusal, ok := errors.AsType[api.UnexpectedResponseError](err); ok {
		text := varies.ReplaceAllString(uuid.ReplaceAllString(refusal.Body(), "ID"), "$1")
		return strings.TrimSpace(fmt.Sprint(refusal.StatusCode(), " ", text))
	}
	if err != nil {
		return err.Error()
	}
	return "ok"
}

func get(client *api.Client, path string) string {
	_, err := client.Raw().Query(path, new(any), nil)
	return outcome(err)
}

func put(client *api.Client, path string, body any) string {
	_, err := client.Raw().Write(path, body, nil, nil)
	return outcome(err)
}

func read[T any](s *stage, path string) (value T) {
	s.Helper()
	_, err := s.api.Raw().Query(path, &value, nil)
	must(s.T, err)
	return value
}

// flags lists the words whose conditions hold.
func flags(conditions map[string]bool) (words []string) {
	for word, holds := range conditions {
		if holds {
			words = append(words, word)
		}
	}
	slices.Sort(words)
	return words
}

func line(words ...string) string { return strings.Join(strings.Fields(strings.Join(words, " ")), " ") }

func (s *stage) node(name string) func() string {
	return func() string {
		n, _, err := s.api.Nodes().Info(s.nodeID(name), nil)
		if err != nil {
			return outcome(err)
		}
		words := []string{n.Status, n.SchedulingEligibility}
		if drain := n.DrainStrategy; drain != nil {
			words = append(words, "deadline="+drain.Deadline.String())
		}
		if last := n.LastDrain; last != nil {
			words = append(words, fmt.Sprintf("last=%s %v", last.Status, last.Meta))
		}
		return line(words...)
	}
}

// events lists a node's, less those of its driver.
func (s *stage) events(name string) string {
	var lines []string
	for _, event := range read[api.Node](s, "/v1/node/"+s.nodeID(name)).Events {
		if event.Subsystem != "Driver" {
			lines = append(lines, line(event.Message, event.Details["deadline_reached"]))
		}
	}
	return strings.Join(lines, "\n")
}

// allocationsOf reads a job's allocations in full, the oldest first.
func (s *stage) allocationsOf(job string) (all []*api.Allocation) {
	for _, stub := range read[[]api.AllocationListStub](s, "/v1/job/"+job+"/allocations") {
		// It may have been collected since.
		if a, _, err := s.api.Allocations().Info(stub.ID, nil); err == nil {
			all = append(all, a)
		}
	}
	slices.SortFunc(all, func(a, b *api.Allocation) int {
		return cmp.Or(cmp.Compare(a.CreateIndex, b.CreateIndex), cmp.Compare(a.Name, b.Name))
	})
	return all
}

// allocations has its lines sorted and no names in them, since Nomad picks among equals by chance.
func (s *stage) allocations(job string) func() string {
	return func() string {
		var lines []string
		for _, a := range s.allocationsOf(job) {
			health := cmp.Or(a.DeploymentStatus, &api.AllocDeploymentStatus{}).Healthy
			if a.ClientStatus == api.AllocClientStatusFailed && health != nil && !*health {
				// That verdict may come after the failure, and the scheduler's earlier copy then overwrites it.
				health = nil
			}
			marks := flags(map[string]bool{
				"healthy": health != nil && *health, "unhealthy": health != nil && !*health,
				"migrate": a.DesiredTransition.ShouldMigrate(), "previous": a.PreviousAllocation != "", "next": a.NextAllocation != "",
				"follow-up": a.FollowupEvalID != "", "rescheduled": a.RescheduleTracker != nil && len(a.RescheduleTracker.Events) > 0,
			})
			state := fmt.Sprintf("%s v%d %s/%s", a.NodeName, *a.Job.Version, a.DesiredStatus, a.ClientStatus)
			lines = append(lines, line(state, line(marks...), uuid.ReplaceAllString(a.DesiredDescription, "ID")))
		}
		slices.Sort(lines)
		return strings.Join(lines, "\n")
	}
}

func (s *stage) task(id string) func() string {
	return func() string {
		task := read[api.Allocation](s, "/v1/allocation/"+id).TaskStates["main"]
		if task == nil {
			return ""
		}
		var events []string
		for _, event := range task.Events {
			events = append(events, event.Type)
		}
		marks := flags(map[string]bool{
			"failed": task.Failed, "started": !task.StartedAt.IsZero(), "finished": !task.FinishedAt.IsZero(),
		})
		return line(task.State, line(marks...), fmt.Sprintf("restarts=%d:", task.Restarts), strings.Join(events, ", "))
	}
}

// evaluations lists the kinds of a job's evaluations that have one of some triggers.
func (s *stage) evaluations(job string, triggers ...string) func() string {
	return func() string {
		var lines []string
		for _, e := range read[[]api.Evaluation](s, "/v1/job/"+job+"/evaluations") {
			marks := flags(map[string]bool{
				"failures": len(e.FailedTGAllocs) > 0, "blocks": e.BlockedEval != "", "previous": e.PreviousEval != "",
				"delayed": !e.WaitUntil.IsZero(), "node": e.NodeID != "",
			})
			if slices.Contains(triggers, e.TriggeredBy) {
				lines = append(lines, line(e.TriggeredBy, e.Status, line(marks...)))
			}
		}
		slices.Sort(lines)
		return strings.Join(slices.Compact(lines), "\n")
	}
}

func (s *stage) deployments(job string) func() string {
	return func() string {
		var lines []string
		for _, d := range read[[]api.Deployment](s, "/v1/job/"+job+"/deployments") {
			total := d.TaskGroups["g"].DesiredTotal
			lines = append(lines, fmt.Sprintf("v%d %s of %d: %s", d.JobVersion, d.Status, total, d.StatusDescription))
		}
		slices.Sort(lines)
		return strings.Join(lines, "\n")
	}
}

// versions lists a job's, each with its count, and a star if it is stable.
func (s *stage) versions(job string) func() string {
	return func() string {
		var words []string
		for _, v := range read[api.JobVersionsResponse](s, "/v1/job/"+job+"/versions").Versions {
			star := map[bool]string{true: "*"}[*v.Stable]
			words = append(words, fmt.Sprintf("v%d=%d%s", *v.Version, *v.TaskGroups[0].Count, star))
		}
		return line(words...)
	}
}

func (s *stage) plan(job *api.Job) string {
	answer, _, err := s.api.Jobs().Plan(job, false, nil)
	if err != nil {
		return outcome(err)
	}
	words := []string{"fits"}
	if m := answer.FailedTGAllocs["g"]; m != nil {
		words = []string{fmt.Sprintf("evaluated=%d filtered=%v exhausted=%v more=%d",
			m.NodesEvaluated, m.ConstraintFiltered, m.DimensionExhausted, m.CoalescedFailures)}
	}
	for _, victim := range answer.Annotations.PreemptedAllocs {
		words = append(words, "evicts", victim.Name, fmt.Sprint("of ", answer.Annotations.DesiredTGUpdates["g"].Preemptions))
	}
	return line(words...)
}

func (s *stage) files(id, directory string) func() string {
	return func() string {
		var files []api.AllocFileInfo
		if _, err := s.api.Raw().Query("/v1/client/fs/ls/"+id+"?path="+directory, &files, nil); err != nil {
			return outcome(err)
		}
		var words []string
		for _, file := range files {
			if file.IsDir {
				words = append(words, file.Name+"/")
			} else {
				words = append(words, fmt.Sprintf("%s:%d", file.Name, file.Size))
			}
		}
		return line(words...)
	}
}

// modified is the time of a file, in nanoseconds.
func (s *stage) modified(id, directory, name string) int64 {
	s.Helper()
	for _, file := range read[[]api.AllocFileInfo](s, "/v1/client/fs/ls/"+id+"?path="+directory) {
		if file.Name == name {
			return file.ModTime.UnixNano()
		}
	}
	s.Fatalf("there is no %s in %s", name, directory)
	return 0
}
