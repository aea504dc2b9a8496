package e2e

import (
	"encoding/json"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var recording = flag.Bool("record", false, "rewrite the snapshots in judge/testdata for this version of Nomad")

// unrecorded are the keys that would make a snapshot large, or describe the
// machine that it was taken on.
var unrecorded = strings.Fields(`
	Attributes Drivers NodeResources Resources Reserved ReservedResources AllocatedResources HTTPAddr ComputedClass
	Config LogConfig Identity RestartPolicy Constraints Consul ScoreMetaData ClassEligibility
	HostNetworks CgroupParent IdentitySigningKeyID PlanAnnotations`)

// record saves the cluster's state for the judge package's tests, if -record
// is set. It is the servers' own JSON, less empty values and unrecorded keys.
func (w *world) record(name string) {
	w.t.Helper()
	if !*recording {
		return
	}
	get := func(path string, into any) {
		var raw json.RawMessage
		_, err := w.API.Raw().Query(path, &raw, nil)
		w.must(err)
		decoder := json.NewDecoder(strings.NewReader(string(raw)))
		decoder.UseNumber()
		w.must(decoder.Decode(into))
	}
	var lines []string
	jobs := map[any]bool{nil: true}
	each := func(kind, list, item string, keys ...string) {
		var objects []map[string]any
		get(list, &objects)
		for _, object := range objects {
			// Earlier scenes leave their purged jobs' evaluations behind.
			jobs[object["ID"]] = kind == "Job"
			if !jobs[object["JobID"]] {
				continue
			}
			if id := object["ID"].(string); item != "" {
				object = nil
				get(item+id, &object)
			}
			delete(object, "Meta")
			maps.DeleteFunc(object, func(key string, _ any) bool { return len(keys) > 0 && !slices.Contains(keys, key) })
			line, err := json.Marshal(map[string]any{kind: pruned(object)})
			w.must(err)
			lines = append(lines, strings.ReplaceAll(string(line), w.Dir, ""))
		}
	}
	each("Node", "/v1/nodes", "/v1/node/")
	each("Job", "/v1/jobs", "/v1/job/")
	each("Evaluation", "/v1/evaluations", "")
	each("Deployment", "/v1/deployments", "")
	each("Stub", "/v1/allocations", "")
	each("Full", "/v1/allocations", "/v1/allocation/", "ID", "DeploymentID", "Job")
	dir := filepath.Join(root, "command/internal/judge/testdata", w.Version())
	w.must(os.MkdirAll(dir, 0o755))
	w.must(os.WriteFile(filepath.Join(dir, name+".jsonl"), []byte(strings.Join(lines, "\n")+"\n"), 0o644))
}

func pruned(value any) any {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			pruned(item)
		}
	case map[string]any:
		maps.DeleteFunc(value, func(key string, item any) bool {
			if object, ok := pruned(item).(map[string]any); ok && len(object) == 0 {
				return true
			}
			// An unhealthy verdict differs from none, and an empty datacenter from no datacenter.
			meaningful := item != nil && (key == "Healthy" || strings.HasPrefix(key, "dc"))
			return slices.Contains(unrecorded, key) ||
				!meaningful && (item == nil || item == "" || item == false || item == json.Number("0"))
		})
	}
	return value
}
