package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// drainTogether starts guarded drains of n1 and n2. The first stop is held back, so that
// the other drain decides while nothing has changed. If that one stops too, both go
// through together.
func (w *world) drainTogether(flags ...string) (one, two *process) {
	proxied, proxy := w.behindProxy(w.Servers[0])
	var stops atomic.Int32
	second := make(chan struct{})
	proxy.SetIntercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if !isStop(r) {
			return false
		}
		switch stops.Add(1) {
		case 1:
			select {
			case <-second:
			case <-time.After(3 * time.Second):
			}
		case 2:
			close(second)
		}
		return false
	})
	flags = append(flags, "-guard")
	return proxied.drainJSON("n1", flags...), proxied.drainJSON("n2", flags...)
}

func TestTwoGuardedDrains(t *testing.T) {
	small := testcluster.Client{MemoryMB: 1000}
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: []testcluster.Client{small, small, small}}).as(guardRules)
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	n3 := w.Clients[2]

	w.scene("share a group", func(w *world) {
		web := testcluster.ServiceJob("web", 2)
		web.TaskGroups[0].Spreads = []*api.Spread{{Attribute: "${node.unique.id}", Weight: new(int8(100))}}
		w.place(web, n1, n2)
		w.wantLiveOn(web, n1, 1)
		fewest := w.watchStrength(web)
		one, two := w.drainTogether()
		one.exits(0)
		two.exits(0)
		w.wantSame("fewest serving", fewest(), 1)
		w.wantLiveOn(web, n3, 2)
	})

	w.scene("send the same node's drain at the same instant", func(w *world) {
		if !w.AtLeast("1.5") {
			w.t.Skip("without node metadata, the later run cannot know who made the node ineligible")
		}
		finish := w.latch("finish")
		w.place(testcluster.BatchJob("work", finish.wait()), n1)
		proxied, proxy := w.behindProxy(w.Servers[0])
		var drains atomic.Int32
		both := make(chan struct{})
		proxy.SetIntercept(func(_ http.ResponseWriter, r *http.Request) bool {
			if !strings.HasSuffix(r.URL.Path, "/drain") {
				return false
			}
			// Both have decided to send theirs, and the second arrives once the first is in force.
			switch drains.Add(1) {
			case 1:
				select {
				case <-both:
				case <-r.Context().Done():
				}
			case 2:
				close(both)
				_ = testcluster.WaitFor(r.Context(), "the first drain", func() (bool, error) {
					node, _, err := w.API.Nodes().Info(n1.NodeID, nil)
					return err == nil && node.DrainStrategy != nil, nil
				})
			}
			return false
		})
		one := proxied.drainJSON("n1", "-guard")
		two := proxied.drainJSON("n1", "-guard")
		one.says("may finish its work")
		two.says("may finish its work")
		finish.open()
		one.exits(0)
		two.exits(0)
		w.run(0, "node-restore", "n1")
		w.wantInService(n1, true)
	})

	w.scene("want the only room", func(w *world) {
		if !w.AtLeast("1.5") {
			w.t.Skip("a claim needs node metadata")
		}
		first := sized("first", 1, 600)
		second := sized("second", 1, 600)
		w.place(first, n1)
		w.place(second, n2)
		one, two := w.drainTogether("-placement-grace=2s")
		<-one.ended
		if one.cmd.ProcessState.Success() {
			two.exits(2).reason("does-not-fit")
			w.wantLiveOn(first, n3, 1)
			w.wantLiveOn(second, n2, 1)
			return
		}
		one.exits(2).reason("does-not-fit")
		two.exits(0)
		w.wantLiveOn(first, n1, 1)
		w.wantLiveOn(second, n3, 1)
	})
}
