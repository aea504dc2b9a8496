package e2e

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// shell runs a script in a directory, with nomad-ext and nomad on its path.
func (w *world) shell(code int, dir, script string) *process {
	w.t.Helper()
	nomad := w.t.TempDir()
	w.must(os.Symlink(w.Binary, filepath.Join(nomad, "nomad")))
	p := w.with("PATH="+filepath.Dir(binary)+":"+nomad+":"+os.Getenv("PATH")).command("sh", "-ec", script)
	p.cmd.Dir = dir
	return p.start().exits(code)
}

// advised finds the command with a word in it among a reason's details.
func (p *process) advised(r reason, word string) string {
	p.w.t.Helper()
	i := slices.IndexFunc(r.Details, func(line string) bool {
		return strings.Contains(line, "nomad-ext ") && strings.Contains(line, word)
	})
	if i < 0 {
		p.fail("it advises no command with " + word)
	}
	return r.Details[i]
}

func TestADiskIsSaved(t *testing.T) {
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: []testcluster.Client{{}}})
	n1 := w.Clients[0]
	id := w.place(testcluster.ServiceJob("db", 1))[0].ID
	w.fillDisk(n1, id)
	data := filepath.Join(n1.AllocDir(id), "alloc/data")
	blob := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(blob)
	w.must(os.WriteFile(filepath.Join(data, "a b&c?é%20"), blob, 0o751))
	w.must(os.Mkdir(filepath.Join(data, "vacant"), 0o700))
	reader := w.as(`namespace "default" { capabilities = ["read-fs"] }`)
	same := "diff -r alloc/data " + data + "; diff -r main/local " +
		n1.AllocDir(id) + "/main/local; test -x alloc/data/a?b*; test ! -e alloc/logs"

	reader.sub("with only read-fs, to a file and to a pipe", func(w *world) {
		w.shell(0, w.t.TempDir(), "nomad-ext alloc-disk-save -output=db.tar "+id+"; tar -xf db.tar; "+same).says("Saved 4 files")
		w.shell(0, w.t.TempDir(), "nomad-ext alloc-disk-save -output=- "+id+" | tar -x; "+same)
	})
	reader.sub("over connections that drop", func(w *world) {
		through, proxy := w.behindProxy(w.Servers[0])
		var drops atomic.Int32
		proxy.SetRewrite(func(answer *http.Response) error {
			query := answer.Request.URL.Query()
			if len(query.Get("limit")) > len("999999") {
				drops.Add(1)
				head, err := io.ReadAll(io.LimitReader(answer.Body, 700_000))
				_ = answer.Body.Close()
				answer.Body = io.NopCloser(io.MultiReader(bytes.NewReader(head), iotest.ErrReader(io.ErrUnexpectedEOF)))
				return err
			}
			return nil
		})
		through.shell(0, w.t.TempDir(), "nomad-ext alloc-disk-save -output=db.tar "+id+"; tar -xf db.tar; "+same)
		if drops.Load() < 3 {
			w.t.Errorf("only %d connections dropped", drops.Load())
		}
	})
	w.sub("what is refused leaves no file", func(w *world) {
		dir := w.t.TempDir()
		output := "-output=" + filepath.Join(dir, "db.tar")
		reader.run(1, "alloc-disk-save", output, id[:8]).says("whole ID")
		reader.run(1, "alloc-disk-save", "-json", output, "00000000-0000-0000-0000-000000000000").reason("not-found")
		w.as(`namespace "default" { capabilities = ["read-job"] }`).run(1,
			"alloc-disk-save", "-json", output, id).says("read-fs").reason("permission-denied")
		w.run(1, "alloc-disk-save", "-json", id).reason("usage")
		w.run(1, "alloc-disk-save", "-json", "-output=-", id).reason("usage")
		w.run(1, "alloc-disk-save", "-json", output, id, "abcd").reason("usage")
		w.run(1, "alloc-disk-save", "-json", "-output="+dir, id).reason("output-failed")
		w.shell(0, dir, `test -z "$(ls -A)"`)
	})
	w.sub("what it cannot carry is named", func(w *world) {
		dir := w.t.TempDir()
		w.must(syscall.Mkfifo(filepath.Join(data, "control"), 0o600))
		w.must(os.Symlink("/etc/passwd", filepath.Join(data, "outward")))
		w.shell(0, dir, "nomad-ext alloc-disk-save -output=db.tar "+id[:8]).says("alloc/data/control", "alloc/data/outward")
		w.must(os.WriteFile(filepath.Join(data, "donn\xe9es"), []byte("rows"), 0o600))
		w.shell(1, dir, "rm db.tar; nomad-ext alloc-disk-save -output=db.tar "+id[:8]).says("not UTF-8")
		w.shell(0, dir, "test ! -e db.tar; tar -tf db.tar.incomplete").says("alloc/data/wal/1").omits("outward")
	})
}

func TestDisksThatCannotTravel(t *testing.T) {
	w := newWorld(t, 2)
	w.needsLedger()
	n1 := w.Clients[0]
	db := migrating(testcluster.ServiceJob("db", 1))
	old := w.place(db, n1)[0]
	w.fillDisk(n1, old.ID)
	data := filepath.Join(n1.AllocDir(old.ID), "alloc/data")
	w.must(os.Symlink("table", filepath.Join(data, "current")))
	w.run(0, "node-drain-plan", "n1")
	links := map[string]string{"wal/up": "../table"}
	// An older client neither minds a link that leaves, nor tells of one.
	if w.AtLeast("1.9") {
		links["outward"] = "/bin/sh"
	}
	for name, target := range links {
		w.must(os.Symlink(target, filepath.Join(data, name)))
		w.run(2, "node-drain-plan", "-json", "n1").says("alloc/data/" + name).warning("disk-cannot-travel")
		w.must(os.Remove(filepath.Join(data, name)))
	}

	w.must(syscall.Mkfifo(filepath.Join(data, "wal/control"), 0o600))
	w.run(2, "node-drain-plan", "n1").says("alloc/data/wal/control")
	w.drainJSON("n1").exits(2).says("alloc/data/wal/control").reason("preflight-refused")
	w.plainDrain("n1").exits(1).says("alloc/data/wal/control").reason("preflight-refused")
	w.wantInService(n1, true)
	drain := w.start("node-drain-wait", "-json", "-preflight=off", "n1").says("hangs at the named pipe", "find ")
	_, advice, _ := strings.Cut(drain.text(), "find ")
	advice, _, _ = strings.Cut(advice, "\n")
	w.shell(0, n1.AllocDir(old.ID), "find "+advice)
	wantDisks(drain.exits(0), map[string]string{"db": "verified"})
	w.wantDiskFilled(w.Clients[1], w.live(db)[0].ID)
}
