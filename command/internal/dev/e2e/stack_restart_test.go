//go:build stack

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/stack"
)

// Consul's results have no time, and this check passes before it has ever run.
func TestStackJobRestartOutwaitsConsulsPresumedCheck(t *testing.T) {
	unaware, s := newStack(t, stack.Config{Cluster: twoClients(), Consul: true})
	w := unaware.with("CONSUL_HTTP_ADDR=" + s.Consul.Addr)
	slow := w.latch("slow")
	job := w.oneAtATime("web", 2, fmt.Sprintf("%s; [ -e %s ] && sleep 4", w.starting("main"), slow.path))
	service := job.TaskGroups[0].Services[0]
	service.Provider = "consul"
	service.Checks[0].InitialStatus = "passing"
	service.Checks[0].Interval = 6 * time.Second
	service.Checks[0].Timeout = 2 * time.Second
	w.place(job)
	w.run(0, "job-wait", "web")
	slow.open()

	unaware.run(1, "job-restart", "-yes", "-json", "web").says("-reschedule").reason("checks-unread")
	w.wantSame("starts", w.starts("main"), "[1 1]")
	w.keepsUp(job, 0, "job-restart", "-yes", "web")
	w.wantSame("starts", w.starts("main"), "[2 2]")
}
