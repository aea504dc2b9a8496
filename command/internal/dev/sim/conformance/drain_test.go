package conformance

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

const migrated = "alloc is being migrated"

func database() *api.Job {
	job := service("db", 1)
	job.TaskGroups[0].EphemeralDisk = &api.EphemeralDisk{SizeMB: new(10), Sticky: new(true), Migrate: new(true)}
	return job
}

// inheritedDisk reports whether an allocation's data is older than its task.
func (s *stage) inheritedDisk(a *api.Allocation) bool {
	s.becomes(s.files(a.ID, "alloc/data"), "state:36")
	setup := a.TaskStates["main"].Events[1].Time
	inherited := s.modified(a.ID, "alloc/data", "state") <= setup
	if inherited {
		// The copy has brought the task's directory too.
		s.is(read[api.AllocFileInfo](s, "/v1/client/fs/stat/"+a.ID+"?path=/").ModTime.UnixNano() <= setup, "true")
	}
	return inherited
}

func TestDrain(t *testing.T) {
	play(t, setting{nodes: 2}, func(s *stage) {
		s.setEligible("n2", false)
		s.register(database(), testcluster.SystemJob("logs"))
		s.becomes(s.allocations("db"), "n1 v0 run/running healthy")
		s.becomes(s.deployments("db"), "v0 successful of 1: Deployment completed successfully")
		old := s.allocationsOf("db")[0]
		s.is(s.inheritedDisk(old), "false")
		s.is(s.files(old.ID, "alloc")(), "data/ logs/ tmp/")
		s.is(s.files(old.ID, "alloc/none")(), "404 open /alloc/none: no such file or directory")

		// With room, the replacement is linked and gets the disk.
		s.setEligible("n2", true)
		s.drain("n1", within(time.Hour))
		s.becomes(s.allocations("db"), "n1 v0 stop/complete healthy migrate next "+migrated, "n2 v0 run/running healthy previous")
		s.becomes(s.node("n1"), "ready ineligible last=complete map[]")
		s.becomes(s.evaluations("db", "node-drain"), "node-drain complete")
		s.is(s.task(old.ID)(), "dead finished started restarts=0: Received, Task Setup, Started, Killing, Terminated, Killed")
		s.is(s.inheritedDisk(s.allocationsOf("db")[1]), "true")
		s.is(s.files(old.ID, "alloc/data")(), "state:36")
		s.becomes(func() string {
			a := s.allocationsOf("logs")[0]
			return line(a.NodeName, a.DesiredStatus, a.ClientStatus, a.DesiredDescription)
		}, "n1 stop complete alloc not needed as node is tainted")

		// Without, the drain completes with the job down. Link and data are lost.
		s.drain("n2", within(time.Hour))
		s.becomes(s.node("n2"), "ready ineligible last=complete map[]")
		s.becomes(s.evaluations("db", "node-drain", "queued-allocs"),
			"node-drain complete", "node-drain complete blocks failures", "queued-allocs blocked failures previous")
		s.is(s.events("n2"), "Node registered", "Node marked as ineligible for scheduling", "Node marked as eligible for scheduling",
			"Node drain strategy set", "Node drain complete")
		must(s.T, s.api.System().GarbageCollect())
		s.becomes(s.allocations("db"))
		s.is(s.files(old.ID, "alloc/data")(), `404 Unknown allocation "ID"`)
		s.setEligible("n1", true)
		s.becomes(s.allocations("db"), "n1 v0 run/running healthy")
		s.is(s.inheritedDisk(s.allocationsOf("db")[0]), "false")
		s.is(s.evaluations("db", "node-drain")())
	})
}

func TestDrainThatWaits(t *testing.T) {
	play(t, setting{nodes: 2}, func(s *stage) {
		s.setEligible("n2", false)
		s.register(batch("work"), service("web", 2))
		s.becomes(s.allocations("work"), "n1 v0 run/running")
		s.becomes(s.deployments("web"), "v0 successful of 2: Deployment completed successfully")

		// With no room, one of two is stopped, and the drain waits.
		options := within(time.Hour)
		options.Meta = map[string]string{"a": "1"}
		s.drain("n1", options)
		s.is(put(s.api, "/v1/node/"+s.nodeID("n1")+"/eligibility", api.NodeUpdateEligibilityRequest{Eligibility: "eligible"}),
			"500 can not set node's scheduling eligibility to eligible while it is draining")
		s.drain("n1", within(0))
		s.is(s.node("n1")(), "ready ineligible deadline=0s last=draining map[a:1]")
		s.becomes(s.allocations("web"), "n1 v0 run/running healthy", "n1 v0 stop/complete healthy migrate "+migrated)
		s.sleep(2 * time.Second)
		s.drain("n1", api.DrainOptions{Meta: map[string]string{"b": "2"}})
		s.is(s.node("n1")(), "ready ineligible last=canceled map[b:2]")
		s.is(s.allocations("web")(), "n1 v0 run/running healthy", "n1 v0 stop/complete healthy migrate "+migrated)

		// A stop on an ineligible node does what the drainer does.
		s.setEligible("n2", true)
		for _, a := range s.allocationsOf("web") {
			if a.NodeName == "n1" && a.DesiredStatus == "run" {
				s.is(put(s.api, "/v1/allocation/"+a.ID+"/stop", nil), "ok")
			}
		}
		s.becomes(s.allocations("web"),
			"n1 v0 stop/complete healthy migrate "+migrated, "n1 v0 stop/complete healthy migrate next "+migrated,
			"n2 v0 run/running healthy", "n2 v0 run/running healthy previous")

		// The deadline kills batch work, which is not run again.
		s.drain("n1", within(time.Second))
		s.becomes(s.allocations("work"), "n1 v0 stop/complete migrate "+migrated)
		s.is(s.events("n1"), "Node registered", "Node drain strategy set", "Node drain strategy updated", "Node drain disabled",
			"Node drain strategy set", "Node drain complete true")
		s.becomes(func() string { return *read[api.Job](s, "/v1/job/work").Status }, "dead")
	})
}
