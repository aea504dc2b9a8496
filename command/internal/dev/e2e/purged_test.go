package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestAPurgedJobsTaskKeepsItsNodeUnsafe(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 2)})
	n1 := w.Clients[0]

	w.scene("on the node's own machine", func(w *world) {
		exit := w.latch("here")
		db := lingering(testcluster.ServiceJob("db", 1), exit)
		w.place(db, n1)
		w.deregister(db, true)
		drain := w.with("NOMAD_ADDR=" + n1.Addr).drainJSON("-self").keepsWaiting(3 * time.Second)
		exit.open()
		drain.exits(0).omits("stop-unseen")
	})

	w.scene("silent in its group's shutdown_delay", func(w *world) {
		const delay = 12 * time.Second
		db := testcluster.ServiceJob("slow", 1)
		db.TaskGroups[0].ShutdownDelay = new(delay)
		db.TaskGroups[0].Services = []*api.Service{{Name: "slow", Provider: "nomad"}}
		w.place(db, n1)
		afar := w.as(strings.Replace(w.policy("operator"), `agent { policy = "read" }`, "", 1))
		// The client's last report must be from before the purge, and the purge of some age.
		time.Sleep(2 * time.Second)
		purgedAt := time.Now()
		w.deregister(db, true)
		time.Sleep(5 * time.Second)
		if drain := afar.drainJSON("n1").exits(0); time.Since(purgedAt) < delay {
			drain.fail("it ended while the task could still run")
		}
	})

	w.scene("while a long move pushes it out of the servers' events", func(w *world) {
		exit := w.latch("long")
		defer exit.open()
		db := lingering(testcluster.ServiceJob("long", 1), exit)
		db.TaskGroups[0].Tasks[0].KillTimeout = new(8 * time.Second)
		moved := w.latch("moved")
		w.place(prestart(testcluster.ServiceJob("web", 1), except("n1", moved.wait())), n1)
		w.place(db, n1)
		afar := w.as(strings.Replace(w.policy("operator"), `agent { policy = "read" }`, "", 1))
		w.deregister(db, true)
		drain := afar.drainJSON("n1").says("replaced by")
		for i := range 110 {
			policy := &api.ACLPolicy{Name: "noise", Description: fmt.Sprint(i), Rules: `node { policy = "read" }`}
			_, err := w.API.ACLPolicies().Upsert(policy, nil)
			w.must(err)
		}
		moved.open()
		drain.exits(0)
		if w.AtLeast("1.8") {
			drain.says("longest shutdown (11s)")
		}
	})

	w.scene("without sight of it", func(w *world) {
		exit := w.latch("afar")
		defer exit.open()
		db := lingering(testcluster.ServiceJob("far", 1), exit)
		const killTimeout = 8 * time.Second
		db.TaskGroups[0].Tasks[0].KillTimeout = new(killTimeout)
		w.place(db, n1)
		afar := w.as(strings.Replace(w.policy("operator"), `agent { policy = "read" }`, "", 1))
		purgedAt := time.Now()
		w.deregister(db, true)
		drain := afar.drainJSON("n1").exits(0)
		if time.Since(purgedAt) < killTimeout {
			drain.fail("it ended while the task could still run")
		}
		if w.AtLeast("1.8") {
			drain.says("longest shutdown (11s)")
		}
	})
}
