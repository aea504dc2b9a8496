package judge

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// obstacleKind is a kind of entry that breaks Nomad's copy, the surest first.
type obstacleKind uint8

const (
	namedPipe obstacleKind = iota
	outwardLink
	socket
	device
	climbingLink
)

func (k obstacleKind) noun() string {
	return [...]string{"a named pipe", "a link out of the directory", "a socket", "a device", `a link that seems to start with ".." or "/"`}[k]
}

func (k obstacleKind) effect() string {
	return [...]string{
		"on which the copy hangs",
		"which fails the copy if its target exists on the new node",
		"which fails the copy unless its task removes it as it stops",
		"which can fail the copy",
		"which can fail the copy",
	}[k]
}

type obstacle struct {
	kind obstacleKind
	path string
}

// obstacles lists the entries of a disk that break Nomad's copy, the surest first.
func obstacles(group *model.TaskGroup, listing *model.Listing) (found []obstacle) {
	for _, name := range contents(group, listing) {
		mode := listing.Files[name].Mode()
		switch {
		case mode&fs.ModeNamedPipe != 0:
			found = append(found, obstacle{namedPipe, name})
		case mode&fs.ModeSocket != 0:
			found = append(found, obstacle{socket, name})
		case mode&fs.ModeDevice != 0:
			found = append(found, obstacle{device, name})
		case listing.Links[name] == model.LinkOutside:
			found = append(found, obstacle{outwardLink, name})
		case listing.Links[name] == model.LinkInside && climbs(listing, name):
			found = append(found, obstacle{climbingLink, name})
		}
	}
	slices.SortStableFunc(found, func(a, b obstacle) int { return cmp.Compare(a.kind, b.kind) })
	return found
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

// describe words the first few obstacles, one to a line.
func describe(found []obstacle) (lines []string) {
	const most = 5
	for _, o := range found[:min(len(found), most)] {
		lines = append(lines, fmt.Sprintf("%q is %s, %s", o.path, o.kind.noun(), o.kind.effect()))
	}
	if len(found) > most {
		lines = append(lines, fmt.Sprintf("and %d more", len(found)-most))
	}
	return lines
}
