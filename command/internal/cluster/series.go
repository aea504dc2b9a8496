package cluster

import (
	"context"
	"sync"
)

// Small answers are asked for without compression. Setting that up takes the agent longer
// than all else about such a request (1.11.3).
const (
	acceptEncoding, identity = "Accept-Encoding", "identity"
	// plainSize is the most that counts as small for a read that is repeated.
	plainSize = 16_000
	// longSeries is from how many items Each expects an answer to be as small as the last.
	longSeries = 16
)

// series knows, by table, whether the last answer in a long run of reads was large. It is nil outside one.
type series struct{ large sync.Map }

type seriesKey struct{}

func withSeries(ctx context.Context, items int) context.Context {
	if items < longSeries {
		return ctx
	}
	return context.WithValue(ctx, seriesKey{}, &series{})
}

func seriesOf(ctx context.Context) *series {
	s, _ := ctx.Value(seriesKey{}).(*series)
	return s
}

func (s *series) expectsSmall(of table) bool {
	if s == nil {
		return false
	}
	large, _ := s.large.Load(of)
	return large != true
}

func (s *series) note(of table, bytes int64) {
	if s != nil {
		s.large.Store(of, bytes > smallSize)
	}
}
