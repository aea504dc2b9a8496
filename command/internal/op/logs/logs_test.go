package logs

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// output is a task's rotated files, served as Nomad serves them: offsets count
// from the oldest one that is kept.
type output struct {
	mu    sync.Mutex
	files []cluster.LogFrame
}

// keep sets the files, of which the first has the given number.
func (o *output) keep(first int, contents ...string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.files = nil
	for i, text := range contents {
		o.files = append(o.files, cluster.LogFrame{File: fmt.Sprint("main.stdout.", first+i), Data: []byte(text)})
	}
}

func (o *output) serve(w http.ResponseWriter, r *http.Request, _ http.HandlerFunc) {
	o.mu.Lock()
	defer o.mu.Unlock()
	skip, _ := strconv.Atoi(r.FormValue("offset"))
	if r.FormValue("origin") == "end" {
		skip = -skip
		for _, file := range o.files {
			skip += len(file.Data)
		}
	}
	for _, file := range o.files {
		from := min(max(skip, 0), len(file.Data))
		skip -= len(file.Data)
		_ = json.NewEncoder(w).Encode(cluster.LogFrame{File: file.File, Data: file.Data[from:]})
	}
}

func newOutput(t *testing.T) (*output, *cluster.Client) {
	o := &output{}
	server := scripted.New(t)
	server.SetFault(o.serve)
	client, err := cluster.New(cluster.Config{Address: "http://nomad.invalid", Dial: server.Dial})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return o, client
}

func TestEachLineIsStreamedOnceAcrossRotations(t *testing.T) {
	o, client := newOutput(t)
	var got []string
	c := &cursor{
		alloc: &model.Allocation{ID: "a"}, shown: map[string]int64{},
		lines: host.LineWriter{Limit: maxLine, OnLine: func(line string) { got = append(got, line) }},
	}
	for _, step := range []struct {
		first int
		files []string
		want  string
	}{
		{0, []string{"one\ntw"}, "one"},
		{0, []string{"one\ntw"}, ""},
		{0, []string{"one\ntwo\nthr", "ee\n"}, "two three"},
		// The oldest file goes, and the old offset lies beyond the end.
		{1, []string{"ee\nfour\n"}, "four"},
		// Another goes, and the old offset lies within a file that is new.
		{2, []string{"five\nsix\nseven\n"}, "five six seven"},
	} {
		o.keep(step.first, step.files...)
		got = nil
		if _, err := c.advance(t.Context(), client); err != nil || strings.Join(got, " ") != step.want {
			t.Fatalf("with %q: got %q, %v", step.files, got, err)
		}
	}
}

func TestATailHasWholeLines(t *testing.T) {
	long := []string{strings.Repeat("a", 9000), strings.Repeat("b", 9000), strings.Repeat("c", 9000)}
	for name, c := range map[string]struct {
		files []string
		want  []string
	}{
		"empty":            {nil, nil},
		"fewer than asked": {[]string{"one\r\ntwo"}, []string{"one", "two"}},
		"across two files": {[]string{"one\ntwo\nth", "ree\nfour\n"}, []string{"two", "three", "four"}},
		"long lines":       {[]string{"first\n" + strings.Join(long, "\n") + "\n"}, long},
	} {
		o, client := newOutput(t)
		o.keep(0, c.files...)
		got, err := lastLines(t.Context(), client, &model.Allocation{ID: "a"}, "main", cluster.Stdout, 3)
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %.20q, %v", name, got, err)
		}
	}
}
