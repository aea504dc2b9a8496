package main

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"time"
)

// intercept sees a request before a proxy forwards it, and reports whether it has answered.
type intercept = func(http.ResponseWriter, *http.Request) bool

// traced prints each request under -trace, and then shows it to next, which may be nil.
func (b *bench) traced(next intercept) intercept {
	if !b.trace {
		return next
	}
	start := time.Now()
	return func(w http.ResponseWriter, r *http.Request) bool {
		// Nothing is lost but the text of a query that cannot be unescaped.
		query, _ := url.QueryUnescape(r.URL.RawQuery)
		fmt.Fprintf(os.Stderr, "%9.1f %s %s %.90s\n", ms(time.Since(start)), r.Method, r.URL.Path, query)
		return next != nil && next(w, r)
	}
}
