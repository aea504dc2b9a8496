package cluster

import (
	"context"
	"fmt"
	"net/url"
	"path"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const (
	// A listing stops descending at this many directories beyond its roots, or
	// this many entries.
	maxListedDirs  = 16
	maxListedFiles = 2000
)

// ListDisk lists the directories that migrate with an allocation, breadth first.
// With frame set it also lists what surrounds alloc/data and each local, whose
// times show whether a copy was moved in. Trouble with the allocation's client
// is a fault of the listing, not an error.
func (c *Client) ListDisk(ctx context.Context, a *model.Allocation, group *model.TaskGroup, frame bool) (*model.Listing, error) {
	listing := &model.Listing{Files: map[string]model.File{}, Listed: map[string]bool{}}
	queue := group.DiskRoots()
	// A directory is listed before its parent, so that its time is no older
	// than its entries.
	surroundings := []string{"alloc"}
	if frame {
		for _, task := range group.Tasks {
			surroundings = append(surroundings, task.Name)
		}
		surroundings = append(surroundings, ".")
	}
	var err error
	for budget := len(queue) + maxListedDirs; len(queue) > 0 && err == nil; budget-- {
		if budget == 0 || len(listing.Files) >= maxListedFiles {
			listing.Partial = true
			break
		}
		var dirs []string
		dirs, err = c.listDirectory(ctx, a, queue[0], listing)
		queue = append(queue[1:], dirs...)
	}
	for _, dir := range surroundings {
		if err == nil {
			_, err = c.listDirectory(ctx, a, dir, listing)
		}
	}
	switch {
	case Says(err, "unknown allocation"), err == nil && !frame && beingDeleted(a, listing), err == nil && !listing.Listed["alloc"]:
		return &model.Listing{Fault: model.ListingGone}, nil
	case Is(err, Denied):
		return &model.Listing{Fault: model.ListingDenied}, nil
	case Is(err, NotFound, Unreachable, Refused):
		return &model.Listing{Fault: model.ListingUnreachable}, nil
	default:
		return listing, err
	}
}

// beingDeleted reports whether the client's collector has begun on a directory,
// which would otherwise pass for a disk that was empty.
func beingDeleted(a *model.Allocation, listing *model.Listing) bool {
	for name, task := range a.TaskStates {
		if _, seen := listing.Listed[name+"/local"]; !seen && !listing.Partial && !task.StartedAt.IsZero() {
			return true
		}
	}
	_, present := listing.Files["alloc/data"]
	return !present
}

// listDirectory adds one directory's entries to a listing, and gives the
// directories among them. A missing directory adds nothing.
func (c *Client) listDirectory(ctx context.Context, a *model.Allocation, dir string, listing *model.Listing) ([]string, error) {
	q := query[[]model.File]{
		call: call{what: fmt.Sprintf("list the files of allocation %q", model.Short(a.ID)), needs: "read-fs", brief: forwarded / 2},
		path: withParams("/v1/client/fs/ls/"+url.PathEscape(a.ID), "path", dir, "namespace", a.Namespace),
	}
	files, err := q.get(ctx, c)
	// The trouble may be ours rather than the client's, and then it passes. The
	// client is blamed only for failing after a read that worked at once.
	for blamed := false; Is(err, Unreachable) && !blamed; {
		before := c.CutOff()
		if _, err := c.Allocation(ctx, a.ID); err != nil {
			return nil, err
		}
		blamed = c.CutOff() == before
		files, err = q.get(ctx, c)
	}
	if Is(err, NotFound) && (Says(err, "no such file") || Says(err, "cannot find the")) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var dirs []string
	listing.Listed[dir] = len(files) <= maxListedFiles
	listing.Partial = listing.Partial || !listing.Listed[dir]
	for _, file := range files[:min(len(files), maxListedFiles)] {
		name := path.Join(dir, file.Name)
		listing.Files[name] = file
		if file.IsDir {
			dirs = append(dirs, name)
		}
	}
	return dirs, nil
}
