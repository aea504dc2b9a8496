package nomad

import (
	"cmp"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"
)

// fullDisk is the default of gc_disk_usage_threshold.
const fullDisk = 80

// DataFile is where a group with a sticky or migrating disk keeps its data.
const DataFile = "alloc/data/state"

// disk is an allocation's directory, by path. It is nil once it has been deleted.
type disk map[string]file

type file struct {
	directory bool
	content   string
	// modified is on the node's clock.
	modified time.Time
}

// Data is what DataFile holds: the ID of the instance that began it, which is the
// first to start with none. It is empty if there is no such file.
func (i *Instance) Data() string { return i.disk[DataFile].content }

// WriteFile puts a file in a directory that exists, as a task would.
func (i *Instance) WriteFile(name, content string) {
	if _, exists := i.disk[name]; !exists {
		i.touch(path.Dir(name))
	}
	i.disk[name] = file{content: content, modified: i.Node.now()}
}

// CollectDisks is the client's own collection: it deletes the directories of the
// allocations that have ended.
func (n *Node) CollectDisks() {
	for _, i := range n.instances() {
		if i.phase == over {
			i.deleteDisk()
		}
	}
}

func (i *Instance) deleteDisk() { i.disk = nil }

func (i *Instance) touch(directories ...string) {
	for _, name := range directories {
		i.disk[name] = file{directory: true, modified: i.Node.now()}
	}
}

func (i *Instance) buildDisk() {
	i.disk = disk{}
	i.touch(".", "alloc", "alloc/data", "alloc/logs", "alloc/tmp")
}

// buildTaskDirectories leaves alone what a copy has brought.
func (i *Instance) buildTaskDirectories() {
	for _, task := range i.group().Tasks {
		if i.disk == nil {
			return
		}
		if _, copied := i.disk[task.Name]; !copied {
			i.touch(".", task.Name+"/local")
		}
		i.touch(task.Name)
	}
}

func (i *Instance) keepsData() bool {
	return *i.group().EphemeralDisk.Sticky || *i.group().EphemeralDisk.Migrate
}

func (i *Instance) writeData() {
	if i.keepsData() && i.disk != nil && i.Data() == "" {
		i.WriteFile(DataFile, i.ID)
	}
}

// inherit takes over the data of the previous allocation, if there is one and the
// job says so. There is one attempt, and its failure shows nowhere in the API.
func (i *Instance) inherit(previous *allocation, then func()) {
	var source *Instance
	if previous != nil {
		source = previous.instance
	}
	local := source != nil && source.Node == i.Node && i.keepsData()
	remote := source != nil && source.Node != i.Node && *i.group().EphemeralDisk.Migrate
	takes := 5 * time.Millisecond
	if remote {
		takes = i.CopyTime
	}
	i.step(takes, func() {
		switch {
		case i.disk == nil:
			return
		case local && source.disk != nil:
			i.takeData(source, time.Time{})
			maps.DeleteFunc(source.disk, func(name string, _ file) bool { return isData(name) })
		case remote && source.disk != nil && source.Node.connected() && !i.Node.silent:
			i.takeData(source, i.Node.now().Add(-takes/2))
		case remote:
			i.buildDisk()
		}
		i.step(5*time.Millisecond, then)
	})
}

// isData reports whether a path is in one of the directories that move with a disk.
func isData(name string) bool {
	parts := strings.Split(name, "/")
	return len(parts) > 1 && (parts[1] == "local" || (parts[0] == "alloc" && parts[1] == "data"))
}

// takeData moves another disk's data in. Files keep their times unless they were copied.
func (i *Instance) takeData(source *Instance, copied time.Time) {
	for name, f := range source.disk {
		if isData(name) {
			f.modified = cmp.Or(copied, f.modified)
			i.disk[name] = f
		}
	}
	i.touch(".", "alloc")
	for _, task := range i.group().Tasks {
		if _, copied := i.disk[task.Name+"/local"]; copied {
			i.touch(task.Name)
		}
	}
}

type fileInfo struct {
	Name     string
	IsDir    bool
	Size     int
	FileMode string
	ModTime  time.Time
}

func (i *Instance) describe(name string) fileInfo {
	f := i.disk[name]
	if f.directory {
		return fileInfo{path.Base(name), true, 4096, "drwxrwxrwx", f.modified}
	}
	return fileInfo{path.Base(name), false, len(f.content), "-rw-r--r--", f.modified}
}

// onFile makes a handler of a function that takes a path which exists.
func onFile(verb string, handle func(i *Instance, name string) reply) handler {
	return onInstance(func(i *Instance, r *request) reply {
		name := path.Join(".", r.params.Get("path"))
		if i.disk == nil {
			return refuse(http.StatusNotFound, "state for allocation %s not found on client", i.ID)
		}
		if _, exists := i.disk[name]; !exists {
			return refuse(http.StatusNotFound, "%s /var/lib/nomad/alloc/%s/%s: no such file or directory", verb, i.ID, name)
		}
		return handle(i, name)
	})
}

func (i *Instance) statFile(name string) reply { return reply{value: i.describe(name)} }

func (i *Instance) listDirectory(directory string) reply {
	if !i.disk[directory].directory {
		return fail("open /var/lib/nomad/alloc/%s/%s: not a directory", i.ID, directory)
	}
	listed := []fileInfo{}
	for _, name := range slices.Sorted(maps.Keys(i.disk)) {
		if name != "." && path.Dir(name) == directory {
			listed = append(listed, i.describe(name))
		}
	}
	return reply{value: listed, takes: i.Node.ListTime}
}
