//go:build unix

package e2e

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// blocks gives the shell and YAML blocks of a page of the manual, by heading.
func (w *world) blocks(page string) map[string]string {
	text, err := os.ReadFile(filepath.Join(root, "website/docs", page))
	w.must(err)
	scripts := map[string]string{}
	heading := ""
	for _, match := range regexp.MustCompile("(?ms)^##+ ([^\n]+)|^```(?:sh|yaml)\n(.*?)^```").FindAllStringSubmatch(string(text),
		-1) {
		if match[1] != "" {
			heading = match[1]
		} else {
			scripts[heading] += match[2]
		}
	}
	return scripts
}

// guide is blocks for a test that fails if it leaves any of them unused.
func (w *world) guide(page string) func(heading string) string {
	scripts := w.blocks(page)
	unused := maps.Clone(scripts)
	w.t.Cleanup(func() {
		if len(unused) > 0 && !w.t.Failed() {
			w.t.Errorf("%s: never run: %q", page, slices.Sorted(maps.Keys(unused)))
		}
	})
	return func(heading string) string {
		delete(unused, heading)
		if scripts[heading] == "" {
			w.t.Errorf("%s has no commands under %q", page, heading)
		}
		return scripts[heading]
	}
}

// stub writes a program that scripts find both on their PATH and in their directory.
func (w *world) stub(name, script string) {
	w.must(os.WriteFile(filepath.Join(w.Dir, name), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
}

// shellScript starts a script that finds nomad, nomad-ext and the stubs on its PATH.
func (w *world) shellScript(text string, args ...string) *process {
	bin := w.t.TempDir()
	w.must(os.Symlink(w.Binary, filepath.Join(bin, "nomad")))
	w.must(os.Symlink(binary, filepath.Join(bin, "nomad-ext")))
	p := w.with("PATH="+bin+":"+w.Dir+":"+os.Getenv("PATH")).command("sh", append([]string{"-c", text, "sh"}, args...)...)
	p.cmd.Dir = w.Dir
	return p.start()
}

func TestGuides(t *testing.T) {
	w := newWorld(t, 2)
	w.needsLedger()
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	web := testcluster.ServiceJob("web", 1)
	w.place(web, n1)

	w.sub("spot instances", func(w *world) {
		var given atomic.Bool
		var asked atomic.Int32
		provider := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			switch {
			case r.Method == http.MethodPut && r.URL.Path == "/token":
				_, _ = out.Write([]byte("session"))
			case r.Header.Get("X-aws-ec2-metadata-token") != "session":
				out.WriteHeader(http.StatusUnauthorized)
			case !given.Load():
				asked.Add(1)
				out.WriteHeader(http.StatusNotFound)
			}
		}))
		defer provider.Close()
		script := w.guide("spot-instances.md")("The watcher")
		if strings.Contains(script, "://") {
			w.t.Fatal("the watcher must have no address of its own")
		}
		w.with("NOTICE_URL=").shellScript(script).says("NOTICE_URL")

		watcher := w.with("NOMAD_ADDR="+n1.Addr, "NOTICE_URL="+provider.URL+"/notice",
			"TOKEN_URL="+provider.URL+"/token").shellScript(script)
		w.await("a second look for the notice", func() bool { return asked.Load() >= 2 })
		w.wantInService(n1, true)
		given.Store(true)
		watcher.exits(0)
		w.wantEmpty(n1)
		w.wantHealthy(web, 1)
	})

	w.sub("scripting", func(w *world) {
		guide := w.guide("scripting.md")
		branch := guide("Branch on the exit code")
		reasons := guide("Read the reasons")
		w.setEligible(n1, false)
		w.shellScript(branch, "absent", "echo", "maintained").exits(1).omits("maintained")
		w.shellScript(reasons, "absent").exits(1).says("not-found\t")

		w.shellScript(branch, "n2", "echo", "maintained").exits(2).says("no room").omits("maintained")
		w.wantInService(n2, true)
		w.await("the service to be on n2", func() bool { return len(w.live(web)) == 1 })

		w.setEligible(n1, true)
		w.shellScript(branch, "n2", "sh", "-c", "nomad node status -json "+n2.NodeID).exits(0).says(`"ineligible"`)
		w.wantInService(n2, true)
		if w.wantHealthy(web, 1)[0].NodeID != n1.NodeID {
			w.t.Fatal("the service did not move")
		}
		w.shellScript(reasons, "n2").exits(0)
	})
}
