package verdict

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const (
	// clockTick bounds how far a file's time may lag the clock that stamps
	// task events: kernels update it only once a tick.
	clockTick = 20 * time.Millisecond
	// copiedDirMode is what a copied alloc/data has under the usual umask. A
	// fresh one is writable by all, like alloc/tmp.
	copiedDirMode = "drwxr-xr-x"
)

// arrival reads the new allocation's listing by its times. Nomad unpacks the
// whole disk beside the new directory and moves it in only if all of it came,
// after the allocation is received and before any task is set up. So whatever
// was written in that window is the copy, and whatever was written later is the
// task's own doing.
type arrival struct {
	*model.Listing
	received, setup time.Time
}

// untouched reports whether no task has changed a file, or a directory's entries.
func (a arrival) untouched(name string) bool {
	file, ok := a.Files[name]
	return ok && !a.setup.IsZero() && !file.ModTime.After(a.setup)
}

// copied reports whether a file was written during the copy.
func (a arrival) copied(name string) bool {
	return a.untouched(name) && !a.received.IsZero() && a.Files[name].ModTime.After(a.received.Add(-clockTick))
}

// neverCame reports whether a file is absent from a place that no task changed.
func (a arrival) neverCame(name string) bool {
	for ; name != "."; name = path.Dir(name) {
		if _, present := a.Files[name]; present {
			return false
		}
		if parent := path.Dir(name); a.Listed[parent] {
			return a.untouched(parent)
		}
	}
	return false
}

// swapped reports whether alloc/data was moved in after alloc was built, which
// shows a copy even if the task has since replaced every file.
func (a arrival) swapped() bool {
	if !a.untouched("alloc") || !a.untouched("alloc/tmp") {
		return false
	}
	gap := a.Files["alloc"].ModTime.Sub(a.Files["alloc/tmp"].ModTime)
	return gap > clockTick || (gap > 0 && !a.fresh() && a.Files["alloc/data"].FileMode == copiedDirMode)
}

// fresh reports whether alloc/data is still as Nomad first creates it.
func (a arrival) fresh() bool {
	data, ok := a.Files["alloc/data"]
	return ok && data.FileMode == a.Files["alloc/tmp"].FileMode
}

// compareDisk decides whether a disk arrived, and says why.
func compareDisk(group *model.TaskGroup, e *DiskEvidence) (DiskStatus, string) {
	if e.Stopped.Usable() && isEmpty(group, e.Stopped) {
		return DiskVerified, "it was empty"
	}
	if !e.Arrived.Usable() {
		return DiskUnverified, fmt.Sprintf("the new directory could not be listed, because %s", e.Arrived.Fault)
	}
	source, exact := e.Stopped, true
	if !source.Usable() {
		source, exact = e.Before, false
	}
	got := arrival{e.Arrived, e.Receiver.FirstEvent(model.EventReceived), e.Receiver.FirstEvent(model.EventSetup)}
	expected := DataFiles(group, source)

	var proven, present int
	var missing []string
	for _, name := range expected {
		file, there := got.Files[name]
		sameSize := there && file.Size == source.Files[name].Size
		switch {
		case got.copied(name) && (sameSize || !exact) && !mayBeArtifact(group, name):
			proven++
		case got.neverCame(name) || (exact && got.copied(name) && !sameSize):
			missing = append(missing, name)
		}
		if there {
			present++
		}
	}

	// Without the final listing, the old task may have removed files itself.
	cameOver := proven > 0 || got.swapped()
	switch {
	case len(missing) > 0 && (exact || !cameOver):
		return DiskLost, fmt.Sprintf("%d of %s listed did not come, such as %q", len(missing), Plural(len(expected), "file"), missing[0])
	case proven > 0:
		return DiskVerified, fmt.Sprintf("%d of %s listed came unchanged", proven, Plural(len(expected), "file"))
	case cameOver:
		return DiskVerified, "the copy was moved into place"
	case got.fresh() && !got.setup.IsZero(), got.fresh() && len(expected) > 0 && present == 0:
		return DiskLost, "the replacement started with a new, empty directory"
	case !source.Usable():
		return DiskUnverified, "the old directory could not be listed"
	default:
		return DiskUnverified, "the new task changed the directory before it could be compared"
	}
}

// DataFiles lists a disk's plain files, less those that Nomad writes anew for
// each allocation.
func DataFiles(group *model.TaskGroup, listing *model.Listing) []string {
	if !listing.Usable() {
		return nil
	}
	rendered := map[string]bool{}
	for _, task := range group.Tasks {
		dirs := strings.NewReplacer("${NOMAD_TASK_DIR}", "local", "${NOMAD_ALLOC_DIR}", "../alloc")
		for _, template := range task.Templates {
			rendered[path.Join(task.Name, dirs.Replace(template.DestPath))] = true
		}
		if task.DispatchPayload != nil {
			rendered[path.Join(task.Name, "local", task.DispatchPayload.File)] = true
		}
	}
	roots := group.DiskRoots()
	return filter(slices.Sorted(maps.Keys(listing.Files)), func(name string) bool {
		inRoot := slices.ContainsFunc(roots, func(root string) bool { return strings.HasPrefix(name, root+"/") })
		return inRoot && listing.Files[name].Regular() && !rendered[name]
	})
}

func isEmpty(group *model.TaskGroup, listing *model.Listing) bool {
	return listing.Usable() && !listing.Partial && len(DataFiles(group, listing)) == 0
}

// mayBeArtifact reports whether a file may come from an archive that the new
// allocation fetched for itself, with whatever times the archive holds.
func mayBeArtifact(group *model.TaskGroup, name string) bool {
	dir, _, _ := strings.Cut(name, "/")
	task := group.Task(dir)
	return task != nil && len(task.Artifacts) > 0
}
