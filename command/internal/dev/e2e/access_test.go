package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

const (
	writeNodes = `node { policy = "write" }` + "\n"
	denySecret = `namespace "secret" { policy = "deny" }` + "\n"
)

func newGuardedWorld(t *testing.T, clients int) *world {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, clients)})
	_, err := w.API.Namespaces().Register(&api.Namespace{Name: "secret"}, nil)
	w.must(err)
	return w
}

func inSecret(job *api.Job) *api.Job {
	job.Namespace = new("secret")
	return job
}

// wantNoWrite runs a drain that must be refused before it changes anything.
func (w *world) wantNoWrite(code, phrase string) {
	w.t.Helper()
	behind, proxy := w.behindProxy(w.Servers[0])
	p := behind.run(1, "node-drain-wait", "-json", "n1")
	if !strings.Contains(p.reason(code).Message, phrase) || proxy.Stats().Writes > 0 {
		p.fail("want no write, and a reason with: " + phrase)
	}
	w.wantInService(w.Clients[0], true)
}

func TestAPartialViewIsRefusedBeforeAnyWrite(t *testing.T) {
	w := newGuardedWorld(t, 1)
	hidden := w.place(inSecret(testcluster.SystemJob("hidden")))[0]
	minimal := w.policy("plain drain")

	for name, c := range map[string]struct{ rules, phrase string }{
		"no namespace":      {writeNodes, `read-job on namespace "*"`},
		"one namespace":     {writeNodes + `namespace "default" { policy = "write" }`, `read-job on namespace "*"`},
		"list-jobs only":    {writeNodes + `namespace "*" { capabilities = ["list-jobs"] }`, `read-job on namespace "*"`},
		"an explicit deny":  {minimal + denySecret, `"secret"`},
		"a deny by pattern": {minimal + `namespace "sec*" { capabilities = ["deny"] }`, `"sec*"`},
		"a narrower grant":  {minimal + `namespace "secret" { capabilities = ["read-logs"] }`, `"secret"`},
		"a deny in JSON":    {`{"node":{"policy":"write"},"namespace":{"*":{"policy":"read"},"secret":{"policy":"deny"}}}`, `"secret"`},
	} {
		w.sub(name, func(w *world) { w.as(c.rules).wantNoWrite("partial-view", c.phrase) })
	}
	if w.AtLeast("1.4") {
		w.sub("a deny through a role", func(w *world) {
			grant, err := w.NewToken(minimal)
			w.must(err)
			deny, err := w.NewToken(denySecret)
			w.must(err)
			role, _, err := w.API.ACLRoles().Create(&api.ACLRole{
				Name: "limited", Policies: []*api.ACLRolePolicyLink{{Name: deny.Policies[0]}},
			}, nil)
			w.must(err)
			token, _, err := w.API.ACLTokens().Create(&api.ACLToken{
				Type: "client", Policies: grant.Policies, Roles: []*api.ACLTokenRoleLink{{ID: role.ID}},
			}, nil)
			w.must(err)
			w.with("NOMAD_TOKEN="+token.SecretID).wantNoWrite("partial-view", `"secret"`)
		})
	}
	// Only newer servers list a workload identity's policies.
	if w.AtLeast("1.11") {
		w.sub("a deny for a workload identity", func(w *world) {
			patcher := testcluster.SystemJob("patcher")
			patcher.TaskGroups[0].Tasks[0].Identity = &api.WorkloadIdentity{File: true}
			own := w.place(patcher)[0]
			identity, err := os.ReadFile(filepath.Join(w.Clients[0].AllocDir(own.ID), "main/secrets/nomad_token"))
			w.must(err)
			policy := &api.ACLPolicy{
				Name: "patcher", Rules: minimal + denySecret, JobACL: &api.JobACL{Namespace: "default", JobID: "patcher"},
			}
			_, err = w.API.ACLPolicies().Upsert(policy, nil)
			w.must(err)
			w.with("NOMAD_TOKEN="+string(identity)).wantNoWrite("partial-view", `"secret"`)
		})
	}
	w.sub("no token", func(w *world) { w.with("NOMAD_TOKEN=").wantNoWrite("permission-denied", "no token was given") })
	w.sub("a deny for the anonymous token", func(w *world) {
		_, err := w.API.ACLPolicies().Upsert(&api.ACLPolicy{Name: "anonymous", Rules: minimal + denySecret}, nil)
		w.must(err)
		w.with("NOMAD_TOKEN=").wantNoWrite("partial-view", `"secret"`)
	})
	w.sub("node:read is not enough", func(w *world) {
		p := w.as(strings.Replace(minimal, `"write"`, `"read"`, 1)).plainDrain("n1").exits(1)
		if !strings.Contains(p.reason("permission-denied").Message, "node:write") {
			p.fail("it does not name the capability")
		}
		w.wantInService(w.Clients[0], true)
	})
	w.sub("-allow-partial-view warns and goes on", func(w *world) {
		p := w.as(minimal+denySecret).plainDrain("n1", "-allow-partial-view").exits(0)
		p.omits(hidden.ID[:8]).warning("partial-view")
		w.wantInService(w.Clients[0], false)
	})
}

func TestTheManualsPoliciesAreEnough(t *testing.T) {
	w := newGuardedWorld(t, 2)
	w.needsLedger()
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	db := inSecret(migrating(testcluster.ServiceJob("db", 1)))
	secret := w.place(db, n1)[0]
	w.fillDisk(n1, secret.ID)
	public := testcluster.BatchJob("public", "true")
	w.place(public, n2)
	done := w.allocations(public)[0]
	minimal := w.as(w.policy("plain drain"))

	w.sub("one namespace for its evaluations and allocations", func(w *world) {
		evals := w.as(w.policy("eval-monitor"))
		allocs := w.as(w.policy("alloc-wait"))
		for _, length := range []int{7, 8, 36} {
			evals.run(0, "eval-monitor", "-until=running", done.EvalID[:length])
			allocs.run(0, "alloc-wait", "-until=complete", done.ID[:length])
		}
		evals.run(1, "eval-monitor", "-json", secret.EvalID).reason("permission-denied")
		allocs.run(1, "alloc-wait", "-json", secret.ID).reason("permission-denied")
		allocs.run(1, "alloc-wait", secret.ID[:8]).says("that the token can read")
	})
	w.sub("-self on a server", func(w *world) {
		w.run(1, "node-drain-wait", "-self").says("only a server")
		w.with(minimal.env...).run(1, "node-drain-wait", "-self").says("only a server")
	})
	w.sub("-self without agent:read, and a disk without read-fs", func(w *world) {
		self := w.with(minimal.env...).with("NOMAD_ADDR="+n1.Addr, "NOMAD_NAMESPACE=default")
		self.drainJSON("-self").exits(1).says("read-fs", "alloc-lifecycle", "variables", "-regardless").reason("permission-denied")
		w.wantInService(n1, true)

		p := self.plainDrain("-self").exits(1)
		wantDisks(p, map[string]string{"db": "unverified"})
		if !strings.Contains(p.reason("disk-unverified").Message, "read-fs") {
			p.fail("it does not say why")
		}
		w.wantDiskFilled(n2, w.live(db)[0].ID)
	})
	w.sub("with read-fs", func(w *world) {
		p := w.as(w.policy("operator")).drainJSON("n1", "-require-verified-disks").exits(0)
		wantDisks(p, map[string]string{"db": "verified"})
		w.wantEmpty(n1)
	})
	w.sub("node-restore", func(w *world) {
		w.as(w.policy("plain drain")).with("NOMAD_ADDR="+n1.Addr).run(0, "node-restore", "-self")
		w.wantInService(n1, true)
	})
}

func TestABadTokenIsReportedAsThat(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: make([]testcluster.Client, 1)})
	finish := w.latch("finish")
	work := w.place(testcluster.BatchJob("work", finish.wait()))[0]
	valid, err := w.NewToken(w.policy("plain drain"))
	w.must(err)
	wantRejected := func(w *world, secret, phrase string) {
		for _, agent := range []*testcluster.Agent{w.Servers[0], w.Clients[0]} {
			for _, args := range [][]string{
				{"node-drain-wait", "n1"}, {"node-drain-wait", "-self"},
				{"eval-monitor", work.EvalID}, {"eval-monitor", work.EvalID[:8]}, {"alloc-wait", work.ID}, {"alloc-wait", work.ID[:8]},
			} {
				p := w.with("NOMAD_TOKEN="+secret, "NOMAD_ADDR="+agent.Addr).run(1, append(args, "-json")...).omits(secret)
				if !strings.Contains(p.reason("token-rejected").Message, phrase) {
					p.fail("it does not say: " + phrase)
				}
			}
		}
		w.wantInService(w.Clients[0], true)
	}

	w.sub("unknown", func(w *world) { wantRejected(w, "0f0f0f0f-1111-2222-3333-444444444444", "refused") })
	w.sub("malformed", func(w *world) { wantRejected(w, "not-a-real-secret", "refused") })
	if w.AtLeast("1.4") {
		w.sub("expired", func(w *world) {
			token, _, err := w.API.ACLTokens().Create(&api.ACLToken{Type: "client", Policies: valid.Policies, ExpirationTTL: time.Second},
				nil)
			w.must(err)
			// Nomad allows a token two seconds of grace.
			time.Sleep(time.Until(token.ExpirationTime.Add(2 * time.Second)))
			wantRejected(w, token.SecretID, "expired")
		})
	}
	w.sub("echoed by a proxy", func(w *world) {
		behind, proxy := w.behindProxy(w.Servers[0])
		proxy.SetIntercept(func(answer http.ResponseWriter, request *http.Request) bool {
			http.Error(answer, fmt.Sprint(request.Header), http.StatusBadRequest)
			return true
		})
		behind.run(1, "alloc-wait", "-json", "-verbose", "-token", valid.SecretID, work.ID).says("[token]").omits(valid.SecretID)
		w.run(1, "node-drain-wait", "-json", w.Token).omits(w.Token)
		w.run(0, "node-drain-wait", "-help-all").omits(w.Token)
	})
	w.sub("but not a good one, while its server restarts", func(w *world) {
		p := w.with("NOMAD_TOKEN="+valid.SecretID).start("alloc-wait", "-until=complete", work.ID).says(work.ID[:8])
		w.must(w.Servers[0].Kill())
		p.says(outageBegins)
		w.must(w.Servers[0].Restart(w.ctx()))
		w.with("NOMAD_TOKEN="+valid.SecretID).run(0, "alloc-wait", work.ID)
		p.says(outageEnds).keepsWaiting(time.Second).signal(os.Kill)
	})
	w.sub("deleted during a wait", func(w *world) {
		holder := w.with("NOMAD_TOKEN=" + valid.SecretID)
		waits := []*process{
			holder.plainDrain("n1").says("may finish its work"),
			holder.start("alloc-wait", "-json", "-until=complete", work.ID).says(work.ID[:8]),
		}
		_, err := w.API.ACLTokens().Delete(valid.AccessorID, nil)
		w.must(err)
		finish.open()
		for _, p := range waits {
			p.exits(1).omits(valid.SecretID).reason("token-rejected")
		}
	})
}

func TestMutualTLS(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{TLS: true, Clients: make([]testcluster.Client, 1)})
	w.needsLedger()
	n1 := w.Clients[0]
	logs := w.place(testcluster.SystemJob("logs"))[0]
	bare := w.with("NOMAD_CACERT=", "NOMAD_CLIENT_CERT=", "NOMAD_CLIENT_KEY=")
	ca := "-ca-cert=" + w.CACert
	identity := []string{"-client-cert=" + w.ClientCert, "-client-key=" + w.ClientKey}
	wait := func(w *world, code int, flags ...string) *process {
		w.t.Helper()
		return w.run(code, append([]string{"alloc-wait", logs.ID}, flags...)...)
	}

	wait(bare, 0, append(identity, ca, "-tls-server-name=server.global.nomad")...)
	wait(bare, 0, append(identity, "-tls-skip-verify")...)
	wait(w, 0, "-address", strings.TrimPrefix(n1.Addr, "https://"))
	// None of these can pass, so none may be retried for -retry-for.
	wait(bare, 1, identity...).says("certificate")
	wait(bare, 1, ca)
	wait(w, 1, "-tls-server-name=elsewhere").says("certificate")
	wait(bare, 1, "-address", strings.Replace(n1.Addr, "https", "http", 1))
	wait(w, 1, "-client-key=/nonexistent").says("TLS settings")

	w.with("NOMAD_ADDR="+n1.Addr).run(0, "node-drain-wait", "-self")
	w.wantEmpty(n1)
}

func TestAddressesAndRegions(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{Region: "east", Clients: make([]testcluster.Client, 1)})
	logs := w.place(testcluster.SystemJob("logs"))[0]

	w.sub("no scheme", func(w *world) {
		w.with("NOMAD_ADDR="+strings.TrimPrefix(w.Servers[0].Addr, "http://")).run(0, "alloc-wait", logs.ID)
	})
	w.sub("the wrong scheme", func(w *world) {
		w.with("NOMAD_ADDR="+strings.Replace(w.Servers[0].Addr, "http", "https", 1)).run(1, "alloc-wait", logs.ID).says("HTTPS")
	})
	w.sub("a Unix socket", func(w *world) {
		proxy, err := testcluster.NewUnixProxy(filepath.Join(w.Dir, "api.sock"), w.Servers[0].Addr)
		w.must(err)
		through := w.with("NOMAD_ADDR=" + proxy.URL)
		through.run(0, "eval-monitor", logs.EvalID)
		w.must(proxy.Close())
		through.run(1, "eval-monitor", "-json", logs.EvalID).reason("api-unreachable")
	})
	w.sub("another region", func(w *world) {
		w.needsLedger()
		west, err := testcluster.Start(w.ctx(), testcluster.Config{Region: "west"})
		w.must(err)
		defer func() { w.must(west.Close()) }()
		members, err := w.API.Agent().Members()
		w.must(err)
		_, err = west.API.Agent().Join(fmt.Sprintf("127.0.0.1:%d", members.Members[0].Port))
		w.must(err)
		w.await("the federation", func() bool {
			regions, _ := west.API.Regions().List()
			return len(regions) == 2
		})

		remote := w.with(west.Env()...)
		remote.run(1, "node-drain-wait", "-json", "n1").reason("not-found")
		remote.run(1, "node-drain-wait", "-region=north", "n1").says("No path to region")
		remote.with("NOMAD_REGION=east").run(0, "alloc-wait", logs.ID[:8])
		remote.run(0, "node-drain-wait", "-region=east", "n1")
		w.wantEmpty(w.Clients[0])
	})
}
