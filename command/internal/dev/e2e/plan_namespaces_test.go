package e2e

import (
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestOneNamespacesRulesDoNotSwitchThePlanOff(t *testing.T) {
	w := newWorld(t, 2)
	if !w.AtLeast("1.9") {
		t.Skip("a namespace cannot forbid a network mode")
	}
	n1 := w.Clients[0]
	forbidding := &api.Namespace{Name: "apps", Capabilities: &api.NamespaceCapabilities{DisabledNetworkModes: []string{"host"}}}
	_, err := w.API.Namespaces().Register(forbidding, nil)
	w.must(err)
	worker := testcluster.ServiceJob("worker", 1)
	worker.Namespace = &forbidding.Name
	db := withPort(migrating(testcluster.ServiceJob("db", 1)))
	db.TaskGroups[0].Networks[0].Mode = "host"
	w.placeTogether(n1, worker, db)
	w.run(0, "node-drain-plan", "n1")

	w.setEligible(w.Clients[1], false)
	w.run(2, "node-drain-plan", "-json", "n1").reason("does-not-fit")
	w.drainJSON("n1").exits(2).reason("preflight-refused")
	w.wantInService(n1, true)
	w.wantLiveOn(db, n1, 1)
}
