//go:build stack

package e2e

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/stack"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestStackDocker(t *testing.T) {
	w, s := newStack(t, stack.Config{Cluster: twoClients(), Docker: true})
	n1 := w.Clients[0]
	n2 := w.Clients[1]

	w.scene("a container's disk follows it", func(w *world) {
		job := migrating(script(testcluster.ServiceJob("db", 1), "echo ${node.unique.name} >>/alloc/data/homes; exec sleep 3600"))
		w.place(s.InContainer(job, stack.BaseImage), n1)

		w.run(0, "node-drain-wait", "n1")
		w.wantEmpty(n1)
		containers, err := s.Dockers[0].Running(w.ctx())
		w.must(err)
		w.wantSame("the containers on n1", containers, []string{})
		homes, err := os.ReadFile(filepath.Join(n2.AllocDir(w.wantHealthy(job, 1)[0].ID), "alloc/data/homes"))
		w.must(err)
		w.wantSame("the disk", string(homes), "n1\nn2\n")
	})

	w.scene("a missing image ends the wait", func(w *world) {
		w.must(s.Dockers[0].Import(w.ctx(), s.Registry.Image("rare")))
		job := rescheduling(s.InContainer(testcluster.ServiceJob("web", 1), "rare"), -1)
		w.place(job, n1)

		w.drainJSON("n1").exits(1).says("Failed to pull", "manifest unknown", "the replacement of").reason("alloc-failed")
		w.wantRunsOn(job, n1)
		if n := len(w.allocations(job)); n > 4 {
			w.t.Fatalf("the wait ended only after %d allocations", n)
		}
	})

	w.scene("an empty log is said to be empty", func(w *world) {
		w.submit(rescheduling(s.InContainer(testcluster.BatchJob("mute", "exit 3"), stack.BaseImage), 0))
		w.run(1, "job-wait", "mute").says("is empty")
	})

	w.sub("a container outlives dockerd", func(w *world) {
		job := s.InContainer(testcluster.ServiceJob("web", 1), stack.BaseImage)
		first := w.place(rescheduling(job, -1), n1)[0]
		w.setEligible(n1, false)
		s.Dockers[0].Crash()
		w.await("Nomad to give the task up", func() bool { return w.fullAllocation(first.ID).ClientStatus == "failed" })
		w.setEligible(n1, true)
		w.sendDrain(n1, anHourToDrain())

		w.drainJSON("n1").exits(1).reason("task-may-run")
		warning := w.drainJSON("n1", "-anytime=*").exits(0).warning("task-may-run")
		w.wantSame("the allocation", warning.AllocID, first.ID)
	})
}

func TestStackDockerDoesNotComeBack(t *testing.T) {
	w, s := newStack(t, stack.Config{Cluster: testcluster.Config{Clients: make([]testcluster.Client, 1)}, Docker: true})
	n1 := w.Clients[0]
	rebootWithoutDocker := func() {
		w.run(0, "node-drain-wait", "n1")
		w.must(n1.Kill())
		s.Dockers[0].Stop()
		w.must(n1.Restart(w.ctx()))
		w.await("the node to register without Docker", func() bool { return !w.node(n1).Drivers["docker"].Detected })
	}

	rebootWithoutDocker()
	restore := w.start("node-restore", "n1").says(`"docker"`).keepsWaiting(2 * time.Second)
	w.wantInService(n1, false)
	w.must(s.Dockers[0].Start(w.ctx()))
	// Nomad would look for dockerd again only after half a minute.
	w.must(n1.Restart(w.ctx()))
	restore.exits(0)
	w.wantInService(n1, true)
	w.wantSame("Docker's health", w.node(n1).Drivers["docker"].Healthy, true)

	rebootWithoutDocker()
	w.run(1, "node-restore", "-timeout=3s", "n1").says(`"docker"`)
	w.wantInService(n1, false)
	w.run(0, "node-restore", "-force", "n1")
	w.wantInService(n1, true)
}
