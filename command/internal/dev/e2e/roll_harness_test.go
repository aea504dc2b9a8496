package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// noRestart says that a hook restarts nothing.
const noRestart = "-wait-restart=none"

type rollOutput struct {
	RunID string
	Nodes []struct {
		Name, Phase, Outcome string
		Seconds              map[string]float64
	}
}

// hook is an -exec command whose runs the test sees and ends. The test does the
// hook's work, because the agents are its own children.
type hook struct {
	w    *world
	dir  string
	seen int
}

func (w *world) newHook() *hook { return &hook{w: w, dir: w.t.TempDir()} }

func (h *hook) flag() string {
	return fmt.Sprintf(`-exec=cd %s; echo "$NOMAD_EXT_NODE_NAME" >>calls; end=end-$(wc -l <calls); `+
		`until [ -s $end ] || [ ! -e calls ]; do sleep 0.1; done; exit $(cat $end)`, h.dir)
}

func (h *hook) calls() []string {
	data, _ := os.ReadFile(filepath.Join(h.dir, "calls"))
	return strings.Fields(string(data))
}

// next waits for the hook's next run, checks that its node is empty by then, and
// gives the node. It gives nil if the roll ends first.
func (h *hook) next(p *process) *testcluster.Agent {
	h.w.t.Helper()
	h.w.await("the hook", func() bool { return len(h.calls()) > h.seen || !p.running() })
	if len(h.calls()) == h.seen {
		return nil
	}
	name := h.calls()[h.seen]
	h.seen++
	agent := h.w.Clients[slices.IndexFunc(h.w.Clients, func(a *testcluster.Agent) bool { return a.Name == name })]
	h.w.wantEmpty(agent)
	return agent
}

// end makes the run that next gave exit.
func (h *hook) end(code int) {
	h.w.must(os.WriteFile(filepath.Join(h.dir, fmt.Sprint("end-", h.seen)), fmt.Append(nil, code), 0o644))
}

// serve answers every run with work and code, until the roll ends.
func (h *hook) serve(p *process, code int, work func(*testcluster.Agent)) *process {
	h.w.t.Helper()
	for agent := h.next(p); agent != nil; agent = h.next(p) {
		work(agent)
		h.end(code)
	}
	return p
}

func (h *hook) wantCalls(want ...string) {
	h.w.t.Helper()
	if got := h.calls(); !slices.Equal(got, want) {
		h.w.t.Fatalf("the hook ran for %v, want %v", got, want)
	}
}

func (w *world) restart(agent *testcluster.Agent) { w.must(agent.Restart(w.ctx())) }

func idle(*testcluster.Agent) {}

func (w *world) wantAllInService() {
	w.t.Helper()
	for _, agent := range w.Clients {
		w.wantInService(agent, true)
	}
}

// neverDown samples a service until the result is called, which checks that an
// instance was running throughout.
func (w *world) neverDown(job *api.Job) (check func()) {
	stop := sample(func() error {
		list, _, err := w.API.Jobs().Allocations(*job.ID, false, nil)
		if err == nil && !slices.ContainsFunc(list, func(a *api.AllocationListStub) bool {
			return a.DesiredStatus == "run" && a.TaskStates["main"] != nil && a.TaskStates["main"].State == "running"
		}) {
			err = fmt.Errorf("no instance of %s is running", *job.ID)
		}
		return err
	})
	return func() {
		w.t.Helper()
		if samples, failures := stop(); samples < 10 || len(failures) > 0 {
			w.t.Fatalf("%d samples: %v", samples, failures)
		}
	}
}

// withoutVariables checks that Nomad 1.3 refuses a roll, and reports whether this is it.
func (w *world) withoutVariables() bool {
	if w.AtLeast("1.4") {
		return false
	}
	w.run(1, "node-roll", "-json", "-yes", "-all").reason("unsupported")
	return true
}

// bootedAt rewrites a proxy's answers so that every host has been up since a time.
func bootedAt(boot time.Time, response *http.Response) error {
	if response.Request.URL.Path != "/v1/client/stats" || response.StatusCode != http.StatusOK {
		return nil
	}
	body, err := json.Marshal(map[string]int64{"Uptime": int64(time.Since(boot).Seconds()), "Timestamp": time.Now().UnixNano()})
	response.Body = io.NopCloser(bytes.NewReader(body))
	return err
}

// serveUntil lets the hook's next run succeed, and waits for a phrase.
func (h *hook) serveUntil(p *process, phrase string) *process {
	h.w.t.Helper()
	h.next(p)
	h.end(0)
	return p.says(phrase)
}

// releasedRollPolicy is the policy that earlier releases gave for node-roll.
const releasedRollPolicy = `node { policy = "write" }
namespace "*" { capabilities = ["read-job", "read-fs", "submit-job"] }
namespace "default" {
  capabilities = ["read-job", "read-fs", "submit-job"]
  variables {
    path "nomad-ext/roll/*" { capabilities = ["read", "write", "destroy"] }
  }
}`
