package legacy

import (
	"maps"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestTurnsKeepTheirFormatWhileAnEarlierReleaseHasOne(t *testing.T) {
	for _, name := range []string{"in-hand", "kept", "returning"} {
		items := stored[cluster.Variable](t, "61d151b/var-turns-"+name).Items
		turns, err := Turns(items)
		if err != nil || len(turns) != 1 || turns[0].Name == "" || turns[0].Note.Returning != (name == "returning") {
			t.Fatalf("%s: got %+v, %v", name, turns, err)
		}
		if again := PreserveTurns(turns); !maps.Equal(again, items) {
			t.Errorf("%s: %v is written back as %v", name, items, again)
		}
	}
	if items := PreserveTurns([]model.Place[model.Turn]{{Owner: "n1"}}); items != nil {
		t.Errorf("today's turns are written as %v", items)
	}
}

func TestClaimsAndTicketsNameTheirProcess(t *testing.T) {
	for _, release := range []string{"30006b2", "61d151b"} {
		claim, err := Claim(stored[cluster.Variable](t, release+"/var-claim").Items)
		if err != nil || claim[0].Owner == "" || claim[0].Holder.PID == 0 || claim[0].Holder.Host == "" || claim[0].Session == "" {
			t.Errorf("%s: got %+v, %v", release, claim, err)
		}
	}
	ticket, err := Ticket(stored[cluster.Variable](t, "61d151b/var-ticket").Items)
	if err != nil || ticket.Name != "n2" || ticket.Holder.PID != 19500 {
		t.Errorf("got %+v, %v", ticket, err)
	}
}
