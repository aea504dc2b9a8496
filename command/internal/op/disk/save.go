package disk

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	// Nomad takes one request for each file, so small ones are fetched side by
	// side, a batch at a time.
	smallFile = 128 << 10
	batchSize = 32
	// maxFruitless is how many answers in a row may end without bringing data.
	maxFruitless = 10
	retryPause   = 200 * time.Millisecond
)

// saver is one run of Save.
type saver struct {
	session  wait.Session
	allocID  string
	archive  *tar.Writer
	progress *progress
	report   *Report
}

// Save writes an allocation's alloc/data and each task's local as a tar, and fills
// in the report. An error means that the archive breaks off. Without one it is well
// formed, and the report says whether it holds everything.
func Save(ctx context.Context, s wait.Session, allocID string, out io.Writer, report *Report) error {
	saving := &saver{session: s, allocID: allocID, archive: tar.NewWriter(out), report: report}
	err := saving.run(ctx)
	if cluster.DirectoryGone(err) || cluster.FileTrouble(err) {
		return saving.gone()
	}
	return err
}

func (s *saver) gone() error {
	return verdict.Because(verdict.CodeDiskGone, verdict.Subject{AllocID: s.allocID}, fmt.Sprintf(
		"Nomad has no directory for allocation %q: it was garbage-collected, or never existed",
		s.session.Monitor.Names().ID(s.allocID)))
}

func (s *saver) run(ctx context.Context) error {
	before, err := readManifest(ctx, s.session.Client, s.allocID)
	if err != nil {
		return err
	}
	// The collector deletes a directory bit by bit, and its remains are no disk.
	if !slices.ContainsFunc(before.entries, func(e entry) bool { return e.path == "alloc/data" }) {
		s.report.omit("alloc/data", Unreadable, "it is missing; Nomad may be deleting the directory")
	}
	s.progress = startProgress(s.session.Monitor, before)
	defer s.progress.stop()
	for batch := range slices.Chunk(before.entries, batchSize) {
		if err := s.addBatch(ctx, batch); err != nil {
			return err
		}
	}
	after, err := readManifest(ctx, s.session.Client, s.allocID)
	if err != nil {
		return err
	}
	s.report.compare(before, after)
	return s.archive.Close()
}

// fetched is a small file's content, or why it could not be had.
type fetched struct {
	content bytes.Buffer
	fault   *Omission
}

func (s *saver) addBatch(ctx context.Context, batch []entry) error {
	small := make([]*fetched, len(batch))
	err := cluster.Each(ctx, batch, func(ctx context.Context, i int, e entry) (err error) {
		if e.mode.IsRegular() && e.size <= smallFile {
			small[i] = &fetched{}
			small[i].fault, err = s.fetch(ctx, e, &small[i].content)
		}
		return err
	})
	if err != nil {
		return err
	}
	for i, e := range batch {
		switch {
		case e.mode.IsDir():
			err = s.archive.WriteHeader(header(e))
		case !e.mode.IsRegular():
			s.report.omit(e.path, Skipped, whySkipped(e.mode))
		case small[i] != nil:
			err = s.addSmall(e, small[i])
		default:
			err = s.addLarge(ctx, e)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *saver) addSmall(e entry, file *fetched) error {
	if file.fault != nil {
		s.report.omit(e.path, file.fault.Kind, file.fault.Why)
		return nil
	}
	if err := s.archive.WriteHeader(header(e)); err != nil {
		return err
	}
	s.report.add(e)
	_, err := file.content.WriteTo(s.archive)
	return err
}

func (s *saver) addLarge(ctx context.Context, e entry) error {
	member := &member{archive: s.archive, entry: e}
	fault, err := s.fetch(ctx, e, member)
	if err != nil {
		return err
	}
	if fault == nil {
		s.report.add(e)
		return nil
	}
	if member.written == 0 {
		s.report.omit(e.path, fault.Kind, fault.Why)
		return nil
	}
	// Its header has promised a size, and the files after it must still be found.
	s.report.omit(e.path, fault.Kind, fmt.Sprintf("%s; the archive has zeros from byte %d", fault.Why, member.written))
	zeros := make([]byte, smallFile)
	for member.written < e.size && err == nil {
		_, err = member.Write(zeros[:min(smallFile, e.size-member.written)])
	}
	return err
}

// fetch copies a file's content, and goes on from where it was each time that an
// answer is cut short. It gives a fault if this one file cannot be had whole.
func (s *saver) fetch(ctx context.Context, e entry, w io.Writer) (fault *Omission, err error) {
	if e.size == 0 && e.garbled() {
		return &Omission{Kind: Unreadable, Why: notUTF8}, nil
	}
	counted := io.MultiWriter(w, s.progress)
	var offset int64
	for fruitless := 0; offset < e.size; {
		n, err := s.session.Client.ReadFile(ctx, s.allocID, e.path, offset, e.size-offset, counted)
		offset += n
		switch {
		case cluster.FileTrouble(err):
			return &Omission{Kind: Unreadable, Why: whyUnreadable(e, err)}, nil
		case err != nil && !errors.Is(err, cluster.ErrCutShort):
			return nil, err
		case n > 0:
			fruitless = 0
			continue
		}
		changed, err := s.hasChanged(ctx, e)
		if err != nil || changed {
			return &Omission{Kind: Changed, Why: changedMeanwhile}, err
		}
		fruitless++
		if fruitless == maxFruitless {
			return &Omission{Kind: Unreadable, Why: fmt.Sprintf("%d answers in a row broke off at byte %d", maxFruitless, offset)}, nil
		}
		if err := cluster.Sleep(ctx, time.Duration(fruitless)*retryPause); err != nil {
			return nil, err
		}
	}
	return nil, nil
}

// hasChanged looks a file up again, to tell one that shrank from a bad connection.
func (s *saver) hasChanged(ctx context.Context, e entry) (bool, error) {
	dir := path.Dir(e.path)
	files, err := s.session.Client.ReadDirectory(ctx, s.allocID, dir)
	if cluster.FileTrouble(err) {
		return true, nil
	}
	unchanged := slices.ContainsFunc(files, func(f model.File) bool {
		return f.Name == path.Base(e.path) && entryOf(dir, f).same(e)
	})
	return !unchanged, err
}

// member is a file in the archive. Its header waits for its first data, so that a
// file which cannot be read at all is left out.
type member struct {
	archive *tar.Writer
	entry   entry
	written int64
}

func (m *member) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if m.written == 0 {
		if err := m.archive.WriteHeader(header(m.entry)); err != nil {
			return 0, err
		}
	}
	n, err := m.archive.Write(p)
	m.written += int64(n)
	return n, err
}

// header describes a plain file or a directory. Nomad does not tell who owns it, and
// so the set-ID bits are left out: unpacked by root, they would grant root.
func header(e entry) *tar.Header {
	h := &tar.Header{
		Typeflag: tar.TypeReg, Name: e.path, Size: e.size, Mode: int64(e.mode.Perm()), ModTime: e.modified, Format: tar.FormatPAX,
	}
	if e.mode.IsDir() {
		h.Typeflag = tar.TypeDir
		h.Name += "/"
		h.Size = 0
	}
	return h
}

func whySkipped(mode fs.FileMode) string {
	switch mode.Type() {
	case fs.ModeSymlink:
		return "it is a symbolic link, whose target Nomad's API does not give"
	case fs.ModeSocket:
		return "it is a socket"
	case fs.ModeNamedPipe:
		return "it is a named pipe"
	default:
		return "it is not a plain file"
	}
}
