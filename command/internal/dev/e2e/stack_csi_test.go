//go:build stack

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/stack"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

const singleWriter = api.CSIVolumeAccessModeSingleNodeWriter

func TestStackCSI(t *testing.T) {
	w, s := newStack(t, stack.Config{Cluster: twoClients()})
	n1, n2 := w.Clients[0], w.Clients[1]
	plugin := stack.Plugin{ID: "disks", Attaches: true}
	w.place(s.AsPlugin(testcluster.ServiceJob("controller", 1), plugin, api.CSIPluginTypeController), n2)
	w.submit(s.AsPlugin(testcluster.SystemJob("mounter"), plugin, api.CSIPluginTypeNode))
	w.awaitPlugin(plugin, 2, 1)
	w.must(s.CreateVolume("pg", plugin, singleWriter))
	job := stack.WithCSIVolume(script(testcluster.ServiceJob("db", 1), "echo ${node.unique.name} >>/data/homes; exec sleep 3600"), "pg", singleWriter)
	w.place(job, n1)
	w.wantMounted(s, "pg", n1)

	w.run(0, "node-drain-wait", "-ignore-system", "n1")
	w.wantReleased(s, "pg", n1)
	w.wantCallOrder(s, stack.Unmount.Ended("pg", n1), stack.Detach.Began("pg", n1), stack.Mount.Ended("pg", n2))
	homes, err := os.ReadFile(filepath.Join(s.Storage.DataDir("pg"), "homes"))
	w.must(err)
	w.wantSame("the volume", string(homes), "n1\nn2\n")
}
