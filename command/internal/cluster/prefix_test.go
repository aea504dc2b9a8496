package cluster

import (
	"regexp"
	"testing"
)

func TestParsePrefix(t *testing.T) {
	const id = "e2fc0b3b-7a1c-90de-62d1-3dd6c04b11f2"
	for text, want := range map[string]string{
		id: id, "E": "e", " E2FC0B3B\r": "e2fc0b3b", "e2fc0b3b-": "e2fc0b3b",
		"e2fc0b3b7": "e2fc0b3b-7", "e2fc0b3b7a1c90de62d13dd6c04b11f2": id,
		"": "", "-": "", "-e2": "", "web": "", "e2 fc": "", "e2/..": "", "egf": "", id + "0": "",
		"e2fc0b3b7a1c-90": "e2fc0b3b-7a1c-90", "e2-f": "", "e2-": "", "e2fc0b3b--7": "", id + "-": "",
	} {
		prefix, ok := ParsePrefix(text)
		if prefix.String() != want || ok != (want != "") || !prefix.Matches(id) {
			t.Errorf("%q: got %q, %v", text, prefix, ok)
		}
	}
	if Prefix("e3").Matches(id) || Prefix("2f").Matches(id) {
		t.Error("a prefix matched an ID that does not start with it")
	}
}

// FuzzParsePrefix matters because a prefix goes into URLs and filters.
func FuzzParsePrefix(f *testing.F) {
	for _, seed := range []string{"E2FC0B3B-7", "a`b", "a/../b", "--a"} {
		f.Add(seed)
	}
	digits := regexp.MustCompile(`^[0-9a-f]{1,32}$`)
	f.Fuzz(func(t *testing.T, text string) {
		prefix, ok := ParsePrefix(text)
		if again, _ := ParsePrefix(prefix.String()); ok && (!digits.MatchString(string(prefix)) || again != prefix) {
			t.Fatalf("%q gave %q, then %q", text, prefix, again)
		}
	})
}
