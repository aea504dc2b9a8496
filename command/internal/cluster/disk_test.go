package cluster

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// files answers listings from a tree, in which directories end in a slash.
func files(tree ...string) scripted.Fault {
	return func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if !strings.Contains(r.URL.Path, "/fs/ls/") {
			serve(w, r)
			return
		}
		dir := r.FormValue("path")
		entries := []model.File{}
		exists := dir == "."
		for _, name := range tree {
			exists = exists || name == dir+"/"
			if path.Dir(path.Clean(name)) == dir {
				entries = append(entries, model.File{Name: path.Base(name), IsDir: strings.HasSuffix(name, "/")})
			}
		}
		if !exists {
			http.Error(w, "open "+dir+": no such file or directory", http.StatusNotFound)
			return
		}
		_ = json.NewEncoder(w).Encode(entries)
	}
}

// unlistable makes a directory that its parent shows impossible to find.
func unlistable(dir string, fault scripted.Fault) scripted.Fault {
	return func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if r.FormValue("path") == dir {
			http.Error(w, "open /a/"+dir+": no such file or directory", http.StatusNotFound)
			return
		}
		fault(w, r, serve)
	}
}

func onListings(fault scripted.Fault) scripted.Fault {
	return func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if strings.Contains(r.URL.Path, "/fs/ls/") {
			fault(w, r, serve)
		} else {
			serve(w, r)
		}
	}
}

func TestListDisk(t *testing.T) {
	group := &model.TaskGroup{Tasks: []*model.Task{{Name: "main"}, {Name: "never-started"}}}
	alloc := &model.Allocation{
		ID: "a", TaskStates: map[string]model.TaskState{"main": {StartedAt: time.Unix(1, 0)}, "never-started": {}},
	}
	whole := []string{"alloc/", "alloc/data/", "alloc/data/f", "main/", "main/local/"}
	wide := whole
	for i := range 2 * maxListedDirs {
		wide = append(wide, fmt.Sprintf("alloc/data/%d/", i))
	}
	for name, c := range map[string]struct {
		fault   scripted.Fault
		lasts   time.Duration
		want    model.ListingFault
		partial bool
	}{
		"whole": {fault: files(whole...)},
		"wide":  {fault: files(wide...), partial: true},
		"a name that is not UTF-8": {
			fault:   unlistable("alloc/data/donn\uFFFDes", files(append(whole[:len(whole):len(whole)], "alloc/data/donn\uFFFDes/")...)),
			partial: true,
		},
		"deleted":                     {fault: files(), want: model.ListingGone},
		"data being deleted":          {fault: files("alloc/", "main/", "main/local/"), want: model.ListingGone},
		"local being deleted":         {fault: files("alloc/", "alloc/data/", "main/"), want: model.ListingGone},
		"collected":                   {fault: onListings(scripted.Status(404, `Unknown allocation "a"`)), want: model.ListingGone},
		"no read-fs":                  {fault: onListings(scripted.Status(403, "Permission denied")), want: model.ListingDenied},
		"client away":                 {fault: onListings(scripted.Status(404, "No path to node")), want: model.ListingUnreachable},
		"client reconnecting":         {fault: onListings(scripted.Status(404, "No path to node")), lasts: 8 * time.Second},
		"our outage, just too long":   {fault: scripted.Status(502, ""), lasts: forwarded/2 + time.Millisecond},
		"our outage, for minutes":     {fault: scripted.Status(502, ""), lasts: 3 * time.Minute},
		"our connection is swallowed": {fault: scripted.Silence, lasts: time.Second},
	} {
		bubble(t, name, Config{}, func(t *testing.T, r *rig) {
			r.SetFault(c.fault)
			if c.lasts > 0 {
				time.AfterFunc(c.lasts, func() { r.SetFault(files(whole...)) })
			}
			listing, err := r.client.ListDisk(t.Context(), alloc, group, false)
			if err != nil || listing.Fault != c.want || listing.Partial != c.partial {
				t.Fatalf("%+v, %v", listing, err)
			}
			if _, found := listing.Files["alloc/data/f"]; found != (c.want == "") || (c.partial && len(r.Requests()) > maxListedDirs+5) {
				t.Errorf("%+v after %d requests", listing, len(r.Requests()))
			}
		})
	}
}
