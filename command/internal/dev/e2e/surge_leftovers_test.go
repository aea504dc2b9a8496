package e2e

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestWhatAKilledSurgeLeaves(t *testing.T) {
	w := newWorld(t, 3)
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	n3 := w.Clients[2]
	kill := func(p *process) {
		p.signal(os.Kill)
		<-p.ended
	}
	w.scene("its reschedule policy, in a group with a scaling policy", func(w *world) {
		job := prestart(testcluster.ServiceJob("scaled", 1), except("n1", "mkdir "+w.latch("scaled").path+" && exit 1; sleep 3600"))
		job.TaskGroups[0].Scaling = &api.ScalingPolicy{Enabled: new(false), Min: new(int64(1)), Max: new(int64(3))}
		w.place(job, n1)
		began := w.currentVersion(job)
		registers := func(path string) bool { return path == "/v1/job/scaled" }
		w.wantSame("killed", w.killedAfter(1, registers, "node-drain-wait", "-max-reschedules=0", "-surge=scaled", "n1"), true)
		w.run(0, "node-restore", "n1")
		w.wantAsItBegan(job, began)
	})
	w.scene("a replacement that is not healthy", func(w *world) {
		if !w.AtLeast("1.4") {
			w.t.Skip("Nomad 1.3 refuses a progress_deadline of 0")
		}
		// Only the second instance of index 0 waits, and it then fails.
		fail := w.latch("fail")
		job := prestart(testcluster.ServiceJob("web", 1), except("n1", `[ $NOMAD_ALLOC_INDEX = 1 ] || { `+fail.wait()+"; exit 1; }"))
		job.TaskGroups[0].Update.AutoRevert = new(true)
		job.TaskGroups[0].Update.ProgressDeadline = new(time.Duration(0))
		w.place(job, n1)
		w.run(0, "job-wait", "web")
		w.setEligible(n3, false)
		first := w.drainJSON("n1", "-surge=web").says("replaced by")
		kill(first)
		w.setEligible(n3, true)

		// Another node's surge must not stop the extra instance, which alone serves.
		other := w.drainJSON("n2", "-surge=web", "-preflight=off").says(`still surged for node "n1"`)
		w.wantCount(job, 2)
		kill(other)

		w.run(0, "node-restore", "n1")
		w.wantCount(job, 1)
		lowered := *w.currentVersion(job).Version
		fail.open()
		w.await("the deployment to fail", func() bool {
			deployments, _, err := w.API.Jobs().Deployments("web", false, nil)
			w.must(err)
			return deployments[0].JobVersion > lowered || (deployments[0].JobVersion == lowered && deployments[0].Status == "failed")
		})
		w.wantCount(job, 1)
	})
	w.scene("two runs that each have one of two leases", func(w *world) {
		slow := w.latch("slow")
		a := prestart(testcluster.ServiceJob("a", 2), except("n1", except("n2", slow.wait())))
		b := prestart(testcluster.ServiceJob("b", 2), except("n1", except("n2", slow.wait())))
		for _, job := range []*api.Job{a, b} {
			job.Spreads = []*api.Spread{{Attribute: "${node.unique.name}", Weight: new(int8(100))}}
			placed := w.place(job, n1, n2)
			w.wantSame("on different nodes", placed[0].NodeID != placed[1].NodeID, true)
		}
		owner := w.drainJSON("n1", "-preflight=off", "-surge=b").says(`is starting on "n3"`)
		second := w.drainJSON("n2", "-preflight=off", "-surge=a", "-surge=b").says("is surging")
		second.signal(syscall.SIGSTOP)
		kill(owner)
		slow.open()
		again := w.drainJSON("n1", "-preflight=off", "-surge=a", "-surge=b").says("is surging")
		second.signal(syscall.SIGCONT)
		second.says(`of job "b" from 2 to 3`)
		kill(again)
		second.exits(0)
		w.wantCount(a, 2)
		w.wantCount(b, 2)
	})
}

func TestASurgeThatWaitedPlansAgain(t *testing.T) {
	w := newWorld(t, 3)
	slow := w.latch("slow")
	job := prestart(testcluster.ServiceJob("web", 2), except("n1", except("n2", slow.wait())))
	job.Spreads = []*api.Spread{{Attribute: "${node.unique.name}", Weight: new(int8(100))}}
	placed := w.place(job, w.Clients[0], w.Clients[1])
	w.wantSame("on different nodes", placed[0].NodeID != placed[1].NodeID, true)
	first := w.drainJSON("n1", "-surge=web").says(`is starting on "n3"`)
	second := w.drainJSON("n2", "-surge=web", "-preflight=strict").says("is surging")
	w.place(testcluster.ServiceJob("tied", 1).Constrain(api.NewConstraint("${node.unique.name}", "=", "n2")))
	slow.open()
	first.exits(0)
	second.exits(2).omits("Raising")
	w.wantInService(w.Clients[1], true)
	w.wantCount(job, 2)
}

func TestStatusShowsTheRestBesideAnUnreadableRecord(t *testing.T) {
	w := newWorld(t, 1)
	w.place(testcluster.ServiceJob("web", 1))
	w.setEligible(w.Clients[0], false)
	_, _, err := w.API.Jobs().Scale("web", "g", nil, "", false, map[string]any{"nomad-ext.lease": `{"Version":9}`}, nil)
	w.must(err)
	if w.AtLeast("1.4") {
		for _, path := range []string{"claim", "turns/default", "queues/default/a"} {
			_, _, err = w.API.Variables().Create(&api.Variable{Path: "nomad-ext/roll/" + path, Items: api.VariableItems{"version": "9"}},
				nil)
			w.must(err)
		}
	}
	p := w.run(0, "status", "-json")
	p.warning("record-unreadable")
	w.wantSame("nodes", len(decode[statusDocument](p).Nodes), 1)
}
