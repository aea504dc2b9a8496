package cluster

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// manyJobs serves one allocation for each of 40 jobs, with the table's index as
// Nomad does. Its blocking queries always time out.
type manyJobs struct {
	mu       sync.Mutex
	index    uint64
	changed  uint64
	scans    int
	keys     []model.JobKey
	subjects []verdict.Subject
}

func (m *manyJobs) serve(w http.ResponseWriter, r *http.Request, _ http.HandlerFunc) {
	if r.FormValue("index") != "" && Sleep(r.Context(), watchWait) != nil {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	list := []model.Allocation{}
	for i, key := range m.keys {
		if r.URL.Path == "/v1/allocations" || strings.Contains(r.URL.Path, "/"+key.ID+"/") {
			a := model.Allocation{ID: key.ID, Namespace: key.Namespace, JobID: key.ID, ModifyIndex: 1}
			if i == len(m.keys)-1 {
				a.ModifyIndex += m.changed
			}
			list = append(list, a)
		}
	}
	if len(list) > 1 {
		m.scans++
	}
	w.Header().Set("X-Nomad-Index", fmt.Sprint(m.index))
	w.Header().Set("X-Nomad-LastContact", "0")
	_ = json.NewEncoder(w).Encode(list)
}

func (m *manyJobs) edit(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

func TestSweepsOfManyJobs(t *testing.T) {
	for name, c := range map[string]struct {
		busy      bool
		mostScans int
		slowest   time.Duration
	}{
		"a quiet cluster is not scanned":   {false, 1, sweepEvery},
		"a busy cluster is scanned seldom": {true, 23, calmSweep},
	} {
		bubble(t, name, Config{}, func(t *testing.T, r *rig) {
			m := &manyJobs{index: 10}
			for i := range 40 {
				key := model.JobKey{Namespace: "default", ID: fmt.Sprint("job", i)}
				m.keys = append(m.keys, key)
				m.subjects = append(m.subjects, verdict.AboutGroup(key, ""))
			}
			r.SetFault(m.serve)
			view := r.client.NewView()
			round := func() (seen bool) {
				if c.busy {
					m.edit(func() { m.index++ })
				}
				if err := view.Wait(t.Context(), Interest{Subjects: m.subjects}); err != nil {
					t.Fatal(err)
				}
				jobs, err := view.WatchJobAllocations(t.Context(), m.keys)
				if err != nil {
					t.Fatal(err)
				}
				return jobs[m.keys[len(m.keys)-1]][0].ModifyIndex > 1
			}
			if _, err := view.WatchJobAllocations(t.Context(), m.keys); err != nil {
				t.Fatal(err)
			}
			for start := time.Now(); time.Since(start) < 10*time.Minute; {
				round()
			}
			m.edit(func() {
				if m.scans > c.mostScans || (!c.busy && len(r.Requests()) > 150) {
					t.Errorf("%d scans and %d requests in ten minutes", m.scans, len(r.Requests()))
				}
				m.index++
				m.changed++
			})
			for start := time.Now(); !round(); {
				if time.Since(start) >= c.slowest {
					t.Fatalf("a change that no watch covers was not seen in %s", time.Since(start))
				}
			}
		})
	}
}
