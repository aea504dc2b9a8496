package legacy

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

func stored[T any](t *testing.T, name string) (value T) {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name + ".json")
	if err := errors.Join(err, json.Unmarshal(text, &value)); err != nil {
		t.Fatal(err)
	}
	return value
}

// describe words all that matters of what was read for a node.
func describe(node *model.Node, found Node) string {
	var words []string
	standing := owner.StandingOf(node, found.Absence)
	for _, hold := range standing.Holds() {
		by := fmt.Sprintf("%s by %s %s%s", hold.Purpose, hold.Holder.Command, hold.Holder.RunID, hold.Turn)
		words = append(words, strings.TrimSpace(by))
	}
	if absence := standing.Absence; absence != nil {
		words = append(words, fmt.Sprint("returns ", standing.Returns()))
		for _, key := range absence.Pinned {
			words = append(words, "pinned "+key.ID)
		}
		for _, key := range absence.SystemJobs {
			words = append(words, "ran "+key.ID)
		}
		if absence.IgnoreSystem {
			words = append(words, "spares system jobs")
		}
	}
	for _, key := range found.Surged {
		words = append(words, "surged "+key.ID)
	}
	for _, loss := range found.LostDisks {
		words = append(words, fmt.Sprintf("lost %s: %s, accepted %t", loss.Name, loss.Why, loss.Accepted))
	}
	return strings.Join(words, "; ")
}

func TestTheNodesOfBothReleasesAreReadWhole(t *testing.T) {
	const (
		drained = "unknown by node-drain-wait; returns true"
		lost    = `lost db.g[0]: the replacement lacks "alloc/data/table", accepted `
	)
	for name, want := range map[string]string{
		"30006b2/node-draining":                drained,
		"30006b2/node-drained":                 drained,
		"30006b2/node-drained-again":           drained,
		"30006b2/node-in-roll":                 drained,
		"30006b2/node-drained-ignoring-system": drained + "; spares system jobs",
		"30006b2/node-surged":                  drained + "; surged api",
		"30006b2/node-restored":                "",
		"61d151b/node-draining":                drained + "; ran logs",
		"61d151b/node-drained":                 drained + "; ran logs",
		"61d151b/node-drained-again":           drained + "; ran logs",
		"61d151b/node-resent":                  drained + "; ran logs",
		"61d151b/node-drained-ignoring-system": drained + "; ran logs; spares system jobs",
		"61d151b/node-pinned":                  drained + "; pinned db; ran logs",
		"61d151b/node-surged":                  drained + "; ran logs; surged api",
		"61d151b/node-lost-disk":               drained + "; ran logs; " + lost + "false",
		"61d151b/node-lost-disk-accepted":      drained + "; ran logs; " + lost + "true",
		"61d151b/node-lost-disk-restored":      lost + "false",
		"61d151b/node-in-roll":                 "run by node-roll patch; returns true; ran logs",
		"61d151b/node-in-roll-over-a-drain":    "run by node-roll patch; " + drained + "; ran logs",
		"61d151b/node-rebooting":               "reboot by node-reboot web; returns true; ran logs",
		"61d151b/node-with-turn":               "turn by node-drain-wait default; returns true; ran logs",
		"61d151b/node-restored":                "",
	} {
		node := stored[*model.Node](t, name)
		found, err := ReadNode(node, node.Meta)
		if got := describe(node, found); got != want || err != nil {
			t.Errorf("%s:\n got %s, %v\nwant %s", name, got, err, want)
		}
	}
}

func TestTheAgentsCopyOfARecordCountsWhenItIsNewer(t *testing.T) {
	node := stored[*model.Node](t, "61d151b/node-restored")
	meta := stored[struct{ Meta map[string]string }](t, "61d151b/meta-before-cordon").Meta
	if found, err := ReadNode(node, meta); err != nil || found.Absence != nil {
		t.Errorf("a node in service has %+v, %v", found.Absence, err)
	}
	node.SchedulingEligibility = model.Ineligible
	found, err := ReadNode(node, meta)
	if got := describe(node, found); got != "unknown by node-drain-wait; returns true; pinned db; ran logs" || err != nil {
		t.Errorf("got %s, %v", got, err)
	}
}

func TestADamagedRecordLeavesWhatTheDrainSays(t *testing.T) {
	node := stored[*model.Node](t, "61d151b/node-in-roll")
	found, err := ReadNode(node, map[string]string{RecordKey: "{"})
	reason, _ := errors.AsType[verdict.Reason](err)
	if !strings.HasPrefix(describe(node, found), "run by") || !strings.Contains(fmt.Sprint(reason.Details), "-unset="+RecordKey) {
		t.Errorf("got %q, %+v", describe(node, found), reason)
	}
}
