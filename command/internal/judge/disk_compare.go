package judge

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// clockTick bounds how far a file's time may lag the clock that stamps task
// events: kernels update it only once a tick.
const clockTick = 20 * time.Millisecond

// arrival reads the new allocation's listing by its times. Nomad unpacks the
// whole disk beside the new directory and moves it in only if all of it came,
// after the allocation is received and before any task is set up. So whatever
// was written in that window is the copy, and whatever was written later is the
// task's own doing.
type arrival struct {
	listing         *model.Listing
	received, setup time.Time
}

// untouched reports whether no task has changed a file, or a directory's entries.
func (a arrival) untouched(name string) bool {
	file, ok := a.listing.Files[name]
	return ok && !a.setup.IsZero() && !file.ModTime.After(a.setup)
}

// copied reports whether a file was written during the copy.
func (a arrival) copied(name string) bool {
	return a.untouched(name) && !a.received.IsZero() && a.listing.Files[name].ModTime.After(a.received.Add(-clockTick))
}

// neverCame reports whether a file is absent from a place that no task changed.
func (a arrival) neverCame(name string) bool {
	for ; name != "."; name = path.Dir(name) {
		if _, present := a.listing.Files[name]; present {
			return false
		}
		if parent := path.Dir(name); a.listing.Listed[parent] {
			return a.untouched(parent)
		}
	}
	return false
}

// gap is how long after alloc/tmp was made alloc last changed, if no task has
// changed either. Nomad makes alloc/data straight after alloc/tmp, swaps it for
// the copy when that is whole, and makes both again if the copy fails. Modes
// tell nothing: they are the same either way (1.3 to 1.11).
func (a arrival) gap() (gap time.Duration, known bool) {
	return a.listing.Files["alloc"].ModTime.Sub(a.listing.Files["alloc/tmp"].ModTime), a.untouched("alloc") && a.untouched("alloc/tmp")
}

// swapped reports whether a copy was moved in, which can show even if the task
// has since replaced every file.
func (a arrival) swapped(group *model.TaskGroup) bool {
	// A new local directory is made after alloc, and a copied one before.
	for _, task := range group.Tasks {
		local := task.Name + "/local"
		if a.untouched("alloc") && a.copied(local) && !mayBeArtifact(group, local) && a.listing.Files[local].ModTime.Before(a.listing.Files["alloc"].ModTime) {
			return true
		}
	}
	gap, known := a.gap()
	return known && gap > clockTick && (gap > time.Second || (!a.received.IsZero() && gap > a.lead()))
}

// fresh reports whether alloc was built in one go, and nothing moved in later.
func (a arrival) fresh() bool {
	gap, known := a.gap()
	return known && (gap <= clockTick || (!a.received.IsZero() && gap < a.lead()/4))
}

// lead is how long after the allocation was received alloc/tmp was made. The
// wait for the old allocation falls in the gap if the copy worked, and in the
// lead if not, which tells a copy from a busy machine's stall.
func (a arrival) lead() time.Duration { return a.listing.Files["alloc/tmp"].ModTime.Sub(a.received) }

// compareDisk decides whether a disk arrived, and says why.
func compareDisk(group *model.TaskGroup, e *DiskEvidence) (DiskStatus, string) {
	if e.Stopped.Usable() && isEmpty(group, e.Stopped) {
		return DiskVerified, "it was empty"
	}
	if !e.Arrived.Usable() {
		return DiskUnverified, fmt.Sprintf("the new directory could not be listed, because %s", e.Arrived.Fault)
	}
	source := e.Stopped
	exact := true
	if !source.Usable() {
		source = e.Before
		exact = false
	}
	got := arrival{e.Arrived, e.Receiver.FirstEvent(model.EventReceived), e.Receiver.FirstEvent(model.EventSetup)}
	expected := DataFiles(group, source)

	var proven int
	var missing []string
	for _, name := range expected {
		sameSize := got.listing.Files[name].Size == source.Files[name].Size
		switch {
		case got.copied(name) && (sameSize || !exact) && !mayBeArtifact(group, name):
			proven++
		case got.neverCame(name) || (exact && got.copied(name) && !sameSize):
			missing = append(missing, name)
		}
	}

	listed := verdict.Plural(len(expected), "file")
	cameOver := proven > 0 || got.swapped(group)
	switch {
	case len(missing) > 0 && (exact || !cameOver):
		return DiskLost, fmt.Sprintf("%d of %s listed did not come, such as %q", len(missing), listed, missing[0])
	case len(missing) > 0:
		// The old task may have removed them, or its client's collector during the copy.
		return DiskUnverified, fmt.Sprintf("a copy came without %d of %s listed before the drain, such as %q, and the old directory cannot be listed again",
			len(missing), listed, missing[0])
	case proven > 0:
		return DiskVerified, fmt.Sprintf("%d of %s listed came unchanged", proven, listed)
	case cameOver:
		return DiskVerified, "the copy was moved into place"
	case got.fresh():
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
