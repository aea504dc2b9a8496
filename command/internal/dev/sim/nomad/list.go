package nomad

import (
	"net/http"
	"strconv"
	"strings"
	"sync"

	"github.com/hashicorp/go-bexpr"
)

// filters holds parsed expressions by their text, since parsing one takes longer
// than most requests.
var filters sync.Map

func parseFilter(text string) (*bexpr.Evaluator, error) {
	if known, ok := filters.Load(text); ok {
		return known.(*bexpr.Evaluator), nil
	}
	filter, err := bexpr.CreateEvaluator(text)
	if err == nil {
		filters.Store(text, filter)
	}
	return filter, err
}

// list answers for a whole table: it applies the request's filter and page to some
// rows, and gives them as stubs. A filter sees the whole row. Any change to the
// table wakes the query.
func list[T record](c *Cluster, r *request, t table, rows []T, stub func(T) any) reply {
	re := reply{index: max(c.tables[t], 1), rows: c.tables[t]}
	if r.probing {
		return re
	}
	passes := func(any) (bool, error) { return true, nil }
	if text := r.params.Get("filter"); text != "" {
		filter, err := parseFilter(text)
		if err != nil {
			return refuse(http.StatusBadRequest, "failed to create result paginator: failed to read filter expression: %v", err)
		}
		passes = filter.Evaluate
	}
	limit, _ := strconv.Atoi(r.params.Get("per_page"))
	stubs := []any{}
	for _, row := range rows {
		if row.key() < r.params.Get("next_token") {
			continue
		}
		passed, err := passes(row)
		if err != nil {
			return refuse(http.StatusBadRequest, "failed to read result page: %v", err)
		}
		if !passed {
			continue
		}
		if limit > 0 && len(stubs) == limit {
			re.next = row.key()
			break
		}
		stubs = append(stubs, stub(row))
	}
	re.value = stubs
	return re
}

// listByID is list for a table of UUIDs, which a prefix narrows.
func listByID[T record](c *Cluster, r *request, t table, rows []T, stub func(T) any) reply {
	prefix := strings.ToLower(strings.ReplaceAll(r.params.Get("prefix"), "-", ""))
	if len(prefix)%2 == 1 {
		return fail("lookup failed: index error: Input (without hyphens) must be even length")
	}
	if prefix != "" {
		rows = where(rows, func(row T) bool { return strings.HasPrefix(strings.ReplaceAll(row.key(), "-", ""), prefix) })
	}
	return list(c, r, t, rows, stub)
}

// whole is the stub of a row that is listed as it is.
func whole[T any](row T) any { return row }

// ownRows answers for a job's part of a table. Its index is the table's, but only
// a change to these rows wakes the query.
func ownRows[T any](c *Cluster, t table, rows []T, modified func(T) uint64, stub func(T) any) reply {
	re := reply{index: c.tables[t], rows: uint64(len(rows)) << 48}
	for _, row := range rows {
		re.rows += modified(row)
	}
	re.value = encoder(func() []byte {
		stubs := make([]any, len(rows))
		for i, row := range rows {
			stubs[i] = stub(row)
		}
		return encode(stubs)
	})
	return re
}

// one answers with an object.
func one(value any, modified uint64) reply {
	return reply{value: value, index: modified, rows: modified}
}

const uuidLength = 36

func notAUUID(noun string) reply {
	return fail("%s lookup failed: index error: UUID must be 36 characters", noun)
}
