package model

import (
	"maps"
	"reflect"
	"testing"
	"time"
)

// formatOne is stored in clusters. Later releases must go on reading it, so do
// not change it to make a test pass.
var formatOne = map[string]string{
	"nomad-ext.version":       "1",
	"nomad-ext.was-eligible":  "true",
	"nomad-ext.ignore-system": "true",
	"nomad-ext.since":         "2026-01-05T10:00:00Z",
	"nomad-ext.resent":        "2",
	"nomad-ext.surged":        "default=a%26b&default=web&team=db",
}

func markWith(key, value string) map[string]string {
	meta := maps.Clone(formatOne)
	meta[key] = value
	return meta
}

func TestFormatOneIsReadAndWritten(t *testing.T) {
	want := DrainMark{
		WasEligible: true, IgnoreSystem: true, Since: time.Date(2026, 1, 5, 10, 0, 0, 0, time.UTC), Resent: 2,
		Surged: []JobKey{{"default", "a&b"}, {"default", "web"}, {"team", "db"}},
	}
	if got, err := ParseDrainMark(markWith("nomad-ext.added-later", "x")); err != nil || !reflect.DeepEqual(got, &want) {
		t.Errorf("read %+v, %v", got, err)
	}
	if got := want.Meta(); !maps.Equal(got, formatOne) {
		t.Errorf("wrote %v", got)
	}
}

func TestOtherMetadataIsNoMark(t *testing.T) {
	if mark, err := ParseDrainMark(map[string]string{"message": "shutting down"}); mark != nil || err != nil {
		t.Errorf("got %v, %v", mark, err)
	}
	for key, value := range map[string]string{
		keyVersion: "3", keyWasEligible: "", keyIgnoreSystem: "yes", keySince: "2026-01-05", keyResent: "-1", keySurged: "a=%zz",
	} {
		if mark, err := ParseDrainMark(markWith(key, value)); mark != nil || err == nil {
			t.Errorf("%s=%s: got %v, %v", key, value, mark, err)
		}
	}
}

func FuzzDrainMark(f *testing.F) {
	for key, value := range formatOne {
		f.Add(key, value)
	}
	f.Fuzz(func(t *testing.T, key, value string) {
		mark, err := ParseDrainMark(markWith(key, value))
		if err != nil {
			return
		}
		if again, err := ParseDrainMark(mark.Meta()); err != nil || !reflect.DeepEqual(again, mark) {
			t.Fatalf("%+v was read back as %+v, %v", mark, again, err)
		}
	})
}
