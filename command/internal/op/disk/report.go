package disk

import (
	"fmt"
	"maps"
	"slices"

	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// OmissionKind is why an archive lacks something, or cannot vouch for it.
type OmissionKind string

// The kinds of omission. Skipped is for what holds no data that Nomad would give.
const (
	Skipped    OmissionKind = "skipped"
	Changed    OmissionKind = "changed"
	Unreadable OmissionKind = "unreadable"
)

const changedMeanwhile = "it changed while the disk was being saved"

// Omission is something on a disk that its archive does not hold as it is.
type Omission struct {
	Path string
	Kind OmissionKind
	Why  string
}

// Report says what an archive holds.
type Report struct {
	// Files and Bytes count the plain files that were written whole.
	Files     int
	Bytes     int64
	Omissions []Omission

	omitted map[string]bool
}

func (r *Report) add(e entry) {
	r.Files++
	r.Bytes += e.size
}

// omit notes the first thing that is found wrong with a path.
func (r *Report) omit(path string, kind OmissionKind, why string) {
	if r.omitted == nil {
		r.omitted = map[string]bool{}
	}
	if !r.omitted[path] {
		r.Omissions = append(r.Omissions, Omission{Path: path, Kind: kind, Why: why})
	}
	r.omitted[path] = true
}

// compare notes what could not be listed, and each plain file that differs between
// the listings from before the copy and after it.
func (r *Report) compare(before, after *manifest) {
	for _, m := range []*manifest{before, after} {
		for _, path := range slices.Sorted(maps.Keys(m.hidden)) {
			r.omit(path, Unreadable, m.hidden[path])
		}
	}
	now := after.plainFiles()
	for _, e := range before.entries {
		if !e.mode.IsRegular() {
			continue
		}
		if !now[e.path].same(e) {
			r.omit(e.path, Changed, changedMeanwhile)
		}
		delete(now, e.path)
	}
	for _, path := range slices.Sorted(maps.Keys(now)) {
		// What was skipped may have become a plain file.
		delete(r.omitted, path)
		r.omit(path, Changed, "it appeared while the disk was being saved")
	}
}

// Verdict is done only if every plain file came whole, and none changed meanwhile.
func (r *Report) Verdict(allocID string) verdict.Verdict {
	v := verdict.Passed()
	subject := verdict.Subject{AllocID: allocID}
	if count, lines := r.describe(Skipped); count > 0 {
		v.Warnings = append(v.Warnings,
			verdict.Because(verdict.CodeFileSkipped, subject, "The archive cannot carry "+verdict.Plural(count, "special file"), lines...))
	}
	if count, lines := r.describe(Unreadable); count > 0 {
		v = v.Join(verdict.Of(verdict.Failed, verdict.Because(verdict.CodeFileUnreadable, subject,
			verdict.Plural(count, "path")+" could not be read; fetch what is missing from the node itself", lines...)))
	}
	if count, lines := r.describe(Changed); count > 0 {
		v = v.Join(verdict.Of(verdict.Failed, verdict.Because(verdict.CodeFileChanged, subject,
			verdict.Plural(count, "file")+" changed meanwhile; stop what writes to the disk, and save it again", lines...)))
	}
	return v
}

// describe counts the omissions of one kind, and words the first of them.
func (r *Report) describe(kind OmissionKind) (count int, lines []string) {
	const most = 50
	for _, o := range r.Omissions {
		if o.Kind != kind {
			continue
		}
		count++
		if count <= most {
			lines = append(lines, fmt.Sprintf("%q: %s", o.Path, o.Why))
		}
	}
	if count > most {
		lines = append(lines, fmt.Sprintf("and %d more, which -json lists", count-most))
	}
	return count, lines
}
