package storage_test

import (
	"testing"

	. "github.com/nomad-ext/nomad-ext/command/internal/dev/judgetest"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/storage"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestCompareDisk(t *testing.T) {
	// The copy ends at 900, the task is set up at 1000, and it writes at 2000.
	const a, b, config = "alloc/data/a", "main/local/b", "main/local/config"
	rebuilt := DiskTree{"alloc/": 900, "alloc/tmp/": 900, "alloc/data/": 900, "main/": 1001, "main/local/": 1001}
	copied := rebuilt.With(DiskTree{"alloc/tmp/": 10, "alloc/data/": 880, "main/local/": 890, a: 880, b: 890})
	rewrite := DiskTree{"alloc/data/": 2000, "main/local/": 2000, a: 2000, b: 2000}
	removal := rewrite.With(DiskTree{})
	removal[a] = DiskAbsent
	removal[b] = DiskAbsent
	full := copied.Listing()
	empty := rebuilt.Listing()
	gone := &model.Listing{Fault: model.ListingGone}
	cutShort := rebuilt.Listing()
	cutShort.Partial = true
	// after is a copy whose task has changed alloc/data, and left it with these entries.
	after := func(entries DiskTree) DiskTree {
		return rebuilt.With(DiskTree{"alloc/tmp/": 895, "alloc/data/": 2000}).With(entries)
	}
	// busy is a task that leaves no time as it was, but that of the allocation's own directory.
	busy := rewrite.With(DiskTree{"alloc/": 2000, "alloc/tmp/": 2000})
	links := DiskTree{"alloc/data/current@": 880, "alloc/data/queue/": 880}

	for name, c := range map[string]struct {
		before, stopped *model.Listing
		arrived         DiskTree
		artifacts       bool
		eventsGone      bool
		want            storage.DiskStatus
	}{
		"copied": {stopped: full, arrived: copied, want: storage.DiskVerified},
		"copied, one file appended to": {
			stopped: full, arrived: copied.With(DiskTree{a: DiskAbsent, a + "+": 2000}), want: storage.DiskVerified,
		},
		"copied, all rewritten": {stopped: full, arrived: copied.With(rewrite), want: storage.DiskVerified},
		"copied, all removed":   {stopped: full, arrived: copied.With(removal), want: storage.DiskVerified},
		"copied in an instant, data anew": {
			stopped: DiskTree{a: 0}.Listing(),
			arrived: copied.With(DiskTree{"alloc/tmp/": 888, "alloc/data/": 2000, a: 2000, b: DiskAbsent}), want: storage.DiskVerified,
		},
		"copied, template rendered anew": {
			stopped: copied.With(DiskTree{config + "+": 0}).Listing(),
			arrived: copied.With(DiskTree{config: 995}), want: storage.DiskVerified,
		},
		"copied, no trace left": {
			stopped: full, arrived: copied.With(rewrite).With(DiskTree{"alloc/": 2000}), want: storage.DiskUnverified,
		},
		"copied, first events pushed out": {stopped: full, arrived: copied, eventsGone: true, want: storage.DiskUnverified},
		"copied, all touched": {
			stopped: full, arrived: copied.With(busy).With(DiskTree{"./": 901}), want: storage.DiskVerified,
		},
		"failed, all touched": {
			stopped: full, arrived: rebuilt.With(busy).With(DiskTree{"./": 1001}), want: storage.DiskLost,
		},
		"all touched, too close to tell": {stopped: full, arrived: rebuilt.With(busy).With(DiskTree{"./": 995}),
			want: storage.DiskUnverified},
		"all touched, and times in seconds": {stopped: full, arrived: rebuilt.With(busy).With(DiskTree{"./": 0}),
			want: storage.DiskUnverified},
		"copied, and often restarted": {stopped: full, arrived: copied.With(DiskTree{"./": 901}), eventsGone: true,
			want: storage.DiskVerified},
		"failed, and often restarted": {stopped: full, arrived: rebuilt.With(rewrite).With(DiskTree{"./": 1001}), eventsGone: true,
			want: storage.DiskLost},
		"copied, then collected": {before: full, stopped: gone, arrived: copied, want: storage.DiskVerified},
		"copied, never listed":   {stopped: gone, arrived: copied, want: storage.DiskVerified},
		"copied while being collected": {
			before: full, stopped: gone, arrived: copied.With(DiskTree{b: DiskAbsent}), want: storage.DiskUnverified,
		},
		"a log is rotated": {stopped: DiskTree{"alloc/data/LOG++": 0, "alloc/data/LOG.old+": 0}.Listing(),
			arrived: after(DiskTree{"alloc/data/LOG": 2000, "alloc/data/LOG.old++": 880}), want: storage.DiskVerified},
		"a directory is swapped": {stopped: DiskTree{
			"alloc/data/cur/": 0, "alloc/data/cur/a": 0, "alloc/data/prev/": 0, "alloc/data/prev/b": 0,
		}.Listing(),
			arrived: after(DiskTree{"alloc/data/cur/": 2000, "alloc/data/prev/": 880, "alloc/data/prev/a": 880}),
			want:    storage.DiskVerified},
		"an archive is unpacked": {stopped: DiskTree{a: 0, "alloc/data/lib/": 0, "alloc/data/lib/cache": 0}.Listing(),
			arrived: after(DiskTree{a: 880, "alloc/data/lib/": -5000}), want: storage.DiskVerified},
		"an archive is unpacked over the root": {stopped: DiskTree{a: 0, "alloc/data/cache": 0}.Listing(),
			arrived: after(DiskTree{a: 880, "alloc/data/": -5000}), want: storage.DiskVerified},
		"only links and directories, copied": {stopped: links.Listing(), arrived: after(links), want: storage.DiskVerified},
		"only links and directories, failed": {stopped: links.Listing(), arrived: rebuilt, want: storage.DiskLost},
		"only a socket, failed": {
			stopped: DiskTree{"alloc/data/s=": 0}.Listing(), arrived: rebuilt, want: storage.DiskUnverified,
		},
		"a backup is made with cp -p": {stopped: DiskTree{a + "++": 0, a + ".bak+": 0}.Listing(),
			arrived: copied.With(DiskTree{a: DiskAbsent, a + "++": 880, a + ".bak++": 880}), want: storage.DiskVerified},
		"rsync deletes a file": {stopped: full, arrived: copied.With(DiskTree{b: DiskAbsent}), want: storage.DiskVerified},
		"the old one is written to later": {
			stopped: copied.With(DiskTree{"alloc/data/late": 3000}).Listing(), arrived: copied, want: storage.DiskUnverified,
		},
		"failed, with coarse file times": {
			stopped: full, arrived: rebuilt.With(DiskTree{a: 900}).With(DiskTree{"main/local/": 900}), want: storage.DiskLost,
		},
		"failed":                  {stopped: full, arrived: rebuilt, want: storage.DiskLost},
		"failed, names recreated": {stopped: full, arrived: rebuilt.With(rewrite), want: storage.DiskLost},
		"failed, a backup restored": {
			stopped: full, arrived: rebuilt.With(rewrite).With(DiskTree{a: -5000, b: -5000, "main/local/": -5000}), want: storage.DiskLost,
		},
		"failed, a stall while rebuilding": {
			stopped: full, arrived: rebuilt.With(rewrite).With(DiskTree{"alloc/tmp/": 800}), want: storage.DiskLost,
		},
		"failed, a long stall": {
			stopped: full, arrived: rebuilt.With(rewrite).With(DiskTree{"alloc/tmp/": 600}), want: storage.DiskUnverified,
		},
		"failed, an artifact in its place": {
			stopped: DiskTree{b: 0}.Listing(),
			arrived: rebuilt.With(DiskTree{b: 500, "main/local/": 500}), artifacts: true, want: storage.DiskLost,
		},
		"failed, local made in the tick": {
			stopped: DiskTree{b: 0}.Listing(), arrived: rebuilt.With(DiskTree{"main/local/": 900}), want: storage.DiskLost,
		},
		"collected first":                   {before: full, stopped: gone, arrived: rebuilt, want: storage.DiskLost},
		"collected, empty until it stopped": {before: empty, stopped: gone, arrived: rebuilt, want: storage.DiskLost},
		"empty":                             {stopped: empty, arrived: rebuilt, want: storage.DiskVerified},
		"only a template": {
			stopped: rebuilt.With(DiskTree{config: 0}).Listing(), arrived: rebuilt, want: storage.DiskVerified,
		},
		"no file within the bound":     {stopped: cutShort, arrived: rebuilt, want: storage.DiskLost},
		"the new one cannot be listed": {stopped: full, want: storage.DiskUnverified},
	} {
		task := &model.Task{Name: "main", Templates: []struct{ DestPath string }{{DestPath: "${NOMAD_TASK_DIR}/config"}}}
		if c.artifacts {
			task.Artifacts = make([]struct{}, 1)
		}
		evidence := &judge.DiskEvidence{
			Before: c.before, Stopped: c.stopped, Arrived: &model.Listing{Fault: model.ListingDenied}, Receiver: &model.Allocation{},
		}
		if c.arrived != nil {
			evidence.Arrived = c.arrived.Listing()
		}
		if !c.eventsGone {
			evidence.Receiver.TaskStates = map[string]model.TaskState{"main": {Events: []model.TaskEvent{
				{Type: model.EventReceived, Time: DiskTime(0).UnixNano()}, {Type: model.EventSetup, Time: DiskTime(1000).UnixNano()},
			}}}
		}
		if got, why := storage.CompareDisk(&model.TaskGroup{Tasks: []*model.Task{task}}, evidence); got != c.want {
			t.Errorf("%s: %s (%s), want %s", name, got, why, c.want)
		}
	}
}

func TestWhatAnEarlierTaskWroteIsNoCopy(t *testing.T) {
	old := DiskTree{"alloc/data/member/": 0, "alloc/data/member/wal": 0}
	remade := DiskTree{
		"alloc/": 900, "alloc/tmp/": 900, "alloc/data/": 1500, "alloc/data/member/": 1500, "alloc/data/member/wal": 1500,
	}
	receiver := &model.Allocation{TaskStates: map[string]model.TaskState{
		// Its restarts have pushed its first events out.
		"store": {StartedAt: DiskTime(1400)},
		"main": {StartedAt: DiskTime(5100), Events: []model.TaskEvent{
			{Type: model.EventReceived, Time: DiskTime(0).UnixNano()}, {Type: model.EventSetup, Time: DiskTime(5000).UnixNano()},
		}},
	}}
	group := &model.TaskGroup{Tasks: []*model.Task{{Name: "store"}, {Name: "main"}}}
	evidence := &judge.DiskEvidence{Stopped: old.Listing(), Arrived: remade.Listing(), Receiver: receiver}
	if got, why := storage.CompareDisk(group, evidence); got != storage.DiskUnverified {
		t.Errorf("%s (%s)", got, why)
	}
}

func TestCompareRenamed(t *testing.T) {
	// The old task wrote at -500. The new one is set up at 1000, and writes at 2000.
	const file = "alloc/data/a"
	rebuilt := DiskTree{"alloc/": 900, "alloc/tmp/": 900, "alloc/data/": 900, "main/": 1001, "main/local/": 1001}
	renamed := rebuilt.With(DiskTree{"alloc/data/": -500, file: -500})
	full := renamed.Listing()
	emptied := &model.Listing{Fault: model.ListingGone, Emptied: true}
	for name, c := range map[string]struct {
		stopped *model.Listing
		arrived DiskTree
		want    storage.DiskStatus
	}{
		"handed over":                    {emptied, renamed, storage.DiskVerified},
		"handed over, and rewritten":     {emptied, renamed.With(DiskTree{"alloc/data/": 2000, file: 2000}), storage.DiskVerified},
		"left in the old directory":      {full, rebuilt, storage.DiskLost},
		"collected":                      {&model.Listing{Fault: model.ListingGone}, rebuilt, storage.DiskLost},
		"being collected, which empties": {emptied, rebuilt, storage.DiskLost},
	} {
		receiver := &model.Allocation{TaskStates: map[string]model.TaskState{"main": {Events: []model.TaskEvent{
			{Type: model.EventReceived, Time: DiskTime(0).UnixNano()}, {Type: model.EventSetup, Time: DiskTime(1000).UnixNano()},
		}}}}
		evidence := &judge.DiskEvidence{Before: full, Stopped: c.stopped, Arrived: c.arrived.Listing(), Receiver: receiver}
		if got, why := storage.CompareRenamed(&model.TaskGroup{Tasks: []*model.Task{{Name: "main"}}}, evidence); got != c.want {
			t.Errorf("%s: %s (%s), want %s", name, got, why, c.want)
		}
	}
}
