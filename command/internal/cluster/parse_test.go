package cluster

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/hashicorp/nomad/api"
)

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
		count += strings.Count(filter, "job")
		if len(url.QueryEscape(filter)) > 7500 {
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
		"unix:///run/api.sock": "unix:///run/api.sock", "unix://api.sock": "",
		"ftp://host": "", "http://host/ui": "", "": "", "http://u:hunter2@": "",
	} {
		got, err := parseAddress(text, api.TLSConfig{})
		if (err != nil) != (want == "") || (err == nil && got.String() != want) ||
			(err != nil && strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%q: %v, %v", text, got, err)
		}
	}
}
