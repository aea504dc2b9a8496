package storage

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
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
	receiver        *model.Allocation
	received, setup time.Time
	// built stands in for received once that event is gone.
	built time.Time
}

// arrivalOf takes the window from the replacement's events. Restarts push those out,
// but a lone task's directory was the last thing made in the allocation's, and
// alloc/tmp among the first.
func arrivalOf(group *model.TaskGroup, e *judge.DiskEvidence) arrival {
	a := arrival{
		listing: e.Arrived, receiver: e.Receiver,
		received: e.Receiver.FirstEvent(model.EventReceived), setup: e.Receiver.FirstEvent(model.EventSetup),
	}
	for _, task := range e.Receiver.TaskStates {
		if !task.StartedAt.IsZero() && task.Last(model.EventSetup) == nil {
			// It may have been at work before any other was set up.
			a.setup = time.Time{}
		}
	}
	root, dated := a.rootTime()
	if a.setup.IsZero() && dated && len(group.Tasks) == 1 {
		a.setup = root
	}
	if a.received.IsZero() && a.untouched("alloc/tmp") {
		a.built = a.listing.Files["alloc/tmp"].ModTime
	}
	return a
}

// rootTime is when the last task's directory was made. No task writes beside those.
// It is not known on a file system that keeps only seconds.
func (a arrival) rootTime() (at time.Time, known bool) {
	at = a.listing.Files["."].ModTime
	return at, at.Nanosecond() != 0
}

// madeEarly reports whether a task's directory was there before the task was set
// up, which only the copy does. That shows whatever the tasks have done since.
func (a arrival) madeEarly() bool {
	root, known := a.rootTime()
	for name, task := range a.receiver.TaskStates {
		first := slices.IndexFunc(task.Events, func(e model.TaskEvent) bool { return e.Type == model.EventSetup })
		if !known || first < 0 || task.Events[0].Type != model.EventReceived || !a.listing.Has(name) {
			continue
		}
		if root.Add(clockTick).Before(time.Unix(0, task.Events[first].Time)) {
			return true
		}
	}
	return false
}

// madeLate reports whether a task's directory had to be made when the task was set
// up, though a copy would have brought them all.
func (a arrival) madeLate(source *model.Listing) bool {
	root, known := a.rootTime()
	brought := source.Usable() &&
		!slices.ContainsFunc(a.receiver.TaskNames(), func(name string) bool { return !source.Has(name + "/local") })
	return known && brought && !a.setup.IsZero() && root.After(a.setup)
}

// untouched reports whether no task has changed a file, or a directory's entries.
func (a arrival) untouched(name string) bool {
	file, ok := a.listing.Files[name]
	return ok && !a.setup.IsZero() && !file.ModTime.After(a.setup)
}

// copied reports whether a file was written during the copy.
func (a arrival) copied(name string) bool {
	began := cmp.Or(a.received, a.built)
	return a.untouched(name) && !began.IsZero() && a.listing.Files[name].ModTime.After(began.Add(-clockTick))
}

// asMoved reports whether a directory and all above it, up to its root, have the
// entries that Nomad gave them. A directory's own time does not tell: a task that
// renames it, or unpacks it from an archive, leaves it an old one.
func (a arrival) asMoved(dir string) bool {
	for ; strings.Contains(dir, "/"); dir = path.Dir(dir) {
		if !a.untouched(dir) || (!a.received.IsZero() && !a.copied(dir)) {
			return false
		}
	}
	return true
}

// neverCame reports whether a file is absent from a place that no task changed.
func (a arrival) neverCame(name string) bool {
	for ; name != "."; name = path.Dir(name) {
		if _, present := a.listing.Files[name]; present {
			return false
		}
		if parent := path.Dir(name); a.listing.Listed[parent] {
			return a.untouched(parent) && a.asMoved(parent)
		}
	}
	return false
}

// witnessed reports whether an entry surely came with the copy: one that was
// written during it, and is like one of the old disk's, which a task may have renamed.
// exact says that the old disk was listed after its last change.
func (a arrival) witnessed(group *model.TaskGroup, source *model.Listing, exact bool) bool {
	if !source.Usable() {
		return false
	}
	sizes := map[int64]bool{}
	for _, name := range DataFiles(group, source) {
		sizes[source.Files[name].Size] = true
	}
	for _, name := range contents(group, a.listing) {
		if !a.copied(name) || mayBeArtifact(group, name) {
			continue
		}
		file := a.listing.Files[name]
		old, listed := source.Files[name]
		if (file.Regular() && sizes[file.Size]) || (listed && (!exact || !old.Regular())) {
			return true
		}
	}
	return false
}

// gap is how long after alloc/tmp was made alloc last changed, if no task has
// changed either. Nomad makes alloc/data straight after alloc/tmp, swaps it for
// the copy when that is whole, and makes both again if the copy fails. Modes
// tell nothing: they are the same either way (1.3 to 1.11).
func (a arrival) gap() (gap time.Duration, known bool) {
	return a.listing.Files["alloc"].ModTime.Sub(a.listing.Files["alloc/tmp"].ModTime), a.untouched("alloc") &&
		a.untouched("alloc/tmp")
}

// swapped reports whether a copy was moved in, which can show even if the task
// has since replaced every file.
func (a arrival) swapped(group *model.TaskGroup) bool {
	if a.madeEarly() {
		return true
	}
	// A new local directory is made after alloc, and a copied one before.
	for _, task := range group.Tasks {
		local := task.Name + "/local"
		if a.untouched("alloc") && a.copied(local) && !mayBeArtifact(group, local) &&
			a.listing.Files[local].ModTime.Before(a.listing.Files["alloc"].ModTime) {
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

// CompareDisk decides whether a disk arrived, and says why.
func CompareDisk(group *model.TaskGroup, e *judge.DiskEvidence) (DiskStatus, string) {
	if e.Stopped.Usable() && IsEmpty(group, e.Stopped) {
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
	got := arrivalOf(group, e)
	data := judge.Filter(contents(group, source), func(name string) bool { return travels(source.Files[name]) })
	missing := got.missing(data, source, exact)
	witnessed := got.witnessed(group, source, exact)
	cameOver := witnessed || got.swapped(group)
	// The copy is all or nothing, and a task that keeps times, as "cp -p" and rsync do,
	// can make a file seem missing. But coarse file times can also feign a witness.
	proven := exact && witnessed && !got.fresh()
	late := judge.Filter(missing, func(name string) bool { return source.Files[name].ModTime.After(got.setup) })
	switch {
	case proven && len(late) > 0:
		return DiskUnverified, fmt.Sprintf("a copy came, but the old directory's %s changed after it", andMore(late))
	case proven:
		return DiskVerified, "Nomad's copy arrived"
	case len(missing) > 0 && (exact || !cameOver):
		return DiskLost, fmt.Sprintf("the replacement lacks %s", andMore(missing))
	case len(missing) > 0:
		// The old task may have removed them, or its client's collector during the copy.
		return DiskUnverified, fmt.Sprintf("a copy came without %s, and the old directory cannot be listed again", andMore(missing))
	case cameOver:
		return DiskVerified, "Nomad's copy arrived"
	case exact && !source.Partial && len(data) == 0:
		return DiskUnverified, "no copy was seen to arrive, but it held only sockets, pipes or devices"
	default:
		return got.withoutProof(source)
	}
}

// CompareRenamed is CompareDisk for a replacement on the same node, whose client renames the
// old directories. Their files keep their times, and the old listing is from afterwards.
func CompareRenamed(group *model.TaskGroup, e *judge.DiskEvidence) (DiskStatus, string) {
	const handedOver = "its node handed it over"
	if !e.Arrived.Usable() || e.Stopped.Usable() {
		return CompareDisk(group, e)
	}
	got := arrivalOf(group, e)
	older := func(name string) bool { return got.untouched(name) && !mayBeArtifact(group, name) }
	emptied := e.Stopped != nil && e.Stopped.Emptied
	lacking := slices.ContainsFunc(contents(group, e.Before), got.neverCame)
	hasOlder := slices.ContainsFunc(contents(group, e.Arrived), older)
	switch {
	case emptied && (!lacking || hasOlder):
		return DiskVerified, handedOver
	case hasOlder && !e.Before.Usable():
		// A task can make files that look old.
		return DiskUnverified, "the old directory was collected before it could be compared"
	default:
		return CompareDisk(group, e)
	}
}

// missing lists those of the source's files that never came, or came at another size.
func (a arrival) missing(data []string, source *model.Listing, exact bool) []string {
	return judge.Filter(data, func(name string) bool {
		old := source.Files[name]
		resized := exact && old.Regular() && a.copied(name) && a.asMoved(path.Dir(name)) && a.listing.Files[name].Size != old.Size
		return resized || a.neverCame(name)
	})
}

// withoutProof decides on a disk that lacks nothing known, and shows no sign of a copy.
func (a arrival) withoutProof(source *model.Listing) (DiskStatus, string) {
	switch {
	case a.fresh(), a.madeLate(source):
		return DiskLost, "the replacement started with a new, empty directory"
	case !source.Usable():
		return DiskUnverified, "the old directory could not be listed"
	default:
		return DiskUnverified, "the new task changed the directory before it could be compared"
	}
}

// andMore names the first of some paths, and counts the others.
func andMore(paths []string) string {
	if len(paths) == 1 {
		return strconv.Quote(paths[0])
	}
	return fmt.Sprintf("%q and %d more", paths[0], len(paths)-1)
}

// travels reports whether Nomad's copy would recreate an entry.
func travels(file model.File) bool {
	return file.IsDir || file.Regular() || file.Mode().Type() == fs.ModeSymlink
}

// DataFiles lists the plain files among a disk's contents.
func DataFiles(group *model.TaskGroup, listing *model.Listing) []string {
	return judge.Filter(contents(group, listing), func(name string) bool { return listing.Files[name].Regular() })
}

// contents lists a disk's entries of every kind, less those that Nomad writes anew
// for each allocation.
func contents(group *model.TaskGroup, listing *model.Listing) []string {
	if !listing.Usable() {
		return nil
	}
	rendered := map[string]bool{}
	render := func(name string) {
		for ; strings.Count(name, "/") > 1; name = path.Dir(name) {
			rendered[name] = true
		}
	}
	for _, task := range group.Tasks {
		dirs := strings.NewReplacer("${NOMAD_TASK_DIR}", "local", "${NOMAD_ALLOC_DIR}", "../alloc")
		for _, template := range task.Templates {
			render(path.Join(task.Name, dirs.Replace(template.DestPath)))
		}
		if task.DispatchPayload != nil {
			render(path.Join(task.Name, "local", task.DispatchPayload.File))
		}
	}
	roots := group.DiskRoots()
	return judge.Filter(slices.Sorted(maps.Keys(listing.Files)), func(name string) bool {
		inRoot := slices.ContainsFunc(roots, func(root string) bool { return strings.HasPrefix(name, root+"/") })
		return inRoot && !rendered[name]
	})
}

func IsEmpty(group *model.TaskGroup, listing *model.Listing) bool {
	return listing.Usable() && !listing.Partial && len(contents(group, listing)) == 0
}

// mayBeArtifact reports whether a file may come from an archive that the new
// allocation fetched for itself, with whatever times the archive holds.
func mayBeArtifact(group *model.TaskGroup, name string) bool {
	dir, _, _ := strings.Cut(name, "/")
	task := group.Task(dir)
	return task != nil && len(task.Artifacts) > 0
}

// DiskStatus is what became of an allocation's ephemeral disk.
type DiskStatus string

// The disk statuses. DiskNone is for a disk that need not move.
const (
	DiskNone       DiskStatus = ""
	DiskWaiting    DiskStatus = "waiting"
	DiskVerified   DiskStatus = "verified"
	DiskUnverified DiskStatus = "unverified"
	DiskLost       DiskStatus = "lost"
)
