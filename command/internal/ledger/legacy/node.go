package legacy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// The keys of a node's dynamic metadata. The second was a guarded drain's claim to start
// a wave, which lapsed within a minute and so says nothing today.
const (
	RecordKey = "unique.nomad-ext.record"
	MovingKey = "unique.nomad-ext.moving"
)

// Node is what an earlier release stored with a node.
type Node struct {
	// Absence is nil unless there was a hold. It may have ended since.
	Absence   *model.Absence
	LostDisks []model.LostDisk
	// Surged lists the jobs whose counts may still be raised.
	Surged []model.JobKey
}

// record is format 2 of a node's record. It had two homes, the node's metadata and its
// drain's, and the higher revision counts.
type record struct {
	Version   int
	Revision  uint64
	Hold      *hold
	LostDisks []model.LostDisk
}

type hold struct {
	Holder model.Holder
	// Before held the node when a roll took it.
	Before      *model.Holder
	Since       time.Time
	Message     string
	WasEligible bool
	// Index is the node's when the hold was written, and CordonBy is set if the node was
	// still eligible then.
	Index    uint64
	CordonBy time.Time
	Released bool
	Turn     string

	Surged, Pinned, SystemJobs []model.JobKey
	Drivers                    []string
}

// mark is format 1 or 2 of a drain's metadata.
type mark struct {
	record       record
	ignoreSystem bool
	// resent counts its own updates to the drain.
	resent int
}

// ReadNode reads a full node's drain metadata, and its dynamic metadata as given. With
// an error, which is about the latter, it still gives what the former says.
func ReadNode(node *model.Node, meta map[string]string) (Node, error) {
	stored, err := parseRecord(meta[RecordKey])
	if err != nil {
		err = verdict.Because(verdict.CodeRecordUnreadable, verdict.Subject{NodeID: node.ID},
			fmt.Sprintf("The record that an earlier release left with node %q is damaged", node.Name),
			fmt.Sprintf("To clear it, run: nomad node meta apply -node-id=%s -unset=%s", node.ID, RecordKey))
	}
	drained := parseMark(node)
	var found Node
	if drained != nil && drained.record.Revision >= stored.Revision {
		stored = drained.record
		found.Absence = absenceOfDrain(node, drained)
	} else {
		found.Absence = absenceOfMeta(node, stored.Hold)
	}
	found.LostDisks = stored.LostDisks
	if stored.Hold != nil {
		found.Surged = stored.Hold.Surged
	}
	return found, err
}

func parseRecord(text string) (record, error) {
	var parsed record
	if text == "" {
		return parsed, nil
	}
	if err := json.Unmarshal([]byte(text), &parsed); err != nil || parsed.Version != 2 {
		return record{}, errors.New("not format 2")
	}
	return parsed, nil
}

// parseMark gives nil unless the node's last drain has a whole mark of an earlier release.
func parseMark(node *model.Node) *mark {
	if node.LastDrain == nil {
		return nil
	}
	meta := node.LastDrain.Meta
	item := func(key string) string { return meta[model.MetaPrefix+key] }
	wasEligible, errEligible := strconv.ParseBool(item("was-eligible"))
	ignoreSystem, errSystem := strconv.ParseBool(item("ignore-system"))
	resent, errResent := strconv.Atoi(cmp.Or(item("resent"), "0"))
	surged, errSurged := url.ParseQuery(item("surged"))
	stored, errRecord := parseRecord(item("record"))
	known := item("version") == "1" || item("version") == "2"
	if !known || errors.Join(errEligible, errSystem, errResent, errSurged, errRecord) != nil {
		return nil
	}
	if stored.Hold == nil {
		// The first release recorded nothing of who drained.
		stored.Hold = &hold{Holder: model.Holder{Command: model.CommandDrain}, Message: meta["message"], WasEligible: wasEligible}
		stored.Hold.Since, _ = time.Parse(time.RFC3339, item("since"))
		for namespace, ids := range surged {
			for _, id := range ids {
				stored.Hold.Surged = append(stored.Hold.Surged, model.JobKey{Namespace: namespace, ID: id})
			}
		}
		stored.Hold.Surged = model.DistinctJobs(stored.Hold.Surged)
	}
	return &mark{record: stored, ignoreSystem: ignoreSystem, resent: resent}
}

func absenceOfDrain(node *model.Node, drained *mark) *model.Absence {
	old := drained.record.Hold
	absence := owner.OfDrain(node, model.Hold{}, old.WasEligible, drained.resent)
	if absence == nil || old.Released {
		return nil
	}
	absence.IgnoreSystem = drained.ignoreSystem
	return old.fill(absence)
}

func absenceOfMeta(node *model.Node, old *hold) *model.Absence {
	if old == nil || old.Released || node.Eligible() {
		return nil
	}
	absence := &model.Absence{WasEligible: old.WasEligible, Opened: old.Index, Left: owner.Left(node, nil)}
	if old.CordonBy.IsZero() {
		absence.Closed = old.Index
		absence.Drained = owner.Drained(node, nil)
	}
	if !owner.DrainedAfter(node, old.Index) {
		absence.LastDrain = node.DrainID()
	}
	return old.fill(absence)
}

// fill adds to an absence what a hold said.
func (old *hold) fill(absence *model.Absence) *model.Absence {
	absence.Since = cmp.Or(old.Since, absence.Since)
	absence.Drivers = old.Drivers
	absence.SystemJobs = old.SystemJobs
	absence.Pinned = old.Pinned
	absence.Holds = []model.Hold{old.today(old.Holder)}
	if old.Before != nil {
		absence.Holds = append(absence.Holds, old.today(*old.Before))
	}
	return absence
}

func (old *hold) today(holder model.Holder) model.Hold {
	held := model.Hold{Purpose: model.ForUnknown, Holder: holder, Stage: model.HoldLeft, Message: old.Message, Turn: old.Turn}
	switch {
	case holder.Command == model.CommandRoll:
		held.Purpose = model.ForRun
	case holder.Command == "node-reboot":
		held.Purpose = model.ForReboot
	case old.Turn != "":
		held.Purpose = model.ForTurn
	}
	return held
}
