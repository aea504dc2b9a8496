package model

import (
	"io/fs"
	"strings"
	"time"
)

// File is one entry of an allocation's file system.
type File struct {
	Name     string
	IsDir    bool
	Size     int64
	FileMode string
	ModTime  time.Time
}

// Mode parses FileMode, which the client wrote with fs.FileMode's String method.
// Text that is no mode gives fs.ModeIrregular.
func (f File) Mode() fs.FileMode {
	// These stand for the mode's highest bits, in order.
	const flagLetters = "dalTLDpSugct?"
	const permissionBits = 9
	flags := len(f.FileMode) - permissionBits
	if flags < 1 {
		return fs.ModeIrregular
	}
	var mode fs.FileMode
	for _, letter := range f.FileMode[:flags] {
		if i := strings.IndexRune(flagLetters, letter); i >= 0 {
			mode |= fs.ModeDir >> i
		}
	}
	for i, letter := range []byte(f.FileMode[flags:]) {
		if letter != '-' {
			mode |= 1 << (permissionBits - 1 - i)
		}
	}
	return mode
}

// Regular reports whether the entry is a plain file.
func (f File) Regular() bool { return !f.IsDir && f.Mode().IsRegular() }

// LinkEnd is where a symbolic link leads on its client. Nomad has no call that
// gives a link's target.
type LinkEnd string

// The ends of a link, as seen from the allocation's directory.
const (
	LinkInside   LinkEnd = "inside"
	LinkOutside  LinkEnd = "outside"
	LinkDangling LinkEnd = "dangling"
)

// ListingFault is why a disk could not be listed.
type ListingFault string

// The faults of a listing, worded to follow "because".
const (
	ListingDenied      ListingFault = "the token lacks read-fs"
	ListingGone        ListingFault = "its client no longer has the directory"
	ListingUnreachable ListingFault = "its client did not answer"
)

// Listing is a bounded look at the directories that migrate with an allocation.
type Listing struct {
	// Emptied is set with ListingGone if only the disk has left the directory.
	Emptied bool `json:",omitempty"`
	// Files maps paths from the allocation's root to entries.
	Files map[string]File
	// Listed holds the directories whose entries are all in Files.
	Listed map[string]bool
	// Links says where the first few symbolic links lead.
	Links map[string]LinkEnd `json:",omitempty"`
	// Partial is set when the bound, or a name that Nomad cannot spell, left
	// directories unread.
	Partial bool
	Fault   ListingFault
}

// Usable reports whether the listing was taken.
func (l *Listing) Usable() bool { return l != nil && l.Fault == "" }

// Has reports whether a directory was there to be listed, in whole or in part.
func (l *Listing) Has(dir string) bool {
	_, listed := l.Listed[dir]
	return listed
}

// DiskRoots are the directories that Nomad copies for a group.
func (g *TaskGroup) DiskRoots() []string {
	roots := []string{"alloc/data"}
	for _, task := range g.Tasks {
		roots = append(roots, task.Name+"/local")
	}
	return roots
}
