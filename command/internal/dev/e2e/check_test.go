package e2e

import (
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestCheckWithTheManualsPolicy(t *testing.T) {
	w := newGuardedWorld(t, 2)
	if !w.AtLeast("1.4") {
		w.run(1, "check", "-json").reason("unsupported")
		return
	}
	n1 := w.Clients[0]
	w.place(inSecret(migrating(testcluster.ServiceJob("db", 1))), n1)
	policy := w.policy("read-only")
	behind, proxy := w.as(policy).behindProxy(w.Servers[0])
	behind.run(0, "check", "-json").warning("downtime")

	tied := testcluster.ServiceJob("tied", 1).Constrain(api.NewConstraint("${node.unique.id}", "=", n1.NodeID))
	w.place(tied, n1)
	w.wantSame("job", behind.run(2, "check", "-json").reason("does-not-fit").JobID, "tied")
	behind.run(0, "check", "db@secret").omits("tied")
	behind.run(0, "check", "-namespace=secret").omits("tied")
	behind.with("NOMAD_NAMESPACE=secret").run(2, "check")
	w.wantSame("writes", proxy.Stats().Writes, 0)

	w.deregister(tied, true)
	w.as(policy+denySecret).run(1, "check", "-json").reason("partial-view")
	for _, capability := range []string{"list-jobs", "read-fs"} {
		w.as(strings.ReplaceAll(policy, `"`+capability+`",`, "")).run(1, "check").says(capability)
	}
	w.as(strings.NewReplacer(`"plan-job",`, "", `, "submit-job"`, "").Replace(policy)).run(1, "check").says("plan-job")
}
