package roll

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/fleet"
)

func TestAResumeMayChangeHooksButNotDropThem(t *testing.T) {
	started := Options{Exec: "patch --password=secret", Verify: []string{"a", "b"}, Restart: fleet.RestartAgent}
	stored := hooksOf("run", started)
	if strings.Contains(fmt.Sprint(stored), "secret") {
		t.Fatalf("the command is stored: %+v", stored)
	}
	for name, c := range map[string]struct {
		change           func(*Options)
		dropped, changed string
	}{
		"the same":         {func(*Options) {}, "", ""},
		"another order":    {func(o *Options) { o.Verify = []string{"b", "a"} }, "", ""},
		"a stronger wait":  {func(o *Options) { o.Restart = fleet.RestartHost }, "", ""},
		"another hook":     {func(o *Options) { o.Exec = "patch" }, "", "-exec"},
		"one more check":   {func(o *Options) { o.Verify = []string{"a", "b", "c"} }, "", "-verify"},
		"no hook":          {func(o *Options) { o.Exec = "" }, "-exec", "-exec"},
		"one check less":   {func(o *Options) { o.Verify = []string{"a"} }, "2 -verify commands", "-verify"},
		"no wait any more": {func(o *Options) { o.Restart = fleet.RestartNone }, "-wait-restart=agent", ""},
	} {
		options := started
		c.change(&options)
		resume := hooksOf("run", options)
		if dropped, changed := stored.dropped(resume), strings.Join(stored.changed(resume), " "); dropped != c.dropped || changed != c.changed {
			t.Errorf("%s: dropped %q and changed %q, want %q and %q", name, dropped, changed, c.dropped, c.changed)
		}
	}
}

func TestWhatFormatOneProvesOfItsHooks(t *testing.T) {
	executed := map[Phase]float64{Draining: 1, Executing: 0}
	for name, c := range map[string]struct {
		record Record
		want   hooks
	}{
		"nothing yet":      {Record{Phase: Draining}, hooks{Restart: fleet.RestartNone}},
		"a bare drain":     {Record{Phase: Finished, Seconds: map[Phase]float64{Draining: 1}}, hooks{Restart: fleet.RestartNone}},
		"a hook that runs": {Record{Phase: Executing}, hooks{Exec: unknownDigest, Restart: fleet.RestartNone}},
		"a quick hook":     {Record{Phase: Finished, Seconds: executed}, hooks{Exec: unknownDigest, Restart: fleet.RestartNone}},
		"a restart":        {Record{Phase: Finished, Seconds: executed, Baseline: fleet.Baseline{Drivers: 1}}, hooks{Restart: fleet.RestartAgent}},
		"a failed hook":    {Record{Phase: Executing, HookFailed: true, Baseline: fleet.Baseline{Drivers: 1}}, hooks{Exec: unknownDigest, Restart: fleet.RestartAgent}},
	} {
		if got := inferHooks([]Record{c.record, {Phase: Pending}}); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
