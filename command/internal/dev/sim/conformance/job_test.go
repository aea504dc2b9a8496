package conformance

import (
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

const succeeded = "Deployment completed successfully"

func atPort(port int) []*api.NetworkResource {
	return []*api.NetworkResource{{ReservedPorts: []api.Port{{Label: "http", Value: port}}}}
}

func TestVersions(t *testing.T) {
	play(t, setting{nodes: 1}, func(s *stage) {
		scale := func(job string, count int64, index uint64) string {
			request := api.ScalingRequest{Count: &count, Target: map[string]string{"Group": "g"}, JobModifyIndex: index}
			return put(s.api, "/v1/job/"+job+"/scale", request)
		}
		revert := func(version, current uint64) string {
			return put(s.api, "/v1/job/web/revert", api.JobRevertRequest{JobID: "web", JobVersion: version, EnforcePriorVersion: &current})
		}
		s.register(service("web", 1))
		s.becomes(s.versions("web"), "v0=1*")
		s.register(service("web", 1))
		s.is(scale("web", 2, 1), "500 Enforcing job modify index: job exists with conflicting job modify index:")

		// Scaling updates in place, and a revert stops the highest number.
		s.is(scale("web", 2, 0), "ok")
		s.becomes(s.deployments("web"), "v0 successful of 1: "+succeeded, "v1 successful of 2: "+succeeded)
		s.is(s.allocations("web")(), "n1 v1 run/running healthy", "n1 v1 run/running healthy")
		s.is(revert(0, 0), "500 Current job has version 1; enforcing version 0")
		s.is(revert(1, 1), "500 can't revert to current version")
		s.is(revert(0, 1), "ok")
		s.becomes(s.versions("web"), "v2=1* v1=2* v0=1*")
		s.becomes(s.allocations("web"), "n1 v1 stop/complete healthy alloc not needed due to job update", "n1 v2 run/running healthy")
		s.is(s.allocationsOf("web")[0].DesiredStatus, "run")
		events := read[api.JobScaleStatusResponse](s, "/v1/job/web/scale").TaskGroups["g"].Events
		s.is([]any{len(events), *events[0].Count, events[0].PreviousCount}, "[1 2 1]")

		// New metadata replaces an instance. One that does not fit leaves it alone.
		s.register(service("web", 1).SetMeta("release", "2"))
		s.becomes(s.versions("web"), "v3=1* v2=1* v1=2* v0=1*")
		huge := service("web", 1)
		huge.TaskGroups[0].Tasks[0].Resources.MemoryMB = new(2 * memoryMB)
		s.register(huge)
		s.becomes(s.evaluations("web", "queued-allocs"), "queued-allocs blocked failures previous")
		s.is(s.allocations("web")(), "n1 v1 stop/complete healthy alloc not needed due to job update",
			"n1 v2 stop/complete healthy next alloc is being updated due to job update", "n1 v3 run/running healthy previous")
		s.is(scale("web", 2, 0), "400 job scaling blocked due to active deployment")
		for _, d := range read[[]api.Deployment](s, "/v1/job/web/deployments") {
			want := map[bool]string{true: "ok", false: "500 can't fail terminal deployment"}[d.JobVersion == 4]
			s.is(put(s.api, "/v1/deployment/fail/"+d.ID, api.DeploymentFailRequest{DeploymentID: d.ID}), want)
		}

		// Six versions are kept, the newest stable one among them.
		for release := range 6 {
			s.register(huge.SetMeta("release", fmt.Sprint(release)))
		}
		s.is(s.versions("web")(), "v10=1 v9=1 v8=1 v7=1 v6=1 v3=1*")
		s.is(revert(0, 10), `500 job "web" in namespace "default" at version 0 not found`)
		plans(s)

		_, _, err := s.api.Jobs().Deregister("web", true, nil)
		must(s.T, err)
		s.is(s.allocations("web")())
	})
}

// plans needs one node with one allocation.
func plans(s *stage) {
	sized := func(job *api.Job, megabytes int) *api.Job {
		job.TaskGroups[0].Tasks[0].Resources.MemoryMB = &megabytes
		return job
	}
	s.is(s.plan(sized(service("trial", 2), 400)), "fits")
	s.is(s.plan(sized(service("trial", 5), 400)), "evaluated=1 filtered=map[] exhausted=map[memory:1] more=2")
	s.is(s.plan(service("trial", 1).Constrain(api.NewConstraint("${node.unique.name}", "!=", "n1"))),
		"evaluated=1 filtered=map[${node.unique.name} != n1:1] exhausted=map[] more=0")
	s.is(s.plan(service("trial", 2).Constrain(api.NewConstraint("", "distinct_hosts", "true"))),
		"evaluated=1 filtered=map[distinct_hosts:1] exhausted=map[] more=0")
	static := service("trial", 2)
	static.TaskGroups[0].Networks = atPort(testcluster.StaticPort)
	s.is(s.plan(static), "evaluated=1 filtered=map[] exhausted=map[network: reserved port collision http=9100:1] more=0")
	urgent := sized(testcluster.SystemJob("trial"), memoryMB)
	urgent.Priority = new(90)
	s.is(s.plan(urgent), "fits evicts web.g[0] of 1")
	s.is(get(s.api, "/v1/job/trial"), "404 job not found")
}

func TestFailures(t *testing.T) {
	play(t, setting{nodes: 1}, func(s *stage) {
		crash := service("crash", 1)
		group := crash.TaskGroups[0]
		group.Update.MaxParallel = new(0)
		group.Migrate.MinHealthyTime = new(time.Minute)
		group.ReschedulePolicy = &api.ReschedulePolicy{
			Attempts: new(1), Interval: new(time.Hour), Delay: new(5 * time.Second), Unlimited: new(false),
		}
		s.register(crash, batch("once"))
		s.becomes(s.allocations("crash"), "n1 v0 run/failed follow-up")
		s.becomes(s.evaluations("crash", "alloc-failure", "alloc-reschedule"),
			"alloc-failure complete", "alloc-reschedule pending delayed previous")
		s.is(s.task(s.allocationsOf("crash")[0].ID)(),
			"dead failed finished started restarts=0: Received, Task Setup, Started, Terminated, Not Restarting")
		s.is(s.versions("crash")(), "v0=1")
		s.becomes(s.allocations("once"), "n1 v0 run/complete")
		s.is(s.task(s.allocationsOf("once")[0].ID)(), "dead finished started restarts=0: Received, Task Setup, Started, Terminated")
		s.becomes(s.allocations("crash"),
			"n1 v0 run/failed previous rescheduled",
			"n1 v0 stop/failed follow-up next")
		s.becomes(func() string { return *read[api.Job](s, "/v1/job/crash").Status }, "dead")
		must(s.T, s.api.System().GarbageCollect())
		s.becomes(func() string { return get(s.api, "/v1/job/once") }, "404 job not found")
	})
}

func TestChecksAndRestarts(t *testing.T) {
	play(t, setting{nodes: 1, acl: true}, func(s *stage) {
		port, sicken := s.listen("web")
		job := service("web", 1)
		group := job.TaskGroups[0]
		group.Update.HealthCheck = new("checks")
		group.Migrate.HealthCheck = new("checks")
		group.Migrate.HealthyDeadline = new(2 * time.Second)
		group.Networks = atPort(port)
		group.Services = []*api.Service{{Name: "web", Provider: "nomad", PortLabel: "http", Checks: []api.ServiceCheck{
			{Name: "alive", Type: "tcp", Interval: time.Second, Timeout: time.Second},
		}}}
		s.register(job)
		s.becomes(s.versions("web"), "v0=1*")
		id := s.allocationsOf("web")[0].ID
		client := "/v1/client/allocation/" + id
		checks := func() (text string) {
			for _, c := range read[api.AllocCheckStatuses](s, client+"/checks") {
				text += line(c.Service, c.Check, c.Mode, c.Status, fmt.Sprint(time.Since(time.Unix(c.Timestamp, 0)) < time.Minute))
			}
			return text
		}
		s.is(checks(), "web alive healthiness success true")

		probe := api.AllocSignalRequest{Task: "no/task", Signal: "none"}
		s.is(put(s.api, client+"/signal", probe), "500 Task not found")
		s.is(put(s.reader(), client+"/signal", probe), "403 Permission denied")
		s.is(put(s.reader(), "/v1/allocation/"+id+"/stop", nil), "403 Permission denied")
		s.is(get(s.reader(), "/v1/client/fs/ls/"+id), "403 Permission denied")
		s.is(put(s.api, client+"/restart", api.AllocationRestartRequest{}), "ok")
		s.becomes(s.task(id),
			"running started restarts=1: Received, Task Setup, Started, Restart Signaled, Terminated, Restarting, Started")

		// A verdict is given once.
		sicken()
		s.becomes(checks, "web alive healthiness failure true")
		s.is(s.allocations("web")(), "n1 v0 run/running healthy")
		s.is(put(s.api, "/v1/allocation/"+id+"/stop", nil), "ok")
		s.becomes(s.allocations("web"), "n1 v0 run/running previous unhealthy", "n1 v0 stop/complete healthy migrate next "+migrated)
		s.is(get(s.reader(), client+"/stats?task=none"), "ok")
		s.is(checks())
	})
}
