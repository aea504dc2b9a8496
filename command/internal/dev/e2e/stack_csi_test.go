//go:build stack

package e2e

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/stack"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

const (
	singleWriter = api.CSIVolumeAccessModeSingleNodeWriter
	multiWriter  = api.CSIVolumeAccessModeMultiNodeMultiWriter
	multiReader  = api.CSIVolumeAccessModeMultiNodeReader
)

var (
	// blockStorage needs a controller, as a cloud's disks do, and fileStorage none.
	blockStorage = stack.Plugin{ID: "blocks", Attaches: true}
	fileStorage  = stack.Plugin{ID: "files"}
)

// runBlockStorage runs a node plugin everywhere, and one controller.
func (w *world) runBlockStorage(s *stack.Stack, controllerOn *testcluster.Agent) (mounter, controller *api.Job) {
	w.t.Helper()
	mounter = s.AsPlugin(testcluster.SystemJob("mounter"), blockStorage, api.CSIPluginTypeNode)
	controller = s.AsPlugin(testcluster.ServiceJob("controller", 1), blockStorage, api.CSIPluginTypeController)
	w.place(mounter)
	w.place(controller, controllerOn)
	w.awaitPlugin(blockStorage, len(w.Clients), 1)
	return mounter, controller
}

func (w *world) runFileStorage(s *stack.Stack) *api.Job {
	w.t.Helper()
	mounter := s.AsPlugin(testcluster.SystemJob("mounter"), fileStorage, api.CSIPluginTypeNode)
	w.place(mounter)
	w.awaitPlugin(fileStorage, len(w.Clients), 0)
	return mounter
}

// database is a service on a new volume of its name, where it notes each node that it runs on.
func (w *world) database(s *stack.Stack, name string, plugin stack.Plugin) *api.Job {
	w.t.Helper()
	w.must(s.CreateVolume(name, plugin, singleWriter))
	job := script(testcluster.ServiceJob(name, 1), "echo ${node.unique.name} >>/data/homes; exec sleep 3600")
	return stack.WithCSIVolume(job, name, singleWriter)
}

func (w *world) wantHomes(s *stack.Stack, volume, want string) {
	w.t.Helper()
	homes, err := os.ReadFile(filepath.Join(s.Storage.DataDir(volume), "homes"))
	w.must(err)
	w.wantSame("the nodes that wrote to "+volume, string(homes), want)
}

// wantRunsOn checks that a job has a live allocation on a node.
func (w *world) wantRunsOn(job *api.Job, node *testcluster.Agent) {
	w.t.Helper()
	for _, a := range w.live(job) {
		if a.NodeID == node.NodeID {
			return
		}
	}
	w.t.Fatalf("job %s does not run on %s", *job.ID, node.Name)
}

func TestStackPluginsOutlastVolumes(t *testing.T) {
	config := twoClients()
	config.ACL = true
	w, s := newStack(t, stack.Config{Cluster: config})
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	mounter, _ := w.runBlockStorage(s, n2)
	w.place(w.database(s, "db", blockStorage), n1)
	w.wantMounted(s, "db", n1)
	w.must(s.Storage.Hold(stack.Unmount, n1))
	w.must(s.Storage.Hold(stack.Detach, n2))
	operator := w.as(w.policy("plain drain"))

	first := operator.start("node-drain-wait", "-guard=false", "-until=stopped", "n1")
	w.awaitCall(s, stack.Unmount.Began("db", n1))
	first.says(`Volume "db" is being unmounted`, "keeps its system jobs up").keepsWaiting(4 * time.Second)
	w.wantRunsOn(mounter, n1)

	// Another process goes on from there, and an onlooker waits for it too.
	first.signal(os.Kill)
	second := operator.start("node-drain-wait", "-guard=false", "n1")
	onlooker := operator.start("node-drain-wait", "-monitor", "-until=stopped", "n1")
	w.must(s.Storage.Mend(stack.Unmount, n1))
	w.awaitCall(s, stack.Detach.Began("db", n1))
	onlooker.keepsWaiting(4 * time.Second)
	w.wantRunsOn(mounter, n1)

	w.must(s.Storage.Mend(stack.Detach, n2))
	onlooker.exits(0)
	w.wantReleased(s, "db", n1)
	w.wantEmpty(n1)
	second.exits(0).says(`Volume "db" is unmounted, detached and released`).omits("Warning: Volume")
	w.wantCallOrder(s, stack.Unmount.Ended("db", n1), stack.Detach.Began("db", n1), stack.Mount.Began("db", n2))
	w.wantHomes(s, "db", "n1\nn2\n")
	operator.run(0, "node-drain-wait", "-guard=false", "n1")

	// The node is back only once its new plugin has reported.
	w.must(s.Storage.Hold(stack.PluginStart, n1))
	restore := operator.start("node-restore", "n1").says(`plugin "blocks" is not yet healthy`)
	waiters := []*process{
		restore,
		w.start("job-wait", "mounter"),
		w.as(`namespace "default" { capabilities = ["read-job", "list-jobs"] }`).start("job-wait", "mounter"),
	}
	for _, waiter := range waiters {
		waiter.says(`plugin "blocks" is not yet healthy`).keepsWaiting(time.Second)
	}
	w.must(s.Storage.Mend(stack.PluginStart, n1))
	restore.exits(0)
	report := w.node(n1).CSINodePlugins[blockStorage.ID]
	w.wantSame("the plugin's health and its allocation's status",
		[]any{report.Healthy, w.fullAllocation(report.AllocID).ClientStatus}, []any{true, "running"})
	waiters[1].exits(0).omits("may not know")
	waiters[2].exits(0).says("may not know")
}

func TestStackEveryKindOfVolumeUser(t *testing.T) {
	w, s := newStack(t, stack.Config{Cluster: twoClients()})
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	w.runBlockStorage(s, n2)
	modes := map[string]api.CSIVolumeAccessMode{
		"logs": multiWriter, "models": multiReader, "scratch": singleWriter, "shard[0]": singleWriter,
	}
	for id, mode := range modes {
		w.must(s.CreateVolume(id, blockStorage, mode))
	}
	sharded := stack.WithCSIVolume(testcluster.ServiceJob("sharded", 1), "shard", singleWriter)
	sharded.TaskGroups[0].Volumes["data"].PerAlloc = true
	w.place(stack.WithCSIVolume(testcluster.SystemJob("shipper"), "logs", multiWriter))
	w.placeTogether(n1, sharded,
		stack.WithCSIVolume(testcluster.ServiceJob("readers", 2), "models", multiReader),
		stack.WithCSIVolume(testcluster.BatchJob("cruncher", "exec sleep 3600"), "scratch", singleWriter))
	for id := range modes {
		w.wantMounted(s, id, n1)
	}
	w.must(s.Storage.Delay(stack.Unmount, n1, 2*time.Second))

	// The deadline stops the batch job, and must not stop the plugin with it.
	w.run(0, "node-drain-wait", "-until=stopped", "-deadline=20s", "-anytime=cruncher", "n1")
	w.wantEmpty(n1)
	for id := range modes {
		w.wantReleased(s, id, n1)
	}
}

func TestStackFailingUnmount(t *testing.T) {
	w, s := newStack(t, stack.Config{Cluster: twoClients()})
	n1 := w.Clients[0]
	mounter := w.runFileStorage(s)
	w.place(w.database(s, "db", fileStorage), n1)
	w.must(s.Storage.Fail(stack.Unmount, n1))

	// Nomad releases the claim, so only the node's events tell.
	p := w.run(1, "node-drain-wait", "-json", "-force", "n1").says("the storage is out of order")
	p.reason("volume-mounted")
	w.wantMounted(s, "db", n1)
	w.wantRunsOn(mounter, n1)

	// A rerun knows of it though the node's events have forgotten it.
	for range 6 {
		w.sendDrain(n1, &api.DrainOptions{DrainSpec: &api.DrainSpec{Deadline: time.Hour, IgnoreSystemJobs: true}})
		w.await("the drain's end", func() bool { return w.node(n1).DrainStrategy == nil })
	}
	rerun := w.drainJSON("n1").says("the storage is out of order").keepsWaiting(time.Second)

	w.must(s.Storage.Mend(stack.Unmount, n1))
	rerun.exits(0)
	w.wantReleased(s, "db", n1)
	w.wantEmpty(n1)
}

func TestStackSomebodyElsesDrainCutsAnUnmountOff(t *testing.T) {
	w, s := newStack(t, stack.Config{Cluster: twoClients()})
	n1 := w.Clients[0]
	w.runFileStorage(s)
	w.must(s.CreateVolume("db", fileStorage, singleWriter))
	job := script(testcluster.ServiceJob("db", 1),
		"trap 'until [ -e /data/go ]; do sleep 0.2; done; exit 0' INT TERM; while :; do sleep 0.3; done")
	stack.WithCSIVolume(job, "db", singleWriter)
	job.TaskGroups[0].Tasks[0].KillTimeout = new(30 * time.Second)
	w.place(job, n1)
	w.must(s.Storage.Hold(stack.Unmount, n1))

	w.sendDrain(n1, anHourToDrain())
	p := w.drainJSON("n1").says("without waiting for unmounts")
	w.must(os.WriteFile(filepath.Join(s.Storage.DataDir("db"), "go"), nil, 0o644))
	p.exits(1).warning("plugins-stop-early")
	p.reason("volume-mounted")
	w.wantMounted(s, "db", n1)
	w.drainJSON("n1").exits(1).reason("volume-mounted")
}

func TestStackNoPluginIsLeftToUnmount(t *testing.T) {
	w, s := newStack(t, stack.Config{Cluster: twoClients()})
	n1 := w.Clients[0]
	mounter := w.runFileStorage(s)
	db := w.database(s, "db", fileStorage)
	w.place(db, n1)
	w.wantMounted(s, "db", n1)
	_, _, err := w.API.Jobs().Deregister(*mounter.ID, true, nil)
	w.must(err)
	w.await("the plugin to stop", func() bool {
		plugin := w.node(n1).CSINodePlugins[fileStorage.ID]
		return plugin == nil || !plugin.Healthy
	})

	// Nomad releases the claim without an unmount, and reports nothing.
	_, _, err = w.API.Jobs().Deregister(*db.ID, false, nil)
	w.must(err)
	w.drainJSON("n1").exits(1).reason("volume-mounted")
	w.wantMounted(s, "db", n1)
}
