package disk

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/monitor"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	large       = "alloc/data/large"
	small       = "main/local/deep/small"
	locked      = "alloc/data/locked"
	lockedError = "open /a/alloc/data/locked: permission denied"
)

// agent serves an allocation's directory as Nomad does.
type agent struct {
	mu    sync.Mutex
	files fstest.MapFS
	// extra are more entries in the listing of alloc/data.
	extra []model.File
	// broken gives the errors with which files are answered.
	broken map[string]string
	// onRead, if set, answers a raw read of the large file with the data that was asked for.
	onRead func(a *agent, w http.ResponseWriter, data []byte)
	reads  int
}

func newAgent() *agent {
	content := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return &agent{files: fstest.MapFS{
		large: {Data: content, Mode: 0o640}, small: {Data: []byte("rows")}, "alloc/data/empty": {},
		locked:                     {Data: make([]byte, len(lockedError))},
		"alloc/logs/main.stdout.0": {Data: []byte("no data")}, "main/secrets/token": {Data: []byte("no data")},
	}}
}

func (a *agent) serve(w http.ResponseWriter, r *http.Request, _ http.HandlerFunc) {
	name := path.Join(".", r.FormValue("path"))
	a.mu.Lock()
	files := maps.Clone(a.files)
	a.mu.Unlock()
	if strings.Contains(r.URL.Path, "/ls/") {
		a.list(w, files, name)
		return
	}
	// Whatever goes wrong with a read, the status is 200.
	file := files[name]
	if file == nil || a.broken[name] != "" {
		fmt.Fprint(w, cmp.Or(a.broken[name], "stat /a/"+name+": no such file or directory"))
		return
	}
	offset, _ := strconv.Atoi(r.FormValue("offset"))
	limit, _ := strconv.Atoi(r.FormValue("limit"))
	data := file.Data[min(offset, len(file.Data)):]
	if strings.Contains(r.URL.Path, "/stream/") {
		_ = json.NewEncoder(w).Encode(map[string][]byte{"Data": data[:min(len(data), 64<<10)]})
		return
	}
	data = data[:min(limit, len(data))]
	if name != large || a.onRead == nil {
		_, _ = w.Write(data)
		return
	}
	a.mu.Lock()
	a.reads++
	a.mu.Unlock()
	a.onRead(a, w, data)
}

func (a *agent) list(w http.ResponseWriter, files fstest.MapFS, dir string) {
	entries, err := files.ReadDir(dir)
	if err != nil {
		http.Error(w, "open /a/"+dir+": no such file or directory", http.StatusNotFound)
		return
	}
	list := []model.File{}
	for _, entry := range entries {
		info, _ := entry.Info()
		list = append(list,
			model.File{Name: info.Name(), IsDir: info.IsDir(), Size: info.Size(), FileMode: info.Mode().String(), ModTime: info.ModTime()})
	}
	if dir == "alloc/data" {
		list = append(list, a.extra...)
	}
	_ = json.NewEncoder(w).Encode(list)
}

func (a *agent) set(name string, file *fstest.MapFile) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.files[name] = file
}

func (a *agent) firstRead() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.reads == 1
}

// newSession gives a session with a scripted server, whose output is dropped.
func newSession(t *testing.T) (wait.Session, *scripted.Server) {
	server := scripted.New(t)
	client, err := cluster.New(cluster.Config{Address: "http://nomad.invalid", Dial: server.Dial, RetryFor: time.Minute})
	if err != nil {
		t.Fatal(err)
	}
	streams := monitor.NewStreams(io.Discard, io.Discard)
	m := monitor.New(streams.Ui(), streams, monitor.Options{})
	t.Cleanup(func() {
		m.Close(context.Background(), "", verdict.Verdict{}, noResults{})
		client.Close()
	})
	return wait.Session{Client: client, Monitor: m}, server
}

type noResults struct{}

func (noResults) Headline() string                 { return "" }
func (noResults) Summary(verdict.Names) [][]string { return nil }

func untar(t *testing.T, archive io.Reader) map[string][]byte {
	files := map[string][]byte{}
	for reader := tar.NewReader(archive); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		if err != nil {
			t.Fatal(err)
		}
		if !strings.HasPrefix(header.Name, "alloc/data/") && !strings.HasPrefix(header.Name, "main/local/") ||
			!filepath.IsLocal(header.Name) {
			t.Errorf("the archive has %q", header.Name)
		}
		files[header.Name], err = io.ReadAll(reader)
		if err != nil {
			t.Fatal(err)
		}
	}
}

func hangUp(w http.ResponseWriter, data []byte) {
	_, _ = w.Write(data)
	_ = http.NewResponseController(w).Flush()
	panic(http.ErrAbortHandler)
}

func TestSave(t *testing.T) {
	const piece = 100_000
	plain := model.File{FileMode: "-rw-r--r--"}
	named := func(file model.File, name string) model.File {
		file.Name = name
		return file
	}
	for name, c := range map[string]struct {
		onRead func(*agent, http.ResponseWriter, []byte)
		extra  []model.File
		broken map[string]string
		// omitted is empty if the archive is whole, and damaged says that the large file is not.
		omitted string
		damaged bool
	}{
		"all is well": {},
		"the connection keeps dropping": {onRead: func(_ *agent, w http.ResponseWriter, data []byte) {
			if len(data) > piece {
				hangUp(w, data[:piece])
			}
			_, _ = w.Write(data)
		}},
		"the agent adds its error to the data": {onRead: func(a *agent, w http.ResponseWriter, data []byte) {
			if a.firstRead() {
				data = append(bytes.Clone(data[:piece]), "rpc error: stream reset"...)
			}
			_, _ = w.Write(data)
		}},
		"its error runs past the end": {onRead: func(a *agent, w http.ResponseWriter, data []byte) {
			if a.firstRead() {
				data = append(bytes.Clone(data[:len(data)-3]), "rpc error: stream reset"...)
			}
			_, _ = w.Write(data)
		}},
		"the connection falls silent": {onRead: func(a *agent, w http.ResponseWriter, data []byte) {
			if a.firstRead() {
				_, _ = w.Write(data[:piece])
				time.Sleep(time.Minute)
				return
			}
			_, _ = w.Write(data)
		}},
		"only short answers get through": {onRead: func(_ *agent, w http.ResponseWriter, data []byte) { hangUp(w, data[:10]) }},
		"the agent falls mute on a file": {broken: map[string]string{large: " "}, omitted: large + " unreadable", damaged: true},
		"the disk fails": {
			broken: map[string]string{large: "read /a/large: input/output error"}, omitted: large + " unreadable", damaged: true,
		},
		"an error is as long as its file": {broken: map[string]string{locked: lockedError}, omitted: locked + " unreadable"},
		"a file shrinks": {onRead: func(a *agent, w http.ResponseWriter, data []byte) {
			a.set(large, &fstest.MapFile{})
			_, _ = w.Write(data[:min(len(data), piece)])
		}, omitted: large + " changed", damaged: true},
		"a file that was read is rewritten": {onRead: func(a *agent, w http.ResponseWriter, data []byte) {
			a.set(small, &fstest.MapFile{Data: []byte("ROWS"), ModTime: time.Now()})
			_, _ = w.Write(data)
		}, omitted: small + " changed"},
		"a file appears": {onRead: func(a *agent, w http.ResponseWriter, data []byte) {
			a.set("alloc/data/new", &fstest.MapFile{})
			_, _ = w.Write(data)
		}, omitted: "alloc/data/new changed"},
		"a link": {extra: []model.File{{Name: "l", FileMode: "Lrwxrwxrwx"}}, omitted: "alloc/data/l skipped"},
		"a file that Nomad cannot spell": {
			extra: []model.File{named(plain, "donn\uFFFDes")}, omitted: "alloc/data/donn\uFFFDes unreadable",
		},
		"a directory that it cannot find": {
			extra: []model.File{{Name: "d", IsDir: true, FileMode: "drwxr-xr-x"}}, omitted: "alloc/data/d unreadable",
		},
		"names that lead elsewhere": {
			extra:   []model.File{named(plain, "../../../x"), named(plain, ".."), named(plain, "/x"), named(plain, "")},
			omitted: "alloc/data unreadable",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := newAgent()
				a.onRead = c.onRead
				a.extra = c.extra
				a.broken = c.broken
				original := maps.Clone(a.files)
				session, server := newSession(t)
				server.SetFault(a.serve)
				var archive bytes.Buffer
				var report Report
				if err := Save(t.Context(), session, "a", &archive, &report); err != nil {
					t.Fatal(err)
				}
				var omitted []string
				for _, o := range report.Omissions {
					omitted = append(omitted, fmt.Sprint(o.Path, " ", o.Kind))
				}
				whole := c.omitted == "" || strings.HasSuffix(c.omitted, string(Skipped))
				if strings.Join(omitted, ", ") != c.omitted || (report.Verdict("a").Outcome() == verdict.Done) != whole {
					t.Errorf("%s, omitting %+v; want %q", report.Verdict("a").Outcome(), report.Omissions, c.omitted)
				}
				files := untar(t, &archive)
				if bytes.Equal(files[large], original[large].Data) == c.damaged ||
					string(files[small]) != "rows" || files["alloc/data/empty"] == nil {
					t.Errorf("the archive has %d bytes of the large file, and %q", len(files[large]), files[small])
				}
				// An answer that was given up on may still be under way.
				time.Sleep(2 * time.Minute)
			})
		})
	}
}

func TestADirectoryThatIsCollectedMeanwhileIsAnError(t *testing.T) {
	a := newAgent()
	a.broken = map[string]string{large: `Unknown allocation "a"`}
	session, server := newSession(t)
	server.SetFault(a.serve)
	err := Save(t.Context(), session, "a", io.Discard, &Report{})
	if reason, _ := errors.AsType[verdict.Reason](err); reason.Code != verdict.CodeDiskGone {
		t.Fatal(err)
	}
}

func TestOnlyAWholeArchiveTakesItsName(t *testing.T) {
	for name, c := range map[string]struct {
		finish, whole bool
		want          map[string]string
	}{
		"whole":      {finish: true, whole: true, want: map[string]string{"db.tar": "new"}},
		"incomplete": {finish: true, want: map[string]string{"db.tar": "old", "db.tar.incomplete": "new"}},
		"broken off": {want: map[string]string{"db.tar": "old"}},
	} {
		dir := t.TempDir()
		target := filepath.Join(dir, "db.tar")
		if err := os.WriteFile(target, []byte("old"), 0o644); err != nil {
			t.Fatal(err)
		}
		out, err := ToFile(t.Context(), target)
		if err != nil {
			t.Fatal(err)
		}
		_, err = io.WriteString(out, "new")
		if c.finish && err == nil {
			_, err = out.Finish(c.whole)
		}
		out.Discard()
		got := map[string]string{}
		entries, _ := fs.ReadDir(os.DirFS(dir), ".")
		for _, entry := range entries {
			content, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
			got[entry.Name()] = string(content)
		}
		if err != nil || !maps.Equal(got, c.want) {
			t.Errorf("%s: %v and %v, want %v", name, got, err, c.want)
		}
	}
}

func TestAReaderThatStopsDoesNotOutlastASignal(t *testing.T) {
	unread, stream := io.Pipe()
	defer unread.Close()
	ctx, cancel := context.WithCancel(t.Context())
	out := ToStream(ctx, stream)
	time.AfterFunc(time.Millisecond, cancel)
	if _, err := out.Write(make([]byte, 4*outputBuffer)); err == nil {
		t.Fatal("all was written, and nothing read")
	}
}
