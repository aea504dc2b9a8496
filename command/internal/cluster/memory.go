package cluster

import (
	"context"
	"reflect"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/semaphore"
)

// memory holds what a client has been told since Remember.
type memory struct {
	answers sync.Map
	// planning is held by the one plan that is under way.
	planning *semaphore.Weighted
}

// Remember makes the client ask each question once from now on, and pace its plans. It is for
// a command that only reads, waits for nothing, and judges many nodes by the same facts.
func (c *Client) Remember() { c.memory = &memory{planning: semaphore.NewWeighted(1)} }

// Remembers reports whether a question that has been asked before costs nothing.
func (c *Client) Remembers() bool { return c.memory != nil }

// question identifies a read, whose answer is decoded as a T.
type question[T any] struct{ path string }

type recalled[T any] struct {
	answer answer[T]
	err    error
}

// recall gives the earlier answer to a query, or reads it.
func recall[T any](m *memory, q query[T], read func() (answer[T], error)) (answer[T], error) {
	if m == nil || q.fleeting {
		return read()
	}
	known, found := m.answers.Load(question[T]{q.path})
	if !found {
		a, err := read()
		// A query without a call is tried once, so its failure is its answer: a silent agent costs one deadline.
		if err != nil && q.call.what != "" {
			return a, err
		}
		known, _ = m.answers.LoadOrStore(question[T]{q.path}, recalled[T]{a, err})
	}
	r := known.(recalled[T])
	// Callers sort and filter lists in place.
	if list := reflect.ValueOf(&r.answer.value).Elem(); list.Kind() == reflect.Slice {
		list.Set(reflect.AppendSlice(reflect.Zero(list.Type()), list))
	}
	return r.answer, r.err
}

// planKey identifies a plan.
type planKey string

// PlanOnce is Plan. A client that remembers sends only the first that has a key, unless that is empty.
func (c *Client) PlanOnce(ctx context.Context, key string, job *api.Job, nodeSize int) (*PlanResult, error) {
	if c.memory == nil || key == "" {
		return c.Plan(ctx, job, nodeSize)
	}
	if known, found := c.memory.answers.Load(planKey(key)); found {
		return known.(*PlanResult), nil
	}
	result, err := c.Plan(ctx, job, nodeSize)
	if err == nil {
		c.memory.answers.Store(planKey(key), result)
	}
	return result, err
}

// paced sends one plan at a time, and rests for as long as it took. So the leader's scheduler
// spends at most half of one core on them.
func (m *memory) paced(ctx context.Context, plan func() error) error {
	if m == nil {
		return plan()
	}
	if err := m.planning.Acquire(ctx, 1); err != nil {
		return err
	}
	defer m.planning.Release(1)
	start := time.Now()
	if err := plan(); err != nil {
		return err
	}
	return Sleep(ctx, time.Since(start))
}
