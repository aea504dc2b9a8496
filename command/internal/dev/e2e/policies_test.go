package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// policy is the ACL policy that the manual gives for a role, with its changes for an old
// Nomad. Any other name is that of a policy of an earlier release's manual.
func (w *world) policy(name string) string {
	w.t.Helper()
	find := func(file, pattern string) string {
		text, err := os.ReadFile(filepath.Join(root, file))
		w.must(err)
		if match := regexp.MustCompile(pattern).FindSubmatch(text); match != nil {
			return string(match[1]) + "\n"
		}
		return ""
	}
	inManual := func(name string) string {
		return find("website/docs/acl.md", "(?s)```hcl\n# "+regexp.QuoteMeta(name)+"\n(.*?)```")
	}
	rules := inManual(name)
	if rules == "" {
		rules = find("command/testdata/released.txt", "(?m)^policy "+regexp.QuoteMeta(name)+": (.*)$")
	}
	if rules == "" {
		w.t.Fatalf("no manual has a policy %q", name)
	}
	recent := regexp.MustCompile(`(?m)^.*# from 1\.11\.2\n`)
	if w.AtLeast("1.11") || !recent.MatchString(rules) {
		return rules
	}
	_, err := w.API.Namespaces().Register(&api.Namespace{Name: "nomad-ext"}, nil)
	w.must(err)
	return recent.ReplaceAllString(rules, "") + inManual("plans before 1.11.2")
}

func TestEachRolesPolicyIsEnoughForItsCommands(t *testing.T) {
	w := newGuardedWorld(t, 2)
	if !w.AtLeast("1.4") {
		t.Skip("there are no variables")
	}
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	db := inSecret(migrating(testcluster.ServiceJob("db", 1)))
	web := testcluster.ServiceJob("web", 1).SetMeta("nomad_ext_move", "surge")
	w.placeTogether(n1, db, web)
	w.fillDisk(n1, w.live(db)[0].ID)
	wantMoved := func(w *world, to *testcluster.Agent) {
		w.t.Helper()
		w.wantLiveOn(web, to, 1)
		w.wantDiskFilled(to, w.wantHealthy(db, 1)[0].ID)
	}

	w.sub("read-only", func(w *world) {
		reader := w.as(w.policy("read-only"))
		reader.run(0, "node-drain-plan", "n1").says("used")
		reader.run(0, "status").omits("Warning")
		reader.run(0, "node-wait", "n1")
		reader.run(0, "job-wait", "web")
		reader.drainJSON("n1").exits(1).reason("permission-denied")
		w.wantInService(n1, true)
	})
	w.sub("what earlier manuals gave for reading", func(w *world) {
		w.as(w.policy("node-drain-plan")).run(0, "node-drain-plan", "n1")
		w.as(w.policy("status")).run(0, "status")
	})
	w.sub("host", func(w *world) {
		token, err := w.NewToken(w.policy("host"))
		w.must(err)
		host := w.with("NOMAD_TOKEN="+token.SecretID, "NOMAD_ADDR="+n1.Addr)
		host.run(0, "node-reboot", "-if=true", "-exec=true").omits("will have no instance running while it moves; -surge")
		wantMoved(w, n2)
		host.run(0, "node-restore", "-self")
		host.run(0, "node-drain-wait", "-self", "-regardless").omits("Nomad's own drain")
		host.run(0, "node-restore", "-self")

		host.run(1, "node-roll", "-json", "-yes", "-exec=true", "-wait-restart=none", "n2").reason("permission-denied")
		_, _, err = w.API.Jobs().Register(testcluster.ServiceJob("new", 1), &api.WriteOptions{AuthToken: token.SecretID})
		if err == nil {
			w.t.Fatal("a host may submit a job")
		}
	})
	w.sub("roll", func(w *world) {
		roller := w.as(w.policy("roll"))
		roller.run(0, "freeze")
		roller.run(0, "freeze", "-end")
		roller.run(0, "node-roll", "-yes", "-exec=true", "-wait-restart=none", "n2")
		wantMoved(w, n1)
	})
	w.sub("the full policy of earlier manuals", func(w *world) {
		w.as(w.policy("every protection")).run(0, "node-drain-wait", "n1")
		wantMoved(w, n2)
	})
}

func TestANamespacesRefusalOfOurTrialJobSaysSo(t *testing.T) {
	w := newWorld(t, 2)
	w.place(testcluster.ServiceJob("web", 1), w.Clients[0])
	forbidding := &api.NamespaceCapabilities{DisabledTaskDrivers: []string{"raw_exec"}}
	_, err := w.API.Namespaces().Register(&api.Namespace{Name: "default", Capabilities: forbidding}, nil)
	w.must(err)
	w.drainJSON("n1").exits(1).says("a trial job of nomad-ext's own", "nothing was submitted", "raw_exec")
	w.wantInService(w.Clients[0], true)
}
