package disk

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// entry is one file, directory or other thing on a disk.
type entry struct {
	// path is relative to the allocation's directory, and stays inside it.
	path     string
	size     int64
	mode     fs.FileMode
	modified time.Time
}

func entryOf(dir string, file model.File) entry {
	return entry{path: path.Join(dir, file.Name), size: file.Size, mode: file.Mode(), modified: file.ModTime}
}

func (e entry) same(other entry) bool {
	return e.size == other.size && e.mode.Type() == other.mode.Type() && e.modified.Equal(other.modified)
}

// garbled reports whether Nomad may have replaced bytes of the entry's name that are
// not UTF-8, after which it cannot find the entry.
func (e entry) garbled() bool { return strings.ContainsRune(e.path, utf8.RuneError) }

// manifest is all that a disk holds.
type manifest struct {
	// entries has each directory before what is in it.
	entries []entry
	// hidden says, by path, why something could not be listed.
	hidden map[string]string
}

// readManifest lists alloc/data and each task's local, whole. It finds the tasks in
// the allocation's directory, since the token need not be able to read the job.
func readManifest(ctx context.Context, client *cluster.Client, allocID string) (*manifest, error) {
	m := &manifest{hidden: map[string]string{}}
	top, err := client.ReadDirectory(ctx, allocID, "/")
	if err != nil {
		return nil, err
	}
	var level []entry
	for _, owner := range m.admit(".", top) {
		if !owner.mode.IsDir() {
			continue
		}
		root := owner.path + "/local"
		if owner.path == "alloc" {
			root = "alloc/data"
		}
		files, err := client.ReadDirectory(ctx, allocID, owner.path)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(files, func(f model.File) bool { return f.Name == path.Base(root) }); i >= 0 {
			level = append(level, entryOf(owner.path, files[i]))
		}
	}
	for len(level) > 0 {
		m.entries = append(m.entries, level...)
		level, err = m.descend(ctx, client, allocID, level)
		if err != nil {
			return nil, err
		}
	}
	// With this order, nothing comes between a directory and its entries.
	slices.SortFunc(m.entries, func(a, b entry) int {
		return cmp.Compare(strings.ReplaceAll(a.path, "/", "\x00"), strings.ReplaceAll(b.path, "/", "\x00"))
	})
	return m, nil
}

// descend lists the directories among some entries.
func (m *manifest) descend(ctx context.Context, client *cluster.Client, allocID string, level []entry) (next []entry, err error) {
	dirs := slices.DeleteFunc(slices.Clone(level), func(e entry) bool { return !e.mode.IsDir() })
	lists := make([][]model.File, len(dirs))
	troubles := make([]error, len(dirs))
	err = cluster.Each(ctx, dirs, func(ctx context.Context, i int, dir entry) (err error) {
		lists[i], err = client.ReadDirectory(ctx, allocID, dir.path)
		if cluster.FileTrouble(err) {
			troubles[i] = err
			return nil
		}
		return err
	})
	for i, dir := range dirs {
		if troubles[i] != nil {
			m.hidden[dir.path] = whyUnreadable(dir, troubles[i])
		}
		next = append(next, m.admit(dir.path, lists[i])...)
	}
	return next, err
}

// admit keeps the entries of a listing that have a name of their own, one level
// deep. The names come from the node, and end up as paths in an archive.
func (m *manifest) admit(dir string, files []model.File) (entries []entry) {
	seen := make(map[string]bool, len(files))
	for _, file := range files {
		switch {
		case !fs.ValidPath(file.Name) || file.Name == "." || strings.ContainsAny(file.Name, "/\x00") || file.Size < 0:
			m.hidden[dir] = fmt.Sprintf("it lists an entry that no directory can hold, %q", file.Name)
		case seen[file.Name]:
			m.hidden[path.Join(dir, file.Name)] = notUTF8
		default:
			entries = append(entries, entryOf(dir, file))
		}
		seen[file.Name] = true
	}
	return entries
}

const notUTF8 = "its name is not UTF-8, so Nomad's API cannot reach it"

func whyUnreadable(e entry, err error) string {
	if e.garbled() {
		return notUTF8
	}
	return err.Error()
}

// plainFiles gives the manifest's plain files by path.
func (m *manifest) plainFiles() map[string]entry {
	files := map[string]entry{}
	for _, e := range m.entries {
		if e.mode.IsRegular() {
			files[e.path] = e
		}
	}
	return files
}
