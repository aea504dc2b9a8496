package observe

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// crowdedNode serves a node "n" with 30 batch runs that have succeeded. The first
// still has its claim on a CSI volume. An old server knows no "any" in a filter.
func crowdedNode(t *testing.T, old bool, plugins map[string]model.CSIPlugin) *scripted.Server {
	server := scripted.New(t)
	server.Set("/v1/node/n", model.Node{ID: "n", SchedulingEligibility: model.Ineligible, CSINodePlugins: plugins})
	server.Set("/v1/evaluations", []model.Evaluation{})
	server.Set("/v1/volume/csi/v", model.CSIVolume{ID: "v", WriteAllocs: map[string]*struct{}{"run0": nil}})
	var runs []model.Allocation
	for i := range 30 {
		a := model.Allocation{
			ID: fmt.Sprint("run", i), NodeID: "n", JobID: fmt.Sprint("job", i), JobType: model.Batch, TaskGroup: "g",
			DesiredStatus: model.DesiredRun, ClientStatus: model.ClientComplete,
		}
		runs = append(runs, a)
		group := &model.TaskGroup{Name: "g"}
		if i == 0 {
			group.Volumes = map[string]model.Volume{"data": {Type: "csi", Source: "v"}}
		}
		a.Job = &model.Job{ID: a.JobID, Type: a.JobType, TaskGroups: []*model.TaskGroup{group}}
		server.Set("/v1/allocation/"+a.ID, a)
	}
	server.SetFault(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if r.URL.Path != "/v1/allocations" {
			serve(w, r)
			return
		}
		list := runs
		switch filter := r.FormValue("filter"); {
		case strings.Contains(filter, "any ") && old:
			http.Error(w, "failed to read filter expression", http.StatusBadRequest)
			return
		case strings.Contains(filter, "any "):
			list = runs[:1]
		case strings.Contains(filter, `ClientStatus != "complete"`):
			list = runs[:0]
		}
		w.Header().Set("X-Nomad-Index", "5")
		w.Header().Set("X-Nomad-LastContact", "0")
		_ = json.NewEncoder(w).Encode(list)
	})
	return server
}

func TestAFinishedRunOnACrowdedNodeKeepsItsClaim(t *testing.T) {
	for name, c := range map[string]struct {
		old           bool
		plugins       map[string]model.CSIPlugin
		claims, reads int
	}{
		"the server picks the users out": {claims: 1, reads: 1},
		"an old server":                  {old: true, plugins: map[string]model.CSIPlugin{"p": {}}, claims: 1, reads: 30},
		"an old server without a plugin": {old: true},
	} {
		t.Run(name, func(t *testing.T) {
			server := crowdedNode(t, c.old, c.plugins)
			client, err := cluster.New(cluster.Config{Address: "nomad.invalid", Dial: server.Dial})
			if err != nil {
				t.Fatal(err)
			}
			defer client.Close()
			storage := NewStorage("n", 0)
			// A guarded drain looks through several observers in turn.
			for range 2 {
				snapshot, err := storage.Read(t.Context(), New(client))
				if err != nil || len(snapshot.Uses) != c.claims || (c.claims > 0 && snapshot.Uses[0].Claimant() == nil) {
					t.Fatalf("got %+v, %v", snapshot.Uses, err)
				}
			}
			if reads := strings.Count(fmt.Sprint(server.Requests()), "/v1/allocation/"); reads != c.reads {
				t.Errorf("%d runs were read in full, not %d", reads, c.reads)
			}
		})
	}
}
