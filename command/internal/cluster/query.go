package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/nomad-ext/nomad-ext/command/internal/crash"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// AllNamespaces selects every namespace that the token can read.
const AllNamespaces = "*"

var errMalformed = errors.New("the answer is not the object that was asked for")

// query is one readable thing in Nomad. Reads go to the leader: a stale one can
// go back in time, as far as an empty list for a busy node.
type query[T any] struct {
	call call
	path string
	// check completes a decoded value, or rejects it.
	check func(*T) error
	// version changes whenever the value does.
	version func(T) uint64
	// optional makes a missing object the zero value rather than an error.
	optional bool
	// feature, if set, is what an old Nomad lacks if it does not know the path.
	feature *feature
	// table, if set, is the only one whose changes can change the value.
	table table
	// newest is set if the path gives a job's versions, and the value is the first.
	newest bool
	// fleeting is set for an answer that is not remembered: it is large, or is asked for again to see it change.
	fleeting bool
	// small is set if the answer is not expected to be worth compressing.
	small bool
}

// answer is a query's value, with the index to block on and its size.
type answer[T any] struct {
	value T
	index uint64
	bytes int64
	// asOf is an index that the query's table had reached when the value was read.
	// The index of a node's list is only that of its newest allocation.
	asOf uint64
	// next is the token of the next page, if there is one.
	next string
}

// once makes a single request, which blocks if options say so.
func (q query[T]) once(ctx context.Context, c *Client, options api.QueryOptions) (answer[T], error) {
	return recall(c.memory, q, func() (answer[T], error) { return q.request(ctx, c, options) })
}

func (q query[T]) request(ctx context.Context, c *Client, options api.QueryOptions) (answer[T], error) {
	var a answer[T]
	before := c.tables.note(q.table, 0)
	series := seriesOf(ctx)
	if q.small || series.expectsSmall(q.table) {
		options.Headers = map[string]string{acceptEncoding: identity}
	}
	var got receipt
	meta, err := q.fetch(c, &a.value, options.WithContext(withReceipt(ctx, &got)))
	a.bytes = got.bytes
	series.note(q.table, a.bytes)
	if q.feature.lacking(c, err) {
		return a, &Error{Kind: Unsupported, Message: q.feature.absence}
	}
	if err != nil {
		if failure := c.classify(err); q.optional && failure.Kind == NotFound {
			if absence().MatchString(failure.Body) {
				return answer[T]{index: got.index}, nil
			}
			// A job that is taken for purged would no longer be waited for.
			failure.Kind = Passing
			err = failure
		}
		return a, err
	}
	a.index = meta.LastIndex
	a.asOf = max(before, a.index)
	c.tables.note(q.table, a.index)
	a.next = meta.NextToken
	if q.check != nil {
		err = q.check(&a.value)
	}
	return a, err
}

func (q query[T]) fetch(c *Client, value *T, options *api.QueryOptions) (*api.QueryMeta, error) {
	if !q.newest {
		return c.api.Raw().Query(q.path, value, options)
	}
	var history struct{ Versions [1]T }
	meta, err := c.api.Raw().Query(q.path, &history, options)
	*value = history.Versions[0]
	return meta, err
}

func (q query[T]) read(ctx context.Context, c *Client) (a answer[T], err error) {
	err = c.do(ctx, q.call, func(ctx context.Context) (err error) {
		a, err = q.once(ctx, c, api.QueryOptions{})
		return err
	})
	return a, err
}

func (q query[T]) get(ctx context.Context, c *Client) (T, error) {
	a, err := q.read(ctx, c)
	return a.value, err
}

// Each runs f for every item, a few at a time, and stops at the first error.
func Each[T any](ctx context.Context, items []T, f func(ctx context.Context, i int, item T) error) error {
	if len(items) == 1 {
		return f(ctx, 0, items[0])
	}
	group, groupCtx := errgroup.WithContext(withSeries(ctx, len(items)))
	group.SetLimit(maxReads)
	for i, item := range items {
		group.Go(crash.GuardError(func() error { return f(groupCtx, i, item) }))
	}
	return cmp.Or(group.Wait(), ctx.Err())
}

func withParams(path string, pairs ...string) string {
	params := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		params.Set(pairs[i], pairs[i+1])
	}
	return path + "?" + params.Encode()
}

func jobPath(key model.JobKey, suffix string, pairs ...string) string {
	return withParams("/v1/job/"+url.PathEscape(key.ID)+suffix, append(pairs, "namespace", key.Namespace)...)
}

// currentJob reads a job's current version, or nothing if there is no such job.
//
// Nomad picks an endpoint by the end of the unescaped path, so it takes the job
// "shop/scale" for the scale of the job "shop". Each release adds such words, so any ID
// that ends in a slash and a word is read from its list of versions.
func currentJob[T any](key model.JobKey, check func(*T) error) query[T] {
	q := query[T]{call: readJob("", key), path: jobPath(key, ""), optional: true, check: check}
	if endsInAWord().MatchString(key.ID) {
		q.path = jobPath(key, "/versions")
		q.newest = true
	}
	return q
}

var endsInAWord = lazyPattern(`/[a-z_-]+$`)

func readJob(what string, key model.JobKey) call {
	return call{what: fmt.Sprintf("read %sjob %q", what, key), needs: fmt.Sprintf("read-job in namespace %q", key.Namespace)}
}

// forwarded is the retry time for a request that a server hands to a client.
const forwarded = 10 * time.Second

// object rejects an answer that is valid JSON but not the object.
func object[T any](id func(*T) string) func(**T) error {
	return func(value **T) error {
		if *value == nil || id(*value) == "" {
			return errMalformed
		}
		return nil
	}
}

// objects is like object, for a list.
func objects[T any](id func(*T) string) func(*[]*T) error {
	return func(list *[]*T) error {
		for i := range *list {
			if err := object(id)(&(*list)[i]); err != nil {
				return err
			}
		}
		return nil
	}
}

func versionOf[T any](index func(*T) uint64) func(*T) uint64 {
	return func(value *T) uint64 {
		if value == nil {
			return 0
		}
		return index(value)
	}
}

func listVersion[T any](index func(*T) uint64) func([]*T) uint64 {
	return func(list []*T) uint64 {
		version := uint64(len(list)) << 48
		for _, item := range list {
			version += index(item)
		}
		return version
	}
}
