package e2e

import (
	"errors"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

var diskFiles = []string{"alloc/data/table", "alloc/data/wal/1", "main/local/state"}

// These scripts run in the task's directory.
const (
	removeFiles   = "rm -rf ../alloc/data/* local/*"
	recreateFiles = removeFiles +
		"; mkdir ../alloc/data/wal; for f in alloc/data/table alloc/data/wal/1 main/local/state; do printf %s $f >../$f; done"
)

func (w *world) fillDisk(agent *testcluster.Agent, allocID string) {
	for _, name := range diskFiles {
		path := filepath.Join(agent.AllocDir(allocID), name)
		w.must(errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, []byte(name), 0o644)))
	}
}

func (w *world) diskFilled(agent *testcluster.Agent, allocID string) bool {
	for _, name := range diskFiles {
		if content, _ := os.ReadFile(filepath.Join(agent.AllocDir(allocID), name)); string(content) != name {
			return false
		}
	}
	return true
}

func (w *world) wantDiskFilled(agent *testcluster.Agent, allocID string) {
	w.t.Helper()
	if !w.diskFilled(agent, allocID) {
		w.t.Fatalf("allocation %s on %s lacks its files", allocID, agent.Name)
	}
}

// wantDisks checks each job's disk status in a drain's JSON.
func wantDisks(p *process, want map[string]string) {
	p.w.t.Helper()
	got := map[string]string{}
	for _, move := range decode[struct {
		Allocations []struct{ JobID, Disk string }
	}](p).Allocations {
		got[move.JobID] = move.Disk
	}
	if !maps.Equal(got, want) {
		p.w.t.Logf("disks: %v, want %v", got, want)
		p.fail("wrong disk statuses")
	}
}

// diskCase is a job whose task changes its disk once it has left n1.
type diskCase struct {
	id, onArrival, want string
	empty, broken       bool
	template            bool
}

// drainDisks judges the cases' disks twice: as they move, and after their tasks
// have certainly changed them.
func drainDisks(w *world, code int, cases ...diskCase) *process {
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	stop := w.latch("stop")
	want := map[string]string{}
	jobs := map[string]*api.Job{}
	w.setEligible(n2, false)
	for _, c := range cases {
		job := migrating(script(testcluster.ServiceJob(c.id, 1),
			except("n1", c.onArrival+"; touch arrived")+"; trap '"+stop.wait()+"; exit' INT TERM; while sleep 0.3; do :; done"))
		task := job.TaskGroups[0].Tasks[0]
		task.KillTimeout = new(30 * time.Second)
		if c.template {
			task.Templates = []*api.Template{{DestPath: new("local/config"), EmbeddedTmpl: new(`{{ env "NOMAD_ALLOC_ID" }}`)}}
		}
		w.submit(job)
		want[c.id] = c.want
		jobs[c.id] = job
	}
	for _, c := range cases {
		old := w.place(jobs[c.id])[0]
		if !c.empty {
			w.fillDisk(n1, old.ID)
		}
		if c.broken {
			w.must(n1.BreakDiskCopy(old.ID))
		}
	}
	w.setEligible(n2, true)
	awaitOnSpare := func(name string) {
		for _, job := range jobs {
			w.await(name+" of "+*job.ID, func() bool {
				live := w.live(job)
				if len(live) == 0 {
					return false
				}
				_, err := os.Stat(filepath.Join(n2.AllocDir(live[0].ID), name))
				return err == nil
			})
		}
	}

	drain := w.plainDrain("n1")
	awaitOnSpare("alloc/data")
	drain.keepsWaiting(time.Second)
	stop.open()
	wantDisks(drain.exits(code), want)
	awaitOnSpare("main/arrived")
	// The record would tell what the first look found.
	w.clearLedger()
	wantDisks(w.run(code, "node-drain-wait", "-json", "-monitor", "n1"), want)
	return drain
}

func TestDisksAreVerifiedWhateverTheirTasksDo(t *testing.T) {
	drainDisks(newWorld(t, 2), 0,
		diskCase{id: "appends", onArrival: "echo more >>../alloc/data/table", want: "verified"},
		diskCase{id: "removes", onArrival: removeFiles, want: "verified"},
		diskCase{id: "rewrites", onArrival: recreateFiles, want: "verified"},
		diskCase{id: "renames", onArrival: "cd ../alloc/data; mv wal old; mkdir wal; mv table old/1; cd -", want: "verified"},
		diskCase{id: "template", onArrival: ":", template: true, want: "verified"},
		diskCase{id: "empty", onArrival: ":", empty: true, template: true, want: "verified"},
	).omits("disk-at-risk")
}

func TestAFailedCopyIsLostWhateverTheTaskDoes(t *testing.T) {
	w := newWorld(t, 2)
	drain := drainDisks(w, 1,
		diskCase{id: "idles", onArrival: ":", broken: true, template: true, want: "lost"},
		diskCase{id: "recreates", onArrival: recreateFiles, broken: true, want: "lost"},
		diskCase{id: "sound", onArrival: ":", want: "verified"},
	)
	lost := drain.reason("disk-lost")
	w.wantDiskFilled(w.Clients[0], lost.AllocID)
	if advice := strings.Join(lost.Details, " "); !strings.Contains(advice, "alloc/"+lost.AllocID) ||
		!strings.Contains(advice, "Do not wipe") {
		drain.fail("it does not say where the data lies")
	}
}

func TestDisksAreJudgedThoughTheirAllocationsWereCollectedUnseen(t *testing.T) {
	w := newWorld(t, 2)
	n1 := w.Clients[0]
	sound := migrating(testcluster.ServiceJob("sound", 1))
	broken := migrating(testcluster.ServiceJob("broken", 1))
	w.fillDisk(n1, w.place(sound, n1)[0].ID)
	w.must(n1.BreakDiskCopy(w.place(broken, n1)[0].ID))
	behind, proxy := w.behindProxy(w.Servers[0])
	proxy.SetRewrite(func(answer *http.Response) error {
		if strings.HasSuffix(answer.Request.URL.Path, "/drain") {
			proxy.SetFault(testcluster.Status502)
		}
		return nil
	})

	drain := behind.plainDrain("n1").says(outageBegins)
	for _, job := range []*api.Job{sound, broken} {
		w.await("the move", func() bool {
			live := w.live(job)
			return len(live) == 1 && live[0].NodeID != n1.NodeID && live[0].ClientStatus == "running"
		})
	}
	w.await("the collection", func() bool {
		w.must(w.API.System().GarbageCollect())
		return len(w.allocations(sound))+len(w.allocations(broken)) == 2
	})
	proxy.SetRewrite(nil)
	proxy.SetFault(testcluster.None)
	wantDisks(drain.exits(1), map[string]string{"sound": "verified", "broken": "lost"})
}

func TestTheWaysInWhichNomadLosesADisk(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{Clients: []testcluster.Client{{GCDiskThreshold: 1}, {}}})
	collecting := w.Clients[0]
	plain := w.Clients[1]
	db := migrating(testcluster.ServiceJob("db", 1))
	w.place(db, collecting)
	// lose drains the job's node, lets the copy go wrong, and leaves the job on the other.
	lose := func(w *world, from, to *testcluster.Agent, sabotage func(drain *process, oldID string)) *process {
		old := w.live(db)[0]
		w.fillDisk(from, old.ID)
		agent := w.Servers[0]
		if from == collecting {
			agent = from
		}
		drain := w.with("NOMAD_ADDR="+agent.Addr).start("node-drain-wait", "-json", "-preflight=off", from.Name)
		sabotage(drain, old.ID)
		if drain.exits(1).reason("disk-lost").AllocID != old.ID || w.diskFilled(to, w.wantHealthy(db, 1)[0].ID) {
			drain.fail("the disk of " + old.ID + " should be the lost one")
		}
		return drain
	}

	w.sub("the old client collects it first", func(w *world) {
		w.must(plain.Signal(syscall.SIGSTOP))
		lose(w, collecting, plain, func(_ *process, oldID string) {
			w.await("the collector", func() bool {
				_, err := os.Stat(collecting.AllocDir(oldID))
				return err != nil
			})
			w.must(plain.Signal(syscall.SIGCONT))
		}).warning("disk-at-risk")
	})
	w.sub("placement is blocked first", func(w *world) {
		lose(w, plain, collecting, func(drain *process, _ string) {
			drain.says("did not arrive")
			w.setEligible(collecting, true)
		})
	})
	w.sub("the old agent is killed", func(w *world) {
		spare, err := w.AddClient(w.ctx(), testcluster.Client{})
		w.must(err)
		w.setEligible(collecting, false)
		db = migrating(testcluster.ServiceJob("other", 1))
		w.place(db, spare)
		w.setEligible(plain, true)
		w.must(plain.Signal(syscall.SIGSTOP))
		lose(w, spare, plain, func(drain *process, _ string) {
			drain.says("is copying its disk")
			w.must(errors.Join(spare.Kill(), plain.Signal(syscall.SIGCONT)))
		})
	})
}
