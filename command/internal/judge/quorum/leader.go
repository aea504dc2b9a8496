package quorum

import (
	"cmp"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Leads reports whether one of some servers is the leader.
func (c Count) Leads(names []string) bool {
	return slices.ContainsFunc(c.Servers, func(server model.Server) bool {
		return server.Leader && slices.Contains(names, server.Name)
	})
}

// Heir picks the next leader among the voters that stay. Nomad would hand over to a server
// that is dead, or has no vote. One that is done comes first, so that leadership moves
// once, and then the latest version, since an older one may not know every entry.
func (c Count) Heir(d Departure, done []string) (model.Server, bool) {
	before, _ := c.before(d.Others)
	heirs := slices.DeleteFunc(slices.Clone(c.Servers), func(server model.Server) bool {
		return !c.Votes(server) || slices.Contains(d.Servers, server.Name) || slices.Contains(before, server.Name)
	})
	if len(heirs) == 0 {
		return model.Server{}, false
	}
	rank := func(server model.Server) int {
		if slices.Contains(done, server.Name) {
			return 1
		}
		return 0
	}
	return slices.MaxFunc(heirs, func(a, b model.Server) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), slices.Compare(release(a.Version), release(b.Version)))
	}), true
}
