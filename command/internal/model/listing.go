package model

import "time"

// File is one entry of an allocation's file system.
type File struct {
	Name     string
	IsDir    bool
	Size     int64
	FileMode string
	ModTime  time.Time
}

// Regular reports whether the entry is a plain file.
func (f File) Regular() bool { return !f.IsDir && len(f.FileMode) > 0 && f.FileMode[0] == '-' }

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
	// Files maps paths from the allocation's root to entries.
	Files map[string]File
	// Listed holds the directories whose entries are all in Files.
	Listed map[string]bool
	// Partial is set when the bound left directories unread.
	Partial bool
	Fault   ListingFault
}

// Usable reports whether the listing was taken.
func (l *Listing) Usable() bool { return l != nil && l.Fault == "" }

// DiskRoots are the directories that Nomad copies for a group.
func (g *TaskGroup) DiskRoots() []string {
	roots := []string{"alloc/data"}
	for _, task := range g.Tasks {
		roots = append(roots, task.Name+"/local")
	}
	return roots
}
