//go:build unix

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// The token shows that the policy which the manual leads with needs no addition.
func TestTutorial(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 2)})
	w.needsLedger()
	w = w.as(w.policy("every protection"))
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	sample := testcluster.ServiceJob("sample", 2)
	w.must(os.WriteFile(filepath.Join(w.Dir, "sample.nomad.hcl"), []byte(testcluster.SampleJob), 0o644))
	guide := w.guide("tutorial.md")
	follow := func(heading string, code int) *process { return w.shellScript(guide(heading)).exits(code) }

	follow("Deploy a job", 0).omits("Warning")
	w.wantHealthy(sample, 2)
	follow("Ask before you drain", 0).says("fits")
	follow("Ask for too much", 2).says("does not fit")
	follow("Be refused", 1).says("-disposable=cache", "Nothing was drained")
	w.wantAllInService()

	follow("Drain", 0).says("verified").omits("Warning")
	w.wantEmpty(n1)
	w.wantHealthy(sample, 2)
	follow("See what is out of service", 0).says("new disk").omits("Warning")
	follow("Bring the node back", 0).says("n1: 1, n2: 1").omits("Warning")
	w.wantAllInService()

	follow("Roll a patch that fails", 1).says("patching n1", "patching n2").omits("Warning")
	w.wantOnlyOut(n2)
	follow("Resume it", 0).says("patching n2").omits("patching n1")
	w.wantAllInService()
	w.wantHealthy(sample, 2)
}
