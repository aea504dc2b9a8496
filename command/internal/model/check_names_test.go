package model

import "testing"

func TestOnUpdateOf(t *testing.T) {
	group := &TaskGroup{
		Services: []ServiceBlock{
			{Name: "web", OnUpdate: IgnoreWarnings, Checks: []CheckBlock{{Name: "alive"}, {Name: "warm", OnUpdate: IgnoreResults}}},
			{Name: "${NOMAD_JOB_NAME}-admin", Checks: []CheckBlock{{Name: "on ${node.unique.name} (tcp)", OnUpdate: IgnoreResults}}},
			{Name: "db", Checks: []CheckBlock{{Name: "twin", OnUpdate: IgnoreResults}, {Name: "twin", OnUpdate: "require_healthy"}}},
		},
	}
	for _, c := range []struct {
		service, check string
		want           OnUpdate
	}{
		{"web", "alive", IgnoreWarnings},
		{"web", "warm", IgnoreResults},
		{"web-sidecar-proxy", "warm", ""},
		{"shop-admin", "on n1 (tcp)", IgnoreResults},
		{"shop-admin", "on n1 (http)", ""},
		{"db", "twin", ""},
		{"", "Serf Health Status", ""},
	} {
		if got := group.OnUpdateOf(c.service, c.check); got != c.want {
			t.Errorf("check %q of %q: got %q, want %q", c.check, c.service, got, c.want)
		}
	}
}
