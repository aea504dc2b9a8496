//go:build stack

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/stack"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestStackDocker(t *testing.T) {
	w, s := newStack(t, stack.Config{Cluster: twoClients(), Docker: true})
	n1, n2 := w.Clients[0], w.Clients[1]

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
}
