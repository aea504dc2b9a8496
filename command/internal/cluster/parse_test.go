package cluster

import (
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/hashicorp/nomad/api"
)

func TestRuleNamespaces(t *testing.T) {
	for rules, want := range map[string][]string{
		`namespace "a" {} namespace "b*" { policy = "deny" }`: {"a", "b*"},
		"namespace\n\"a\"\n{\n}":                              {"a"},
		`namespace bare { policy = "deny" }`:                  {"bare"},
		`namespace { policy = "deny" }`:                       {"default"},
		`"namespace" "a" {}`:                                  {"a"},
		`namespace /* why */ "a" /* so */ {}`:                 {"a"},
		"namespace \"a\" # why\n{}":                           {"a"},
		`namespace { a { policy = "deny" } "b" = {} }`:        {"a", "b"},
		`{"namespace": {"a": {"policy": "deny"}}}`:            {"a"},
		`{"namespace": [{"a": {}}, {"b": {}}]}`:               {"a", "b"},
		`{"namespace": {"a": {}}, "namespace": {"b": {}}}`:    {"a", "b"},
		`{"namespace": {"policy": "deny"}}`:                   {"default"},
	} {
		got := ruleNamespaces(rules)
		if slices.ContainsFunc(want, func(name string) bool { return !slices.Contains(got, name) }) {
			t.Errorf("%s: got %q, want %q among them", rules, got, want)
		}
	}
	if got := ruleNamespaces(`node { policy = "write" } namespace "*" { policy = "read" }`); !slices.Equal(got, []string{"*"}) {
		t.Errorf("the usual policy costs probes of %q", got)
	}
}

// A missed rule is a blind spot that goes unreported, whatever surrounds it.
func FuzzRuleNamespaces(f *testing.F) {
	f.Add("secret", `namespace "x" {`)
	f.Add("team-*", `" /* \`)
	valid := regexp.MustCompile(`^[a-zA-Z0-9*-]{1,128}$`)
	f.Fuzz(func(t *testing.T, name, noise string) {
		ruleNamespaces(noise)
		if !valid.MatchString(name) {
			return
		}
		// Nomad would refuse a policy with a null or with broken UTF-8.
		noise = strings.Trim(strconv.QuoteToASCII(noise), `"`)
		comment := "# " + noise + "\n"
		document, _ := json.Marshal(map[string]any{"comment": noise, "namespace": map[string]any{name: struct{}{}}})
		for _, rules := range []string{fmt.Sprintf("%[1]snamespace %[1]s%[2]q %[1]s{ policy = \"deny\" }", comment, name), string(document)} {
			if got := ruleNamespaces(rules); !slices.Contains(got, name) {
				t.Errorf("%s: got %q", rules, got)
			}
		}
	})
}

func FuzzMatchFilters(f *testing.F) {
	f.Add("web", "web2")
	f.Add("a`) or ID != `(", "a")
	f.Add("p/dispatch-1.*|é\n", "")
	f.Fuzz(func(t *testing.T, value, other string) {
		if !utf8.ValidString(value + " " + other) {
			return
		}
		parts := strings.Split(matchFilters("JobID", []string{value}, "$")[0], "`")
		if len(parts) != 3 || parts[0] != "JobID matches " || parts[2] != "" {
			t.Fatalf("%q left its quotes: %q", value, parts)
		}
		if pattern := regexp.MustCompile(parts[1]); !pattern.MatchString(value) || pattern.MatchString(other) != (other == value) {
			t.Errorf("%s does not match just %q, given %q", pattern, value, other)
		}
	})
}

func TestFiltersFitInAURL(t *testing.T) {
	var ids []string
	for i := range 2000 {
		ids = append(ids, fmt.Sprint("job.", i))
	}
	count := 0
	for _, filter := range matchFilters("JobID", ids, "$") {
		if count += strings.Count(filter, "job"); len(url.QueryEscape(filter)) > 7500 {
			t.Errorf("a filter of %d bytes", len(url.QueryEscape(filter)))
		}
	}
	if count != len(ids) {
		t.Errorf("%d of %d IDs are covered", count, len(ids))
	}
}

func TestParseAddress(t *testing.T) {
	for text, want := range map[string]string{
		"host:4646": "http://host:4646", " https://host:4646/\r": "https://host:4646/", "[::1]:4646": "http://[::1]:4646",
		"unix:///run/api.sock": "unix:///run/api.sock", "unix://api.sock": "", "ftp://host": "", "http://host/ui": "", "": "", "http://u:hunter2@": "",
	} {
		got, err := parseAddress(text, api.TLSConfig{})
		if (err != nil) != (want == "") || (err == nil && got.String() != want) || (err != nil && strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%q: %v, %v", text, got, err)
		}
	}
}
