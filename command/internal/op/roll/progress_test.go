package roll

import (
	"maps"
	"reflect"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// formatOne is stored in clusters, so every later release must read it.
var formatOne = map[string]string{
	"version": "1", "pages": "1", "selection": "abc", "retire": "true",
	"nodes": `[{"ID":"a","Name":"n1","Phase":"executing","Held":true,"HookFailed":true,` +
		`"Baseline":{"Drivers":1,"Sampled":2,"Uptime":3},"Seconds":{"draining":1.5}},{"ID":"b","Name":"n2","Phase":"pending","Baseline":{}}]`,
}

func TestFormatOneIsReadWhole(t *testing.T) {
	var p progress
	pages, err := p.decode(&cluster.Variable{Items: formatOne})
	want := []Record{
		{ID: "a", Name: "n1", Phase: Executing, Cordoned: true, HookFailed: true, Baseline: fleet.Baseline{Drivers: 1, Sampled: 2, Uptime: 3}, Seconds: map[Phase]float64{Draining: 1.5}},
		{ID: "b", Name: "n2", Phase: Pending},
	}
	if err != nil || pages != 1 || !p.retire || p.selection != "abc" || !reflect.DeepEqual(p.records, want) {
		t.Fatalf("read %d pages, %+v, %v", pages, p.records, err)
	}
	if p.hooks != nil {
		t.Fatalf("made up the hooks %+v", p.hooks)
	}
}

// formatTwo is stored in clusters too.
var formatTwo = map[string]string{
	"version": "2", "pages": "1", "selection": "abc", "retire": "false", "hooks": `{"Exec":"e","Verify":"v","Verifies":2,"Restart":"host"}`,
	"nodes": `[{"ID":"a","Name":"n1","Phase":"soaking","Held":true,"Failure":"soak-failed"},` +
		`{"ID":"b","Name":"n2","Phase":"restarting","CutOff":true,"Baseline":{"Drivers":1}},{"ID":"c","Name":"n3","Phase":"skipped","Excluded":true}]`,
}

func TestFormatTwoIsWrittenAsItIsRead(t *testing.T) {
	var p progress
	if _, err := p.decode(&cluster.Variable{Items: formatTwo}); err != nil {
		t.Fatal(err)
	}
	if written := p.encode(); len(written) != 1 || !maps.Equal(written[0], formatTwo) {
		t.Fatalf("wrote %v", written)
	}
}

func TestARunThatWasHalfUpgradedIsRead(t *testing.T) {
	var p progress
	for _, items := range []map[string]string{formatOne, {"version": "2", "pages": "2", "nodes": `[{"ID":"z","Phase":"pending"}]`}} {
		if _, err := p.decode(&cluster.Variable{Items: items}); err != nil {
			t.Fatal(err)
		}
	}
	if p.size() != 3 || p.record("z").Phase != Pending || p.hooks != nil {
		t.Fatalf("read %+v with hooks %+v", p.records, p.hooks)
	}
}

func TestOtherFormatsAndDamageAreRefused(t *testing.T) {
	for key, value := range map[string]string{"version": "3", "pages": "0", "hooks": "null", "nodes": `[{"ID":"a","Phase":"flying"}]`} {
		items := maps.Clone(formatTwo)
		items[key] = value
		if _, err := new(progress).decode(&cluster.Variable{Items: items}); err == nil {
			t.Errorf("%s = %s was accepted", key, value)
		}
	}
}

func TestAPageFitsInAVariable(t *testing.T) {
	const nanoseconds, limit = 1 << 62, 16 << 10
	p := progress{hooks: new(hooksOf("run", Options{Exec: "a", Verify: []string{"b"}, Restart: fleet.RestartAgent}))}
	for range 5000 {
		p.records = append(p.records, Record{
			ID: strings.Repeat("0", 36), Name: strings.Repeat("n", 128), Phase: Restarting, Cordoned: true, CutOff: true, Failure: verdict.CodeNodeNotReady,
			Baseline: fleet.Baseline{Drivers: nanoseconds, Sampled: nanoseconds, Uptime: 1 << 30},
			Seconds:  map[Phase]float64{Draining: 12345.6, Executing: 12345.6, Restarting: 12345.6, Restoring: 12345.6, Verifying: 12345.6, Soaking: 12345.6},
		})
	}
	var read progress
	for _, items := range p.encode() {
		if _, err := read.decode(&cluster.Variable{Items: items}); err != nil || len(items["nodes"])+len(items["hooks"]) > limit-200 {
			t.Fatalf("a page of %d bytes: %v", len(items["nodes"]), err)
		}
	}
	if len(read.records) != 5000 {
		t.Fatalf("read %d records back", len(read.records))
	}
}

func TestRunIDs(t *testing.T) {
	for id, valid := range map[string]bool{
		"may_patches-2": true, strings.Repeat("a", 64): true, strings.Repeat("a", 65): false, "": false, "a/b": false, "a\n": false,
	} {
		if err := CheckRunID(id); (err == nil) != valid {
			t.Errorf("%q: got %v, want valid: %v", id, err, valid)
		}
	}
}
