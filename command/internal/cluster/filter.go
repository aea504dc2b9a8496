package cluster

import (
	"fmt"
	"net/url"
	"strings"
)

// maxFilterBytes keeps a URL below the 8 kB that proxies commonly allow.
const maxFilterBytes = 7000

// matchFilters builds filters that match any of the values at the start of a
// field. One pattern serves for many: a chain of "or" takes quadratic time.
func matchFilters(field string, values []string, end string) []string {
	var filters, batch []string
	size := 0
	flush := func() {
		if len(batch) > 0 {
			filters = append(filters, fmt.Sprintf("%s matches `^(%s)%s`", field, strings.Join(batch, "|"), end))
		}
		batch = nil
		size = 0
	}
	for _, value := range values {
		pattern := literal(value)
		cost := len(url.QueryEscape(pattern + "|"))
		if size+cost > maxFilterBytes {
			flush()
		}
		batch = append(batch, pattern)
		size = size + cost
	}
	flush()
	return filters
}

// literal escapes a value for both a regular expression and a filter.
func literal(value string) string {
	var pattern strings.Builder
	for _, r := range value {
		if r == '-' || r == '_' || r == '/' || ('0' <= r && r <= '9') || ('a' <= r && r <= 'z') || ('A' <= r && r <= 'Z') {
			pattern.WriteRune(r)
		} else {
			fmt.Fprintf(&pattern, `\x{%x}`, r)
		}
	}
	return pattern.String()
}
