package storage

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// ObstacleKind is a kind of entry that breaks Nomad's copy, the surest first.
type ObstacleKind uint8

const (
	NamedPipe ObstacleKind = iota
	outwardLink
	socket
	device
	climbingLink
)

func (k ObstacleKind) Noun() string {
	return [...]string{
		"a named pipe", "a link out of the directory", "a socket", "a device", `a link that seems to start with ".." or "/"`,
	}[k]
}

func (k ObstacleKind) effect() string {
	return [...]string{
		"on which the copy hangs",
		"which fails the copy if its target exists on the new node",
		"which fails the copy unless its task removes it as it stops",
		"which can fail the copy",
		"which can fail the copy",
	}[k]
}

// Obstacle is a file that Nomad cannot copy.
type Obstacle struct {
	Kind ObstacleKind
	Path string
}

// Obstacles lists the entries of a disk that break Nomad's copy, the surest first.
func Obstacles(group *model.TaskGroup, listing *model.Listing) (found []Obstacle) {
	for _, name := range contents(group, listing) {
		mode := listing.Files[name].Mode()
		switch {
		case mode&fs.ModeNamedPipe != 0:
			found = append(found, Obstacle{NamedPipe, name})
		case mode&fs.ModeSocket != 0:
			found = append(found, Obstacle{socket, name})
		case mode&fs.ModeDevice != 0:
			found = append(found, Obstacle{device, name})
		case listing.Links[name] == model.LinkOutside:
			found = append(found, Obstacle{outwardLink, name})
		case listing.Links[name] == model.LinkInside && climbs(listing, name):
			found = append(found, Obstacle{climbingLink, name})
		}
	}
	slices.SortStableFunc(found, func(a, b Obstacle) int { return cmp.Compare(a.Kind, b.Kind) })
	return found
}

// Databases that remove their socket as they stop, which is before the copy: by a
// part of the socket's name, and for Redis, whose socket has any name, by its files.
var (
	tidySockets = []string{".s.PGSQL.", "redis", "valkey", "mysql", "mariadb", "mongodb-"}
	redisFiles  = []string{"dump.rdb", "appendonlydir", "appendonly.aof"}
)

// Passing reports whether the entry can be expected to go when its task stops.
func (o Obstacle) Passing(listing *model.Listing) bool {
	if o.Kind != socket {
		return false
	}
	for name := range listing.Files {
		if slices.Contains(redisFiles, path.Base(name)) {
			return true
		}
	}
	return slices.ContainsFunc(tidySockets, func(part string) bool { return strings.Contains(path.Base(o.Path), part) })
}

// climbs reports whether a link that ends inside the allocation must get there by
// way of ".." or "/". Nomad rejects a target that starts with ".." wherever it ends
// (1.11.3). A listing has only the target's length, so this looks for anything
// beside or below the link whose path could be spelt in that many bytes.
func climbs(listing *model.Listing, link string) bool {
	length := int(listing.Files[link].Size)
	if listing.Partial || length <= len(".") {
		return false
	}
	for name, file := range listing.Files {
		below, ok := strings.CutPrefix(name, path.Dir(link)+"/")
		if !ok || name == link {
			continue
		}
		for _, spelling := range []string{below, "./" + below} {
			if length == len(spelling) || (!file.Regular() && length == len(spelling+"/")) {
				return false
			}
		}
	}
	return true
}

// DescribeObstacles words the first few obstacles, one to a line.
func DescribeObstacles(found []Obstacle) (lines []string) {
	const most = 5
	for _, o := range found[:min(len(found), most)] {
		lines = append(lines, fmt.Sprintf("%q is %s, %s", o.Path, o.Kind.Noun(), o.Kind.effect()))
	}
	if len(found) > most {
		lines = append(lines, fmt.Sprintf("and %d more", len(found)-most))
	}
	return lines
}
