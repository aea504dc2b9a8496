package cluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"path"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const (
	// A listing stops descending at this many directories beyond its roots. That of
	// a copy must be quick, because the new task is about to change it.
	maxListedDirs, maxListedDirsOfCopy = 200, 16
	// maxListedFiles bounds the plain files that a listing keeps.
	maxListedFiles = 2000
	// maxFollowedLinks bounds the links whose ends a listing asks for.
	maxFollowedLinks = 64
)

// ListDisk lists the directories that migrate with an allocation, breadth first.
// With frame set it also lists what surrounds alloc/data and each local, whose
// times show whether a copy was moved in. Without, it looks further, for what would
// break a copy. Trouble with the allocation's client is a fault of the listing, not
// an error.
func (c *Client) ListDisk(ctx context.Context, a *model.Allocation, group *model.TaskGroup, frame bool) (*model.Listing, error) {
	listing, err := c.listDisk(ctx, a, group, frame)
	switch {
	case DirectoryGone(err), err == nil && !frame && beingDeleted(a, listing), err == nil && !listing.Has("alloc"):
		return &model.Listing{Fault: model.ListingGone, Emptied: err == nil && listing.Files["alloc/logs"].IsDir}, nil
	case Is(err, Denied):
		return &model.Listing{Fault: model.ListingDenied}, nil
	case Is(err, NotFound, Unreachable, Refused):
		return &model.Listing{Fault: model.ListingUnreachable}, nil
	default:
		return listing, err
	}
}

// DirectoryGone reports whether a request for an allocation's files failed because
// the servers or its client have collected it.
func DirectoryGone(err error) bool {
	return Says(err, "unknown allocation") || Says(err, "not found on client")
}

func (c *Client) listDisk(ctx context.Context, a *model.Allocation, group *model.TaskGroup, frame bool) (*model.Listing, error) {
	listing := &model.Listing{Files: map[string]model.File{}, Listed: map[string]bool{}}
	queue := group.DiskRoots()
	budget := len(queue) + maxListedDirs
	// A directory is listed before its parent, so that its time is no older
	// than its entries.
	surroundings := []string{"alloc"}
	if frame {
		budget = len(queue) + maxListedDirsOfCopy
		for _, task := range group.Tasks {
			surroundings = append(surroundings, task.Name)
		}
		surroundings = append(surroundings, ".")
	}
	for ; len(queue) > 0 && budget > 0; budget-- {
		dirs, err := c.listDirectory(ctx, a, queue[0], listing)
		if err != nil {
			return nil, err
		}
		queue = append(queue[1:], dirs...)
	}
	listing.Partial = listing.Partial || len(queue) > 0
	if !frame {
		if err := c.followLinks(ctx, a, listing); err != nil {
			return nil, err
		}
	}
	for _, dir := range surroundings {
		if _, err := c.listDirectory(ctx, a, dir, listing); err != nil {
			return nil, err
		}
	}
	if frame {
		return listing, c.statRoot(ctx, a, listing)
	}
	return listing, nil
}

// statRoot adds the allocation's own directory to a listing, as ".".
func (c *Client) statRoot(ctx context.Context, a *model.Allocation, listing *model.Listing) error {
	root, err := query[model.File]{
		call: listFiles(a.ID, forwarded/2), path: withParams("/v1/client/fs/stat/"+url.PathEscape(a.ID), "path", "/"),
	}.get(ctx, c)
	if err == nil {
		listing.Files["."] = root
	}
	// The listing is of use without it.
	return ctx.Err()
}

func listFiles(allocID string, brief time.Duration) call {
	return call{
		what: fmt.Sprintf("list the files of allocation %q", model.Short(allocID)), needs: "read-fs in its namespace", brief: brief,
	}
}

// followLinks finds where links lead by asking for each as a directory, which
// Nomad refuses in different words for each end.
func (c *Client) followLinks(ctx context.Context, a *model.Allocation, listing *model.Listing) error {
	var links []string
	for _, name := range slices.Sorted(maps.Keys(listing.Files)) {
		switch listing.Files[name].Mode().Type() {
		case fs.ModeSymlink:
			links = append(links, name)
		case fs.ModeNamedPipe:
			// An older client would hang on a link to it.
			return nil
		}
	}
	listing.Links = map[string]model.LinkEnd{}
	for _, name := range links[:min(len(links), maxFollowedLinks)] {
		_, err := c.readDirectory(ctx, a.ID, name, forwarded/2)
		switch {
		case Says(err, "escapes"):
			listing.Links[name] = model.LinkOutside
		case err == nil, Says(err, "not a directory"):
			listing.Links[name] = model.LinkInside
		case FileTrouble(err):
			listing.Links[name] = model.LinkDangling
		default:
			return err
		}
	}
	return nil
}

// beingDeleted reports whether the client's collector has begun on a directory,
// which would otherwise pass for a disk that was empty.
func beingDeleted(a *model.Allocation, listing *model.Listing) bool {
	for name, task := range a.TaskStates {
		if !listing.Has(name+"/local") && !listing.Partial && !task.StartedAt.IsZero() {
			return true
		}
	}
	_, present := listing.Files["alloc/data"]
	return !present
}

// listDirectory adds one directory's entries to a listing, and gives the
// directories among them. A missing directory adds nothing.
func (c *Client) listDirectory(ctx context.Context, a *model.Allocation, dir string, listing *model.Listing) ([]string, error) {
	files, err := c.readDirectory(ctx, a.ID, dir, forwarded/2)
	// The trouble may be ours rather than the client's, and then it passes. The
	// client is blamed only for failing after a read that worked at once.
	for blamed := false; Is(err, Unreachable) && !blamed; {
		before := c.CutOff()
		if _, err := c.Allocation(ctx, a.ID); err != nil {
			return nil, err
		}
		blamed = c.CutOff() == before
		files, err = c.readDirectory(ctx, a.ID, dir, forwarded/2)
	}
	if FileTrouble(err) {
		// Nomad garbles a name that is not UTF-8, and then cannot find it.
		listing.Partial = listing.Partial || listing.Files[dir].IsDir || !Is(err, NotFound)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var dirs []string
	listing.Listed[dir] = true
	for _, file := range files {
		if file.Regular() && len(listing.Files) >= maxListedFiles {
			listing.Listed[dir] = false
			listing.Partial = true
			continue
		}
		name := path.Join(dir, file.Name)
		listing.Files[name] = file
		if file.IsDir {
			dirs = append(dirs, name)
		}
	}
	return dirs, nil
}

// fileTroubles are the client's own errors about one path. Nomad answers most of
// them with 500, and no retry mends them.
var fileTroubles = lazyPattern(`no such file|cannot find the|(not|is) a directory|escapes|prohibited|` +
	`input/output error|name too long|(open|stat|read) /.*: permission denied`)

// FileTrouble reports whether a request failed for its path alone, so that others
// in the allocation may still be read.
func FileTrouble(err error) bool {
	failure, ok := errors.AsType[*Error](err)
	return ok && fileTroubles().MatchString(failure.Body)
}

// settleFileTrouble keeps an error about one path from being retried.
func (c *Client) settleFileTrouble(err error) error {
	if err == nil {
		return nil
	}
	failure := c.classify(err)
	if !FileTrouble(failure) || failure.Kind == NotFound {
		return err
	}
	failure.Kind = Refused
	return failure
}

// ReadDirectory lists one directory of an allocation. It needs only read-fs.
func (c *Client) ReadDirectory(ctx context.Context, allocID, dir string) ([]model.File, error) {
	return c.readDirectory(ctx, allocID, dir, 0)
}

func (c *Client) readDirectory(ctx context.Context, allocID, dir string, brief time.Duration) (files []model.File, err error) {
	q := query[[]model.File]{
		call: listFiles(allocID, brief),
		path: withParams("/v1/client/fs/ls/"+url.PathEscape(allocID), "path", dir),
	}
	err = c.do(ctx, q.call, func(ctx context.Context) error {
		reply, err := q.once(ctx, c, api.QueryOptions{})
		files = reply.value
		return c.settleFileTrouble(err)
	})
	return files, err
}

// MayReadFiles reports whether the token may list the files of a's namespace.
func (c *Client) MayReadFiles(ctx context.Context, a *model.Allocation) (bool, error) {
	_, err := c.readDirectory(ctx, a.ID, "alloc", forwarded/5)
	if Is(err, Denied) && !DirectoryGone(err) {
		return false, nil
	}
	return true, ctx.Err()
}
