package observe

import (
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/drained"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestAMoveThatIsDecidedAnewKeepsItsListing(t *testing.T) {
	r := NewReplacements(drained.Goal{})
	a := &model.Allocation{ID: "a"}
	r.Owe(a, model.Seen{})
	listing := &model.Listing{}
	r.disks[a.ID].Before = listing
	r.Owe(a, model.Seen{})
	if r.disks[a.ID].Before != listing {
		t.Error("the listing was dropped")
	}
}
