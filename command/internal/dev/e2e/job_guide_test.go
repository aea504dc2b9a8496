//go:build unix

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestCIGuide(t *testing.T) {
	w := newWorld(t, 1)
	guide := w.guide("ci.md")
	write := func(name, text string) { w.must(os.WriteFile(filepath.Join(w.Dir, name), []byte(text), 0o755)) }
	service := func(id string, seconds int) {
		write(id+".nomad.hcl", fmt.Sprintf(`job %q {
  datacenters = ["dc1"]
  update {
    canary = 1
    min_healthy_time = "500ms"
  }
  task "main" {
    driver = "raw_exec"
    config {
      command = "/bin/sleep"
      args = ["%d"]
    }
  }
}`, id, seconds))
	}
	deploy := guide("Deploy a service")
	w.shellScript(deploy).exits(1).says("did the command before the pipe fail?")
	service("web", 3600)
	w.shellScript(deploy).exits(0)
	web := testcluster.ServiceJob("web", 1)
	w.wantHealthy(web, 1)

	migrate := oneShot("migrate", "echo migrating; exit 7")
	migrate.ParameterizedJob = &api.ParameterizedJobConfig{}
	w.submit(migrate)
	w.shellScript(guide("Run a migration, and show its output")).exits(1).says("main | migrating")
	if p := w.shellScript(guide("Read a task's exit code")).exits(0); p.stdout.String() != "7\n" {
		p.fail("want the task's exit code")
	}

	service("canary", 3600)
	w.shellScript("nomad job run -detach canary.nomad.hcl | nomad-ext job-wait -").exits(0)
	service("canary", 3601)
	write("smoke-test", "#!/bin/sh\necho smoke test passed\n")
	w.shellScript(guide("Test canaries before promoting them")).exits(0).says("smoke test passed")
	w.wantVersion(testcluster.ServiceJob("canary", 1), 1, 1)

	w.shellScript(guide("Stop a job, and wait until it has")).exits(0)
	if a := w.allocations(web)[0]; a.ClientStatus != "complete" {
		t.Fatalf("the allocation is %s", a.ClientStatus)
	}
}
