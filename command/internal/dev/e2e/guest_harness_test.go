//go:build shipping && linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/guest"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// guestPatience is patience for emulation on a busy machine.
const guestPatience = 40 * time.Minute

// vm is a guest that has the deb, and runs a client of the world's cluster.
type vm struct {
	*guest.Guest
	// agent has only its name and its node's ID.
	agent *testcluster.Agent
}

// newSite starts a cluster with ACLs that guests can join. An emulated boot is slow, and
// the grace makes it one that the servers sit out, like the quick boot of a real machine.
func newSite(t *testing.T, clients ...testcluster.Client) *world {
	if os.Getenv("GUEST_DIR") == "" {
		t.Skip(`"make test-host" runs it`)
	}
	if err := guest.Connect(); err != nil {
		t.Fatal(err)
	}
	return newWorldWith(t, testcluster.Config{ACL: true, Advertise: guest.Outside, HeartbeatGrace: time.Hour, Clients: clients})
}

// guestAgent is as testcluster's agents are, but for its addresses.
const guestAgent = `name                 = %q
data_dir             = "/opt/nomad"
disable_update_check = true
advertise {
  http = %[2]q
  rpc  = %[2]q
  serf = %[2]q
}
acl { enabled = true }
consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
telemetry { collection_interval = "5s" }
client {
  enabled           = true
  servers           = [%q]
  network_interface = "lo"
  cpu_total_compute = 4000
  options {
    "fingerprint.denylist"   = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"       = "raw_exec,docker"
    "driver.raw_exec.enable" = "1"
  }
}
plugin "docker" {
  config {
    gc { image = false }
  }
}
`

// guests counts them, so that each has an address of its own.
var guests atomic.Int32

// newVMs boots a guest for each name, installs the deb, and waits for its node.
func newVMs(w *world, names ...string) []*vm {
	var vms []*vm
	for _, name := range names {
		// A socket's path must be short.
		dir, err := os.MkdirTemp("", "guest")
		w.must(err)
		w.t.Cleanup(func() { _ = os.RemoveAll(dir) })
		g, err := guest.Start(w.ctx(), guest.Config{
			Name: name, Address: fmt.Sprint("192.0.2.", 10+guests.Add(1)), Image: os.Getenv("GUEST_DIR"), Dir: dir,
			Kit: map[string]string{"nomad": w.Binary, "nomad-ext.deb": os.Getenv("GUEST_DEB")},
		})
		w.must(err)
		m := &vm{Guest: g, agent: &testcluster.Agent{Name: name}}
		w.t.Cleanup(func() { m.close(w) })
		vms = append(vms, m)
	}
	for _, m := range vms {
		m.write(w, "/etc/nomad.d/agent.hcl", fmt.Sprintf(guestAgent, m.Name, m.Address, w.Servers[0].RPCAddr()))
		m.run(w, "dpkg --install /kit/nomad-ext.deb; systemctl enable --now --no-block nomad")
	}
	for _, m := range vms {
		m.awaitAgent(w)
		m.agent.NodeID = m.run(w, "cat /opt/nomad/client/client-id")
		w.awaitLong("the node of "+m.Name, func() bool {
			node, _, err := w.API.Nodes().Info(m.agent.NodeID, nil)
			return err == nil && node.Status == "ready"
		})
	}
	return vms
}

func (m *vm) close(w *world) {
	defer m.Close()
	if !w.t.Failed() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	journal, _ := m.Run(ctx, "journalctl --no-pager --no-hostname -n 150 -t nomad-ext -t systemd --grep 'nomad|Nomad|^==>|^    '")
	console := m.Console()
	w.t.Logf("the journal of %s ends:\n%s\nits console ends:\n%s", m.Name, journal.Output, console[max(0, len(console)-1500):])
}

// awaitLong is await for what a guest does, which each look slows.
func (w *world) awaitLong(what string, done func() bool) {
	w.t.Helper()
	for deadline := time.Now().Add(guestPatience); !done(); time.Sleep(2 * time.Second) {
		if time.Now().After(deadline) {
			w.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (m *vm) try(w *world, script string) (guest.Answer, error) {
	ctx, cancel := context.WithTimeout(w.t.Context(), guestPatience)
	defer cancel()
	return m.Run(ctx, script)
}

// run runs a script that must succeed, and gives its output.
func (m *vm) run(w *world, script string) string {
	w.t.Helper()
	answer, err := m.try(w, script)
	if err != nil || answer.Code != 0 {
		w.t.Fatalf("%s on %s: exit %d, %v\n%s", script, m.Name, answer.Code, err, answer.Output)
	}
	return answer.Output
}

func (m *vm) write(w *world, path, text string) {
	w.t.Helper()
	m.run(w, fmt.Sprintf("install -D -m 644 /dev/stdin %s <<'END'\n%s\nEND", path, text))
}

// set adds lines to the settings, as an operator would.
func (m *vm) set(w *world, lines ...string) {
	w.t.Helper()
	m.run(w, "cat >>/etc/nomad-ext/nomad-ext.env <<'END'\n"+strings.Join(lines, "\n")+"\nEND")
}

// giveToken gives the guest a token with the manual's policy for hosts.
func (m *vm) giveToken(w *world) {
	token, err := w.NewToken(w.policy(hostPolicy))
	w.must(err)
	m.set(w, "NOMAD_TOKEN="+token.SecretID)
}

// goDown runs a command that reboots or powers off, and waits until that has happened.
func (m *vm) goDown(w *world, command string) {
	w.t.Helper()
	before := m.Downs()
	if answer, err := m.try(w, command); !errors.Is(err, guest.ErrWentDown) && (err != nil || answer.Code != 0) {
		w.t.Fatalf("%s: %+v, %v", command, answer, err)
	}
	w.awaitLong(m.Name+" to go down", func() bool { return m.Downs() > before })
}

// awaitAgent waits until the boot is over, and with it the start of the agent.
func (m *vm) awaitAgent(w *world) {
	w.t.Helper()
	m.run(w, "until systemctl is-active -q multi-user.target && systemctl is-active -q nomad; do sleep 8; done")
}

// awaitEnd waits until a service has ended, and checks that it ended well.
func (m *vm) awaitEnd(w *world, unit string) {
	w.t.Helper()
	result := m.run(w, fmt.Sprintf(`until [ -z "$(systemctl list-jobs --no-legend %[1]s)" ] && ! systemctl is-active -q %[1]s
		do sleep 8; done; systemctl show --value --property Result %[1]s`, unit+".service"))
	w.wantSame("the result of "+unit, result, "success")
}

// comeBack waits for the boot and for its restore.
func (m *vm) comeBack(w *world) {
	w.t.Helper()
	m.awaitAgent(w)
	m.awaitEnd(w, "nomad-ext-restore")
}

// wantLogged checks that nomad-ext has said something in the journal, since a boot
// such as 0 or -1, and gives how often.
func (m *vm) wantLogged(w *world, boot int, phrase string) int {
	w.t.Helper()
	journal := m.run(w, fmt.Sprintf("journalctl --no-pager -o cat -t nomad-ext -b %d", boot))
	if !strings.Contains(journal, phrase) {
		w.t.Fatalf("the journal of %s lacks %q:\n%s", m.Name, phrase, journal)
	}
	return strings.Count(journal, phrase)
}

// placeOn is place with the time that a guest needs.
func (w *world) placeOn(job *api.Job, on *testcluster.Agent) *api.AllocationListStub {
	w.t.Helper()
	ctx, cancel := context.WithTimeout(w.t.Context(), guestPatience)
	defer cancel()
	w.must(w.RunOn(ctx, job, on))
	return w.live(job)[0]
}

// keeper is a service with a migrating disk, whose file "born" names the allocation
// that first found that disk empty.
func keeper(id string) *api.Job {
	job := migrating(script(testcluster.ServiceJob(id, 1), keeperScript))
	job.TaskGroups[0].RestartPolicy = &api.RestartPolicy{Attempts: new(3), Delay: new(time.Second), Mode: new("fail")}
	job.TaskGroups[0].Update.HealthyDeadline = new(guestPatience)
	job.TaskGroups[0].Update.ProgressDeadline = new(2 * guestPatience)
	job.TaskGroups[0].Migrate.HealthyDeadline = new(guestPatience)
	return job
}

const keeperScript = "cd $NOMAD_ALLOC_DIR/data; [ -e born ] || echo $NOMAD_ALLOC_ID >born; sync; exec sleep 36000"

// born reads that file of an allocation, and is empty if it cannot.
func (w *world) born(id string) string {
	file, err := w.API.Raw().Response("/v1/client/fs/cat/"+id+"?path=alloc/data/born", nil)
	if err != nil {
		return ""
	}
	defer file.Close()
	var first string
	_, _ = fmt.Fscan(file, &first)
	return first
}
