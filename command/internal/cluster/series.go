package cluster

import (
	"context"
	"sync"
)

// longSeries is from how many items Each spares Nomad the compression of small answers. Setting
// that up takes the agent longer than all else about such a request (1.11.3).
const longSeries = 64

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

func (s *series) headers(of table) map[string]string {
	if s == nil {
		return nil
	}
	if large, _ := s.large.Load(of); large == true {
		return nil
	}
	return map[string]string{"Accept-Encoding": "identity"}
}

func (s *series) note(of table, bytes int64) {
	if s != nil {
		s.large.Store(of, bytes > smallSize)
	}
}
