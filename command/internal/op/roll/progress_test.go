package roll

import (
	"maps"
	"reflect"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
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
		{ID: "a", Name: "n1", Phase: Executing, Cordoned: true, HookFailed: true, Baseline: judge.Baseline{Drivers: 1, Sampled: 2, Uptime: 3}, Seconds: map[Phase]float64{Draining: 1.5}},
		{ID: "b", Name: "n2", Phase: Pending},
	}
	if err != nil || pages != 1 || !p.retire || p.selection != "abc" || !reflect.DeepEqual(p.records, want) {
		t.Fatalf("read %d pages, %+v, %v", pages, p.records, err)
	}
	if written := p.encode(); len(written) != 1 || !maps.Equal(written[0], formatOne) {
		t.Fatalf("wrote %v", written)
	}
}

func TestOtherFormatsAndDamageAreRefused(t *testing.T) {
	for key, value := range map[string]string{"version": "2", "pages": "0", "nodes": `[{"ID":"a","Phase":"flying"}]`} {
		items := maps.Clone(formatOne)
		items[key] = value
		if _, err := new(progress).decode(&cluster.Variable{Items: items}); err == nil {
			t.Errorf("%s = %s was accepted", key, value)
		}
	}
}

func TestAPageFitsInAVariable(t *testing.T) {
	const nanoseconds, limit = 1 << 62, 16 << 10
	var p progress
	for range 5000 {
		p.records = append(p.records, Record{
			ID: strings.Repeat("0", 36), Name: strings.Repeat("n", 128), Phase: Restarting, Cordoned: true, HookFailed: true,
			Baseline: judge.Baseline{Drivers: nanoseconds, Sampled: nanoseconds, Uptime: 1 << 30},
			Seconds:  map[Phase]float64{Draining: 12345.6, Executing: 12345.6, Restarting: 12345.6, Restoring: 12345.6},
		})
	}
	var read progress
	for _, items := range p.encode() {
		if _, err := read.decode(&cluster.Variable{Items: items}); err != nil || len(items["nodes"]) > limit-200 {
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
