package model

import (
	"maps"
	"testing"
)

// surgeFormatOne is stored in clusters, so every later release must read it.
var surgeFormatOne = map[string]string{
	"nomad-ext.version": "1", "nomad-ext.node": "n", "nomad-ext.was-eligible": "true", "nomad-ext.original-count": "2",
	"nomad-ext.raised-count": "3", "nomad-ext.base-version": "4", "nomad-ext.own-version": "5", "nomad-ext.job-create-index": "6",
}

func TestSurgeFormatOneIsReadWhole(t *testing.T) {
	want := SurgeRecord{NodeID: "n", WasEligible: true, Original: 2, Raised: 3, BaseVersion: 4, OwnVersion: 5, JobCreateIndex: 6}
	got, err := ParseSurgeRecord(surgeFormatOne)
	if err != nil || *got != want || !maps.Equal(want.Meta(), surgeFormatOne) {
		t.Fatalf("read %+v, %v; wrote %v", got, err, want.Meta())
	}
	if got, err := ParseSurgeRecord(map[string]string{"by": "autoscaler"}); got != nil || err != nil {
		t.Fatalf("somebody else's event gave %+v, %v", got, err)
	}
	for key, value := range map[string]string{
		"nomad-ext.version": "2", "nomad-ext.original-count": "-1", "nomad-ext.base-version": "",
	} {
		meta := maps.Clone(surgeFormatOne)
		meta[key] = value
		if _, err := ParseSurgeRecord(meta); err == nil {
			t.Errorf("%s = %q was accepted", key, value)
		}
	}
}
