//go:build shipping && linux

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestShippedAlerts(t *testing.T) {
	const odd = `say "hi" \ {x}`
	w := newWorldWith(t, testcluster.Config{Clients: []testcluster.Client{{Name: odd}, {Name: "n2"}}})
	if !w.AtLeast("1.4") {
		t.Skip("the ledger needs variables")
	}
	w.run(0, "node-drain-wait", "-max-concurrent=1", w.Clients[0].NodeID)
	w.run(0, "freeze", "-for=1h")
	w.with("NOMAD_ADDR="+w.Clients[1].Addr).run(0, "node-reboot", "-if=true", "-exec=false")

	gauges := w.run(0, "status", "-format=prometheus").says(
		"\nnomad_ext_nodes_held 1\n", `nomad_ext_node_held_seconds{node="say \"hi\" \\ {x}",`,
		`nomad_ext_turn_seconds{turn_group="default",`,
		"\nnomad_ext_reboots_due 1\n", `reason="frozen"} 1`, "\nnomad_ext_frozen 1\n", "\nnomad_ext_status_warnings 0\n")
	check := w.command("promtool", "check", "metrics")
	check.cmd.Stdin = strings.NewReader(gauges.text())
	check.start().exits(0)

	path := filepath.Join(root, "scripts/prometheus/nomad-ext.rules.yml")
	w.command("promtool", "check", "rules", path).start().exits(0)
	w.command("promtool", "test", "rules", "testdata/alerts.yml").start().exits(0)
	rules, err := os.ReadFile(path)
	w.must(err)
	for _, name := range regexp.MustCompile(`nomad_ext_\w+`).FindAllString(string(rules), -1) {
		gauges.says("# TYPE " + name + " gauge")
	}

	failed := w.run(1, "status", "-format=prometheus", "absent")
	w.wantSame("the gauges of a failure", failed.stdout.String(), "")
}
