// Package ledger stores everything that nomad-ext remembers, as versioned records in
// Nomad's variables. A record is changed only by check-and-set.
package ledger

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Root starts the path of every record. They lie in the default namespace.
const Root = "nomad-ext/"

// The items of a record's variable.
const (
	itemVersion = "version"
	itemRecord  = "record"
	itemParts   = "parts"
)

// Kind is one type of record.
type Kind[T any] struct {
	// Prefix and a record's name make its path.
	Prefix string
	Format int
	// Upgrade, if set, reads the variable of an earlier format.
	Upgrade func(items map[string]string) (T, error)
	// Preserve, if set, gives the items of a value that must stay in an earlier format,
	// and otherwise nil.
	Preserve func(T) map[string]string
}

// Record is a value as it was read or written.
type Record[T any] struct {
	Name  string
	Value T
	// Index is the Raft index of its last write, and 0 if there is no such record.
	Index uint64
	// Written is on the leader's clock, and is for people to read.
	Written time.Time
	// Newer is set if a later release wrote it, so that it cannot be read.
	Newer bool
	// split is set if the value lies in parts.
	split bool
}

// Exists reports whether the record is stored.
func (r Record[T]) Exists() bool { return r.Index > 0 }

// Entry is a record in a list.
type Entry struct {
	Name string
	// Created and Index are the Raft indexes of its first and last writes.
	Created, Index uint64
}

// Unavailable reports whether an error says that Nomad has no variables, or that the
// token may not use them.
func Unavailable(err error) bool { return cluster.Is(err, cluster.Denied, cluster.Unsupported) }

// Read reads a record. With an error for which Unreadable holds, the result still has
// its Index.
func (k Kind[T]) Read(ctx context.Context, client *cluster.Client, name string) (Record[T], error) {
	variable, err := client.Variable(ctx, k.Prefix+name)
	if err != nil {
		return Record[T]{Name: name}, err
	}
	return k.open(ctx, client, name, variable)
}

// Watch is Read through a view, which wakes when the record changes.
func (k Kind[T]) Watch(ctx context.Context, client *cluster.Client, view *cluster.View, name string) (Record[T], error) {
	variable, err := view.WatchVariable(ctx, k.Prefix+name)
	if err != nil {
		return Record[T]{Name: name}, err
	}
	return k.open(ctx, client, name, variable)
}

// List lists the records whose names start with a prefix, the oldest first. Nomad
// leaves out, without any sign, those that the token may not read.
func (k Kind[T]) List(ctx context.Context, client *cluster.Client, prefix string) ([]Entry, error) {
	variables, err := client.Variables(ctx, k.Prefix+prefix)
	var entries []Entry
	for _, variable := range variables {
		if !strings.Contains(variable.Path, partMark) {
			name := strings.TrimPrefix(variable.Path, k.Prefix)
			entries = append(entries, Entry{Name: name, Created: variable.CreateIndex, Index: variable.ModifyIndex})
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Created, b.Created) })
	return entries, err
}

// open decodes a record's variable, which is nil if there is none.
func (k Kind[T]) open(ctx context.Context, client *cluster.Client, name string, variable *cluster.Variable) (Record[T], error) {
	record := Record[T]{Name: name}
	if variable == nil {
		return record, nil
	}
	record.Index = variable.ModifyIndex
	record.Written = time.Unix(0, variable.ModifyTime)
	record.split = variable.Items[itemParts] != ""

	format, err := strconv.Atoi(variable.Items[itemVersion])
	switch {
	case err == nil && format > k.Format:
		record.Newer = true
		return record, newer(variable.Path, format, k.Format)
	case err == nil && format < k.Format && k.Upgrade != nil:
		record.Value, err = k.Upgrade(variable.Items)
		return record, damagedIf(err, variable.Path)
	case format != k.Format:
		return record, damaged(variable.Path)
	}

	text, err := textOf(ctx, client, variable)
	if errors.Is(err, errRewritten) {
		return k.Read(ctx, client, name)
	}
	if err != nil {
		return record, err
	}
	var value T
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		return record, damaged(variable.Path)
	}
	record.Value = value
	return record, nil
}

// Put stores a record if nobody has changed it since it was read, and fails with
// cluster.Conflict otherwise. It gives the record as it now stands.
func (k Kind[T]) Put(ctx context.Context, client *cluster.Client, record Record[T]) (Record[T], error) {
	stored, err := k.put(ctx, client, record, partSize)
	if cluster.Says(err, "limited to 16kib") {
		return k.put(ctx, client, record, smallPartSize)
	}
	return stored, err
}

func (k Kind[T]) put(ctx context.Context, client *cluster.Client, record Record[T], limit int) (Record[T], error) {
	variable := cluster.Variable{Path: k.Prefix + record.Name, ModifyIndex: record.Index}
	if k.Preserve != nil {
		variable.Items = k.Preserve(record.Value)
	}
	var text []byte
	if variable.Items == nil {
		var err error
		text, err = json.Marshal(record.Value)
		if err != nil {
			return record, err
		}
		variable.Items = map[string]string{itemVersion: strconv.Itoa(k.Format), itemRecord: string(text)}
	}

	split := len(text) > limit
	var index uint64
	err := withoutOldParts(ctx, client, variable.Path, split || record.split, func() (err error) {
		if split {
			delete(variable.Items, itemRecord)
			variable.Items[itemParts], err = putParts(ctx, client, variable.Path, text, limit)
		}
		if err == nil {
			index, err = client.Write().PutVariable(ctx, variable)
		}
		return err
	})
	if err != nil {
		return record, err
	}
	record.Index = index
	record.Written = client.Now()
	record.split = split
	return record, nil
}

// Delete removes a record on the same terms as Put.
func (k Kind[T]) Delete(ctx context.Context, client *cluster.Client, record Record[T]) error {
	if !record.Exists() {
		return nil
	}
	path := k.Prefix + record.Name
	return withoutOldParts(ctx, client, path, record.split, func() error {
		return client.Write().DeleteVariable(ctx, path, record.Index)
	})
}

// Outcome is what a change asks to be done with a record.
type Outcome uint8

// The outcomes of a change.
const (
	Leave Outcome = iota
	Store
	Remove
)

// Change applies a change to the present value of a record, and gives the result. It
// starts from the record as last seen, and reads it again after each conflict. So a
// change must do no harm if it is applied to its own result: when an answer is lost
// and another process writes next, it is.
func (k Kind[T]) Change(
	ctx context.Context, client *cluster.Client, last Record[T], change func(*T) (Outcome, error),
) (Record[T], error) {
	for {
		next, err := k.apply(ctx, client, last, change)
		if !cluster.Is(err, cluster.Conflict) {
			return next, err
		}
		last, err = k.Read(ctx, client, last.Name)
		if err != nil {
			return last, err
		}
	}
}

func (k Kind[T]) apply(
	ctx context.Context, client *cluster.Client, last Record[T], change func(*T) (Outcome, error),
) (Record[T], error) {
	// The caller's copy must not show a change that was never stored.
	next := last
	next.Value = deepcopy(last.Value)
	outcome, err := change(&next.Value)
	switch {
	case err != nil || outcome == Leave:
		return last, err
	case outcome == Remove:
		next = Record[T]{Name: last.Name}
		err = k.Delete(ctx, client, last)
	default:
		next, err = k.Put(ctx, client, next)
	}
	if err != nil {
		return last, err
	}
	return next, nil
}

// deepcopy copies a value through the form in which it is stored.
func deepcopy[T any](value T) T {
	var copied T
	// A value that cannot be encoded is refused by Put.
	text, _ := json.Marshal(value)
	_ = json.Unmarshal(text, &copied)
	return copied
}

// Nodes are the records of nodes, by ID. Only package hold writes them.
var Nodes = Kind[model.NodeRecord]{Prefix: Root + "nodes/", Format: 3}
