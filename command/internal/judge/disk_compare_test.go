package judge

import (
	"maps"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// diskTree gives each path's time, in milliseconds after the replacement was
// received. Directories end in a slash, and each "+" makes a file larger. A
// link ends in "@", a socket in "=" and a named pipe in "|".
type diskTree map[string]int

func (tree diskTree) with(changes diskTree) diskTree {
	changed := maps.Clone(tree)
	maps.Copy(changed, changes)
	maps.DeleteFunc(changed, func(_ string, at int) bool { return at == diskAbsent })
	return changed
}

func (tree diskTree) listing() *model.Listing {
	l := &model.Listing{Files: map[string]model.File{}, Listed: map[string]bool{".": true}}
	for name, at := range tree {
		file := model.File{FileMode: "-rw-r--r--", Size: int64(strings.Count(name, "+")), ModTime: diskTime(at)}
		file.IsDir = strings.HasSuffix(name, "/")
		if file.IsDir {
			file.FileMode = "drwxrwxrwx"
			l.Listed[path.Clean(name)] = true
		}
		if mode := map[byte]string{'@': "Lrwxrwxrwx", '=': "Srwxr-xr-x", '|': "prw-r--r--"}[name[len(name)-1]]; mode != "" {
			file.FileMode = mode
		}
		l.Files[strings.TrimRight(name, "/+@=|")] = file
	}
	return l
}

func diskTime(ms int) time.Time { return time.Unix(1e9, 0).Add(time.Duration(ms) * time.Millisecond) }

const diskAbsent = 1 << 30

func TestCompareDisk(t *testing.T) {
	// The copy ends at 900, the task is set up at 1000, and it writes at 2000.
	const a, b, config = "alloc/data/a", "main/local/b", "main/local/config"
	rebuilt := diskTree{"alloc/": 900, "alloc/tmp/": 900, "alloc/data/": 900, "main/": 1001, "main/local/": 1001}
	copied := rebuilt.with(diskTree{"alloc/tmp/": 10, "alloc/data/": 880, "main/local/": 890, a: 880, b: 890})
	rewrite := diskTree{"alloc/data/": 2000, "main/local/": 2000, a: 2000, b: 2000}
	removal := rewrite.with(diskTree{})
	removal[a] = diskAbsent
	removal[b] = diskAbsent
	full := copied.listing()
	empty := rebuilt.listing()
	gone := &model.Listing{Fault: model.ListingGone}
	cutShort := rebuilt.listing()
	cutShort.Partial = true
	// after is a copy whose task has changed alloc/data, and left it with these entries.
	after := func(entries diskTree) diskTree {
		return rebuilt.with(diskTree{"alloc/tmp/": 895, "alloc/data/": 2000}).with(entries)
	}
	links := diskTree{"alloc/data/current@": 880, "alloc/data/queue/": 880}

	for name, c := range map[string]struct {
		before, stopped *model.Listing
		arrived         diskTree
		artifacts       bool
		eventsGone      bool
		want            DiskStatus
	}{
		"copied":                          {stopped: full, arrived: copied, want: DiskVerified},
		"copied, one file appended to":    {stopped: full, arrived: copied.with(diskTree{a: diskAbsent, a + "+": 2000}), want: DiskVerified},
		"copied, all rewritten":           {stopped: full, arrived: copied.with(rewrite), want: DiskVerified},
		"copied, all removed":             {stopped: full, arrived: copied.with(removal), want: DiskVerified},
		"copied in an instant, data anew": {stopped: diskTree{a: 0}.listing(), arrived: copied.with(diskTree{"alloc/tmp/": 888, "alloc/data/": 2000, a: 2000, b: diskAbsent}), want: DiskVerified},
		"copied, template rendered anew":  {stopped: copied.with(diskTree{config + "+": 0}).listing(), arrived: copied.with(diskTree{config: 995}), want: DiskVerified},
		"copied, no trace left":           {stopped: full, arrived: copied.with(rewrite).with(diskTree{"alloc/": 2000}), want: DiskUnverified},
		"copied, first events pushed out": {stopped: full, arrived: copied, eventsGone: true, want: DiskUnverified},
		"copied, then collected":          {before: full, stopped: gone, arrived: copied, want: DiskVerified},
		"copied, never listed":            {stopped: gone, arrived: copied, want: DiskVerified},
		"copied while being collected":    {before: full, stopped: gone, arrived: copied.with(diskTree{b: diskAbsent}), want: DiskUnverified},
		"a log is rotated": {stopped: diskTree{"alloc/data/LOG++": 0, "alloc/data/LOG.old+": 0}.listing(),
			arrived: after(diskTree{"alloc/data/LOG": 2000, "alloc/data/LOG.old++": 880}), want: DiskVerified},
		"a directory is swapped": {stopped: diskTree{"alloc/data/cur/": 0, "alloc/data/cur/a": 0, "alloc/data/prev/": 0, "alloc/data/prev/b": 0}.listing(),
			arrived: after(diskTree{"alloc/data/cur/": 2000, "alloc/data/prev/": 880, "alloc/data/prev/a": 880}), want: DiskVerified},
		"an archive is unpacked": {stopped: diskTree{a: 0, "alloc/data/lib/": 0, "alloc/data/lib/cache": 0}.listing(),
			arrived: after(diskTree{a: 880, "alloc/data/lib/": -5000}), want: DiskVerified},
		"an archive is unpacked over the root": {stopped: diskTree{a: 0, "alloc/data/cache": 0}.listing(),
			arrived: after(diskTree{a: 880, "alloc/data/": -5000}), want: DiskVerified},
		"only links and directories, copied": {stopped: links.listing(), arrived: after(links), want: DiskVerified},
		"only links and directories, failed": {stopped: links.listing(), arrived: rebuilt, want: DiskLost},
		"only a socket, failed":              {stopped: diskTree{"alloc/data/s=": 0}.listing(), arrived: rebuilt, want: DiskUnverified},
		"a backup is made with cp -p": {stopped: diskTree{a + "++": 0, a + ".bak+": 0}.listing(),
			arrived: copied.with(diskTree{a: diskAbsent, a + "++": 880, a + ".bak++": 880}), want: DiskVerified},
		"rsync deletes a file":              {stopped: full, arrived: copied.with(diskTree{b: diskAbsent}), want: DiskVerified},
		"the old one is written to later":   {stopped: copied.with(diskTree{"alloc/data/late": 3000}).listing(), arrived: copied, want: DiskUnverified},
		"failed, with coarse file times":    {stopped: full, arrived: rebuilt.with(diskTree{a: 900}).with(diskTree{"main/local/": 900}), want: DiskLost},
		"failed":                            {stopped: full, arrived: rebuilt, want: DiskLost},
		"failed, names recreated":           {stopped: full, arrived: rebuilt.with(rewrite), want: DiskLost},
		"failed, a backup restored":         {stopped: full, arrived: rebuilt.with(rewrite).with(diskTree{a: -5000, b: -5000, "main/local/": -5000}), want: DiskLost},
		"failed, a stall while rebuilding":  {stopped: full, arrived: rebuilt.with(rewrite).with(diskTree{"alloc/tmp/": 800}), want: DiskLost},
		"failed, a long stall":              {stopped: full, arrived: rebuilt.with(rewrite).with(diskTree{"alloc/tmp/": 600}), want: DiskUnverified},
		"failed, an artifact in its place":  {stopped: diskTree{b: 0}.listing(), arrived: rebuilt.with(diskTree{b: 500, "main/local/": 500}), artifacts: true, want: DiskLost},
		"failed, local made in the tick":    {stopped: diskTree{b: 0}.listing(), arrived: rebuilt.with(diskTree{"main/local/": 900}), want: DiskLost},
		"collected first":                   {before: full, stopped: gone, arrived: rebuilt, want: DiskLost},
		"collected, empty until it stopped": {before: empty, stopped: gone, arrived: rebuilt, want: DiskLost},
		"empty":                             {stopped: empty, arrived: rebuilt, want: DiskVerified},
		"only a template":                   {stopped: rebuilt.with(diskTree{config: 0}).listing(), arrived: rebuilt, want: DiskVerified},
		"no file within the bound":          {stopped: cutShort, arrived: rebuilt, want: DiskLost},
		"the new one cannot be listed":      {stopped: full, want: DiskUnverified},
	} {
		task := &model.Task{Name: "main", Templates: []struct{ DestPath string }{{DestPath: "${NOMAD_TASK_DIR}/config"}}}
		if c.artifacts {
			task.Artifacts = make([]struct{}, 1)
		}
		evidence := &DiskEvidence{Before: c.before, Stopped: c.stopped, Arrived: &model.Listing{Fault: model.ListingDenied}, Receiver: &model.Allocation{}}
		if c.arrived != nil {
			evidence.Arrived = c.arrived.listing()
		}
		if !c.eventsGone {
			evidence.Receiver.TaskStates = map[string]model.TaskState{"main": {Events: []model.TaskEvent{
				{Type: model.EventReceived, Time: diskTime(0).UnixNano()}, {Type: model.EventSetup, Time: diskTime(1000).UnixNano()},
			}}}
		}
		if got, why := compareDisk(&model.TaskGroup{Tasks: []*model.Task{task}}, evidence); got != c.want {
			t.Errorf("%s: %s (%s), want %s", name, got, why, c.want)
		}
	}
}
