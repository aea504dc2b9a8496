package judgetest

import (
	"maps"
	"path"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// DiskTree gives each path's time, in milliseconds after the replacement was
// received. Directories end in a slash, and each "+" makes a file larger. A
// link ends in "@", a socket in "=" and a named pipe in "|".
type DiskTree map[string]int

func (tree DiskTree) With(changes DiskTree) DiskTree {
	changed := maps.Clone(tree)
	maps.Copy(changed, changes)
	maps.DeleteFunc(changed, func(_ string, at int) bool { return at == DiskAbsent })
	return changed
}

func (tree DiskTree) Listing() *model.Listing {
	l := &model.Listing{Files: map[string]model.File{}, Listed: map[string]bool{".": true}}
	for name, at := range tree {
		file := model.File{FileMode: "-rw-r--r--", Size: int64(strings.Count(name, "+")), ModTime: DiskTime(at)}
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

func DiskTime(ms int) time.Time { return time.Unix(1e9, 0).Add(time.Duration(ms) * time.Millisecond) }

const DiskAbsent = 1 << 30
