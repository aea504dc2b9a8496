package command

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestASelectionThatNearlyMatchesSelectsOrIsRefused(t *testing.T) {
	nodes := []*model.Node{
		{ID: "ab12cd34-0", Name: "Web-1", NodeClass: "web", Datacenter: "dc1", Meta: map[string]string{"rack": "A 1"}},
		{ID: "ef56ab78-0", Name: "db-1", NodeClass: "db", Datacenter: "DC2", NodePool: "big"},
		{ID: "cd90ef12-0", Name: "db-2", NodeClass: "DB", Datacenter: "DC2"},
	}
	meta := func(key, value string) selection { return selection{meta: map[string]string{key: value}} }
	for _, test := range []struct {
		given          selection
		selects, meant string
	}{
		{given: selection{classes: []string{"web\r"}}, selects: "Web-1"},
		{given: selection{datacenters: []string{"\u00a0dc1 "}}, selects: "Web-1"},
		{given: meta("rack", "A 1\r"), selects: "Web-1"},
		{given: selection{classes: []string{"db"}}, selects: "db-1"},
		{given: selection{classes: []string{"cache"}}},
		{given: meta("rack", "B 1")},
		{given: selection{names: []string{"WEB-1", "cache-1"}}},
		{given: selection{classes: []string{"Web"}}, meant: "web"},
		{given: selection{classes: []string{"cache", `"web"`}}, meant: "web"},
		{given: selection{classes: []string{"cache,web"}}, meant: "web"},
		{given: selection{datacenters: []string{"dc2"}}, meant: "DC2"},
		{given: selection{pools: []string{"Default"}}, meant: "default"},
		{given: meta("Rack", "A 1"), meant: "rack"},
		{given: meta("rack", "a 1"), meant: "A 1"},
		{given: selection{names: []string{"cache-1 db-1"}}, meant: "db-1"},
		{given: selection{names: []string{"ab12cd34\nef56ab78"}}, meant: "ab12cd34"},
	} {
		sel := test.given
		sel.trim()
		err := cmp.Or(sel.refuseNameSlips(nodes), sel.refuseFieldSlips(nodes), sel.refuseMetaSlips(nodes))
		if (err != nil) != (test.meant != "") || (err != nil && !strings.HasSuffix(err.Error(), `"`+test.meant+`"?`)) {
			t.Errorf("%s: got %v, want the advice %q", &sel, err, test.meant)
		}
		selected := slices.DeleteFunc(slices.Clone(nodes), func(n *model.Node) bool {
			return !sel.hasSelector() || !sel.selects(n) || sel.rejects(n)
		})
		if got := strings.Join(keysOf(selected, func(n *model.Node) string { return n.Name }), " "); got != test.selects {
			t.Errorf("%s: selects %q, want %q", &sel, got, test.selects)
		}
	}
}
