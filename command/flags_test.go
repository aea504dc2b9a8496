package command

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

type sampleFlags struct {
	Force   bool
	Message string
	Wait    time.Duration
	Count   int
	Until   string
	Meta    map[string]string
}

func (s *sampleFlags) set() *flagSet {
	f := newFlagSet()
	f.toggle(&s.Force, "force", "")
	f.text(&s.Message, "m", "message", "", nil)
	f.duration(&s.Wait, "wait", 0, "")
	f.number(&s.Count, "count", 0, 0, 9, "")
	choice(f, &s.Until, "until", "", "", "up", "down")
	f.pairs(&s.Meta, "meta", "")
	return f
}

func TestFlagsAreReadAnywhere(t *testing.T) {
	for _, test := range []struct {
		line, rest string
		want       sampleFlags
	}{
		{"a -force b", "a b", sampleFlags{Force: true}},
		{"--force=false -", "-", sampleFlags{}},
		{"a --wait 90s -count=3", "a", sampleFlags{Wait: 90 * time.Second, Count: 3}},
		{"-m -force a", "a", sampleFlags{Message: "-force"}},
		{"-m -- -force", "", sampleFlags{Message: "--", Force: true}},
		{"-m=x a", "a", sampleFlags{Message: "x"}},
		{"a -- -force --", "a -force --", sampleFlags{}},
		{"-until=UP", "", sampleFlags{Until: "up"}},
		{"-meta a=b=c -meta=d=", "", sampleFlags{Meta: map[string]string{"a": "b=c", "d": ""}}},
	} {
		var got sampleFlags
		rest, err := got.set().parse(strings.Fields(test.line))
		if len(got.Meta) == 0 {
			got.Meta = nil
		}
		if err != nil || strings.Join(rest, " ") != test.rest || !reflect.DeepEqual(got, test.want) {
			t.Errorf("%s: got %+v, %q, %v", test.line, got, rest, err)
		}
	}
}

func TestABadFlagIsNamedAndLaterOnesStillHold(t *testing.T) {
	for flag, phrase := range map[string]string{
		"-bogus": "-bogus", "-wait=5": "its unit", "-wait=-1s": "not negative",
		"-count=10": "from 0 to 9", "-count=1.5": "whole number",
		"-until=left": "up, down", "-meta==x": "key=value", "---force": "syntax", "-force=maybe": "maybe",
	} {
		var got sampleFlags
		if _, err := got.set().parse([]string{flag, "-m=kept"}); err == nil ||
			!strings.Contains(err.Error(), phrase) || got.Message != "kept" {
			t.Errorf("%s: got %v and %+v", flag, err, got)
		}
	}
}

func TestExclusiveIgnoresASwitchThatIsOff(t *testing.T) {
	for line, refused := range map[string]bool{"-force -wait=1s": true, "-force=false -wait=1s": false, "-wait=1s -wait=2s": false} {
		f := new(sampleFlags).set()
		if _, err := f.parse(strings.Fields(line)); err != nil || (f.exclusive("force", "wait") != nil) != refused {
			t.Errorf("%s: want refused: %v", line, refused)
		}
	}
}

func TestDurationsAreShownShort(t *testing.T) {
	for _, text := range []string{"30s", "1m", "10m", "1m30s", "1h", "1h30m", "10h", "1h0m10s"} {
		if d, err := parseDuration(" " + text + "\r"); err != nil || shortDuration(d) != text {
			t.Errorf("%s: got %s, %v", text, shortDuration(d), err)
		}
	}
}

func FuzzDuration(f *testing.F) {
	for _, seed := range []string{"0", "1h30m", "-1s", "1.5h", "9999999999h", "1d"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := parseDuration(text)
		if again, _ := parseDuration(shortDuration(d)); err == nil && (d < 0 || again != d) {
			t.Fatalf("%q gave %s, which reads back as %s", text, d, again)
		}
	})
}

func FuzzFlags(f *testing.F) {
	for _, seed := range []string{"a -force -m x", "-- -m", "-wait", "---m x", "-=", "- -h"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, " ")
		rest, _ := new(sampleFlags).set().parse(args)
		for _, word := range rest {
			i := slices.Index(args, word)
			if i < 0 || (len(word) > 1 && word[0] == '-' && !strings.Contains(" "+line+" ", " -- ")) {
				t.Fatalf("%q left %q", line, rest)
			}
			args = args[i+1:]
		}
	})
}
