package cluster

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

func TestServersAtLeastDuringAnUpgrade(t *testing.T) {
	for members, want := range map[string]bool{
		"alive here 1.11.0, alive here 2.0.1":        true,
		"alive here 1.11.3+ent":                      true,
		"alive here 1.11.3, alive here 1.9.7":        false,
		"alive here 1.9.7, alive here 1.11.3":        false,
		"alive here 1.11.3, left here 1.9.7":         true,
		"alive here 1.11.3, alive elsewhere 1.3.0":   true,
		"alive elsewhere 1.11.3, failed here 1.11.3": false,
		"alive here unknown":                         false,
	} {
		bubble(t, members, Config{}, func(t *testing.T, r *rig) {
			var list []string
			for member := range strings.SplitSeq(members, ", ") {
				f := strings.Fields(member)
				list = append(list, fmt.Sprintf(`{"Status":%q,"Tags":{"region":%q,"build":%q}}`, f[0], f[1], f[2]))
			}
			r.Set("/v1/agent/members", json.RawMessage(`{"ServerRegion":"here","Members":[`+strings.Join(list, ",")+`]}`))
			if got, err := r.client.ServersAtLeast(t.Context(), 1, 11); err != nil || got != want {
				t.Errorf("got %t, %v", got, err)
			}
		})
	}
}

func TestAJobWithHolesIsNotTakenIn(t *testing.T) {
	for _, groups := range []string{`[null]`, `[{"Name":"g"},null]`, `[{"Name":"g","Tasks":[null]}]`} {
		bubble(t, groups, Config{RetryFor: time.Minute}, func(t *testing.T, r *rig) {
			job := `{"ID":"j","TaskGroups":` + groups + `}`
			allocation := `{"ID":"a","TaskGroup":"g","Job":` + job + `}`
			r.Set("/v1/job/j", json.RawMessage(job))
			r.Set("/v1/job/j/versions", json.RawMessage(`{"Versions":[`+job+`]}`))
			r.Set("/v1/allocation/a", json.RawMessage(allocation))
			r.Set("/v1/node/n/allocations", json.RawMessage(`[`+allocation+`]`))
			key := model.JobKey{Namespace: "default", ID: "j"}
			errs := map[string]error{}
			_, errs["job"] = r.client.Job(t.Context(), key)
			_, errs["versions"] = r.client.JobVersions(t.Context(), key)
			_, errs["allocation"] = r.client.Allocation(t.Context(), "a")
			_, errs["node"] = r.client.NodeAllocations(t.Context(), "n")
			for read, err := range errs {
				if !Is(err, Unreachable) || !strings.Contains(err.Error(), errMalformed.Error()) {
					t.Errorf("%s: got %v", read, err)
				}
			}
		})
	}
}

func answerAlways(r *rig, status int, body string) {
	r.SetFault(func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) { http.Error(w, body, status) })
}

func TestAWriteForWhatWasPurgedIsNeedless(t *testing.T) {
	bubble(t, "purged", Config{RetryFor: time.Minute}, func(t *testing.T, r *rig) {
		answerAlways(r, http.StatusInternalServerError, "job not found")
		if err := r.client.Write().Reschedule(t.Context(), model.JobKey{ID: "j"}); err != nil {
			t.Error(err)
		}
		answerAlways(r, http.StatusInternalServerError, "rpc error: deployment not found")
		if err := r.client.Write().FailDeployment(t.Context(), &model.Deployment{ID: "d"}); err != nil {
			t.Error(err)
		}
	})
}

func TestTheCauseAfterALongPathIsRead(t *testing.T) {
	bubble(t, "long", Config{RetryFor: time.Minute}, func(t *testing.T, r *rig) {
		answerAlways(r, http.StatusInternalServerError, "open "+strings.Repeat("/folder", 100)+": no such file or directory")
		if _, err := r.client.readDirectory(t.Context(), "a", "/", 0); !FileTrouble(err) {
			t.Errorf("got %v", err)
		}
	})
}

// serveJobs answers for one allocation in each of some jobs, and applies a list's
// filter and namespace as Nomad does. The token may not read namespace "secret".
func serveJobs(keys []model.JobKey) func(http.ResponseWriter, *http.Request, http.HandlerFunc) {
	return func(w http.ResponseWriter, r *http.Request, _ http.HandlerFunc) {
		namespace := r.FormValue("namespace")
		if namespace == "secret" {
			http.Error(w, "Permission denied", http.StatusForbidden)
			return
		}
		_, pattern, _ := strings.Cut(strings.TrimSuffix(r.FormValue("filter"), "`"), "`")
		filter := regexp.MustCompile(pattern)
		list := []model.Allocation{}
		for _, key := range keys {
			asked := r.URL.Path == "/v1/job/"+key.ID+"/allocations" || (r.URL.Path == "/v1/allocations" && filter.MatchString(key.ID))
			if asked && key.Namespace != "secret" && (namespace == AllNamespaces || namespace == key.Namespace) {
				list = append(list, model.Allocation{ID: key.String(), Namespace: key.Namespace, JobID: key.ID, ModifyIndex: 1})
			}
		}
		w.Header().Set("X-Nomad-Index", "5")
		w.Header().Set("X-Nomad-LastContact", "0")
		_ = json.NewEncoder(w).Encode(list)
	}
}

func TestManyJobsAreReadInBulk(t *testing.T) {
	// So many long IDs need several filters, and one ID is in two namespaces.
	keys := []model.JobKey{{Namespace: "prod", ID: "a.b"}, {Namespace: "default", ID: "a.b"}, {Namespace: "default", ID: "x`|y"}}
	for i := range 200 {
		keys = append(keys, model.JobKey{Namespace: "default", ID: fmt.Sprintf("%060d", i)})
	}
	bubble(t, "each gets its own", Config{}, func(t *testing.T, r *rig) {
		r.SetFault(serveJobs(append([]model.JobKey{{Namespace: "other", ID: "a.b"}}, keys...)))
		empty := model.JobKey{Namespace: "default", ID: "empty"}
		jobs, err := r.client.NewView().WatchJobAllocations(t.Context(), append([]model.JobKey{empty}, keys...))
		if err != nil || len(jobs) != len(keys)+1 || len(jobs[empty]) > 0 {
			t.Fatalf("got %d jobs, %v", len(jobs), err)
		}
		for _, key := range keys {
			if len(jobs[key]) != 1 || jobs[key][0].ID != key.String() {
				t.Errorf("job %s has %v", key, jobs[key])
			}
		}
		if got := fmt.Sprint(r.Requests()[1:]); got != "[GET /v1/allocations GET /v1/allocations GET /v1/job/empty/allocations]" {
			t.Errorf("the requests were %s", got)
		}
	})
	bubble(t, "a hidden job is not taken for an empty one", Config{}, func(t *testing.T, r *rig) {
		all := append([]model.JobKey{{Namespace: "secret", ID: "db"}}, keys...)
		r.SetFault(serveJobs(all))
		if _, err := r.client.NewView().WatchJobAllocations(t.Context(), all); !Is(err, Denied) {
			t.Fatalf("got %v", err)
		}
	})
}
