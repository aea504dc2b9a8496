package run

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger/legacy"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// runs lie where earlier releases look for a run's first page, so that they refuse to
// resume one rather than start it again.
var runs = ledger.Kind[model.Run]{Prefix: ledger.Root + "roll/runs/", Format: 3, Upgrade: legacy.Run}

const firstPage = "/0"

// Stored is a run as the ledger has it.
type Stored struct {
	ID string
	model.Run
	record ledger.Record[model.Run]
}

// Exists reports whether there is such a run.
func (s Stored) Exists() bool { return s.record.Exists() }

func (s Stored) folder() string { return runs.Prefix + s.ID + "/" }

// CheckID accepts the names that can be part of a variable's path.
func CheckID(id string) error {
	if len(id) > 64 || !regexp.MustCompile(`^[A-Za-z0-9_-]+$`).MatchString(id) {
		return errors.New("use up to 64 letters, digits, dashes and underscores")
	}
	return nil
}

// Read reads a run, which need not exist.
func Read(ctx context.Context, client *cluster.Client, id string) (Stored, error) {
	record, err := runs.Read(ctx, client, id+firstPage)
	stored := Stored{ID: id, Run: record.Value, record: record}
	if err == nil && stored.Inherited != nil {
		err = legacy.FinishRun(ctx, client, stored.folder(), &stored.Run)
	}
	malformed := func(t model.Target) bool { return t.ID == "" || !t.Phase.Known() }
	if errors.Is(err, legacy.ErrRunDamaged) || (err == nil && slices.ContainsFunc(stored.Targets, malformed)) {
		err = verdict.Because(verdict.CodeRecordUnreadable, verdict.Subject{}, fmt.Sprintf("The record of run %q is damaged", id),
			"To clear it, run: nomad var purge -namespace="+model.DefaultNamespace+" "+runs.Prefix+id+firstPage)
	}
	return stored, err
}

// IDs names the runs that the token may list, the oldest first.
func IDs(ctx context.Context, client *cluster.Client) (ids []string, err error) {
	entries, err := runs.List(ctx, client, "")
	for _, entry := range entries {
		if id, first := strings.CutSuffix(entry.Name, firstPage); first && CheckID(id) == nil {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// readAll reads every run, the oldest first. One that cannot be read is a warning.
func readAll(ctx context.Context, client *cluster.Client, warn func(...verdict.Reason)) ([]Stored, error) {
	ids, err := IDs(ctx, client)
	if err != nil {
		return nil, err
	}
	all := make([]Stored, len(ids))
	err = cluster.Each(ctx, ids, func(ctx context.Context, i int, id string) error {
		stored, err := Read(ctx, client, id)
		if reason, _ := errors.AsType[verdict.Reason](err); ledger.Unreadable(err) {
			warn(reason)
			return nil
		}
		all[i] = stored
		return err
	})
	return slices.DeleteFunc(all, func(s Stored) bool { return !s.Exists() }), err
}

// put stores a new state of the run. The claim is what keeps others out, so a record that is
// not as it was last seen comes from a write of ours that was cut short.
func (s *Stored) put(ctx context.Context, client *cluster.Client, state model.Run, proveClaim func(context.Context) error) error {
	state.Inherited = nil
	s.record.Value = state
	written, err := runs.Put(ctx, client, s.record)
	if cluster.Is(err, cluster.Conflict) {
		written, err = runs.Read(ctx, client, s.record.Name)
		if err == nil {
			err = proveClaim(ctx)
		}
		if err == nil {
			written.Value = state
			written, err = runs.Put(ctx, client, written)
		}
	}
	if err != nil {
		return err
	}
	s.record = written
	return s.removePages(ctx, client)
}

func (s *Stored) remove(ctx context.Context, client *cluster.Client) error {
	if err := runs.Delete(ctx, client, s.record); err != nil {
		return err
	}
	return s.removePages(ctx, client)
}

func (s *Stored) removePages(ctx context.Context, client *cluster.Client) error {
	inherited := s.Inherited
	if inherited == nil {
		return nil
	}
	s.Inherited = nil
	return legacy.RemovePages(ctx, client, s.folder(), *inherited)
}
