package cluster

import (
	"context"
	"fmt"
	"net/url"
	"path"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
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
	var surroundings []string
	for _, root := range queue {
		surroundings = append(surroundings, path.Dir(root))
	}
	// A directory is listed before its parent, so that its time is no older
	// than its entries. The root goes last, and tells a deleted allocation from
	// a task that never had a directory.
	if surroundings = append(surroundings, "."); !frame {
		surroundings = []string{"."}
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
	case Says(err, "unknown allocation"), err == nil && !listing.Listed["."]:
		return &model.Listing{Fault: model.ListingGone}, nil
	case Is(err, Denied):
		return &model.Listing{Fault: model.ListingDenied}, nil
	case Is(err, NotFound, Unreachable, Refused):
		return &model.Listing{Fault: model.ListingUnreachable}, nil
	default:
		return listing, err
	}
}

// listDirectory adds one directory's entries to a listing, and gives the
// directories among them. A missing directory adds nothing.
func (c *Client) listDirectory(ctx context.Context, a *model.Allocation, dir string, listing *model.Listing) ([]string, error) {
	q := query[[]model.File]{
		call: call{what: fmt.Sprintf("list the files of allocation %q", model.Short(a.ID)), needs: "read-fs", brief: forwarded},
		path: withParams("/v1/client/fs/ls/"+url.PathEscape(a.ID), "path", dir, "namespace", a.Namespace),
	}
	before := c.CutOff()
	files, err := q.get(ctx, c)
	if Is(err, Unreachable) {
		// The trouble may be ours rather than the client's, and then it passes.
		if _, err := c.Allocation(ctx, a.ID); err != nil {
			return nil, err
		}
		if c.CutOff() > before {
			files, err = q.get(ctx, c)
		}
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
		if listing.Files[name] = file; file.IsDir {
			dirs = append(dirs, name)
		}
	}
	return dirs, nil
}

// CollectorRisk warns if a node's client may delete disks before they are copied.
func (c *Client) CollectorRisk(ctx context.Context, node *model.Node, allocations []*model.Allocation) ([]verdict.Reason, error) {
	stats, err := c.HostStats(ctx, node.ID)
	if err != nil {
		return nil, err
	}
	// The collector removes allocations that stopped earlier first.
	present := slices.DeleteFunc(slices.Clone(allocations), (*model.Allocation).Stopped)
	return verdict.CollectorRisk(node, len(present), stats, c.GCLimits(ctx, node.ID)), nil
}
