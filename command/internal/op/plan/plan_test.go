package plan

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/dev/scripted"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/fit"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// service is a job with a group "g", as Nomad would give it back.
func service(namespace, id, driver string, change func(*api.Job, *api.TaskGroup)) *api.Job {
	job := api.NewServiceJob(id, id, "global", 50).AddDatacenter("dc1")
	job.Namespace = &namespace
	job.AddTaskGroup(api.NewTaskGroup("g", 1).AddTask(api.NewTask("main", driver)))
	if change != nil {
		change(job, job.TaskGroups[0])
	}
	job.Canonicalize()
	return job
}

// leaving gives a planner for a node "n1" that has these jobs' every allocation.
func leaving(t *testing.T, jobs ...*api.Job) *planner {
	node := &model.Node{ID: "n1", HostVolumes: map[string]struct{ ID string }{"dynamic": {ID: "v1"}, "static": {}}}
	p := &planner{request: Request{Nodes: []*model.Node{node}}, hosts: map[string]*model.Node{}, denied: map[string]bool{}}
	for _, job := range jobs {
		text, err := json.Marshal(job)
		spec := &cluster.Specification{}
		if err != nil || json.Unmarshal(text, spec) != nil {
			t.Fatal("the job does not survive JSON", err)
		}
		var allocations []*model.Allocation
		for _, group := range job.TaskGroups {
			for i := range *group.Count {
				allocations = append(allocations, &model.Allocation{
					Name: fmt.Sprintf("%s.%s[%d]", *job.ID, *group.Name, i), Namespace: *job.Namespace, JobID: *job.ID, TaskGroup: *group.Name,
					NodeID: "n1", JobType: model.Service, Job: spec.Outline,
				})
			}
		}
		groups, err := p.sortIntoGroups(t.Context(), spec, allocations, false)
		if err != nil {
			t.Fatal(err)
		}
		p.groups = append(p.groups, groups...)
	}
	return p
}

func constraintsOf(group *api.TaskGroup) (texts []string) {
	for _, c := range group.Constraints {
		texts = append(texts, text(c))
	}
	return texts
}

func TestTheStandInCarriesNothingSecret(t *testing.T) {
	p := leaving(t, service("default", "a", "docker", func(job *api.Job, group *api.TaskGroup) {
		job.SetMeta("k", "hunter2")
		group.SetMeta("k", "hunter2")
		group.Tasks[0].SetConfig("password", "hunter2").Env = map[string]string{"K": "hunter2"}
		group.Tasks[0].Templates = []*api.Template{{EmbeddedTmpl: new("hunter2")}}
		group.Tasks[0].Resources = &api.Resources{MemoryMB: new(777)}
	}))
	sent, err := json.Marshal(p.standIn(p.groups, "scratch").job)
	if err != nil || strings.Contains(string(sent), "hunter2") || !strings.Contains(string(sent), `"MemoryMB":777`) {
		t.Errorf("%s, %v", sent, err)
	}
}

func TestEachGroupKeepsItsOwnDatacentersAndPool(t *testing.T) {
	p := leaving(t,
		service("default", "a", "exec", func(job *api.Job, _ *api.TaskGroup) { job.Datacenters = []string{"eu.*"} }),
		service("default", "b", "exec", func(job *api.Job, _ *api.TaskGroup) { job.NodePool = new("gpu") }))
	job := p.standIn(p.groups, "default").job
	if *job.NodePool != allPools || !slices.Equal(job.Datacenters, []string{"dc1", "eu.*"}) {
		t.Errorf("pool %q and datacenters %q", *job.NodePool, job.Datacenters)
	}
	pattern := regexp.MustCompile(job.TaskGroups[0].Constraints[0].RTarget)
	for datacenter, want := range map[string]bool{"eu.west": true, "europe": false, "dc1": false, "xeu.west": false} {
		if pattern.MatchString(datacenter) != want {
			t.Errorf("%s should match %q: %t", pattern, datacenter, want)
		}
	}
	if got := constraintsOf(job.TaskGroups[1]); !slices.Contains(got, "${node.pool} = gpu") {
		t.Errorf("the second group has only %q", got)
	}
}

func TestDistinctRulesCountTheAllocationsThatStay(t *testing.T) {
	p := leaving(t, service("default", "a", "exec", func(_ *api.Job, group *api.TaskGroup) {
		group.Constrain(api.NewConstraint("", api.ConstraintDistinctHosts, "true"))
		group.Constrain(api.NewConstraint("${meta.rack}", api.ConstraintDistinctProperty, "2"))
	}))
	for id, rack := range map[string]string{"n2": "full", "n3": "full", "n4": "half"} {
		p.hosts[id] = &model.Node{ID: id, Meta: map[string]string{"rack": rack}}
		p.groups[0].neighbours = append(p.groups[0].neighbours, &model.Allocation{NodeID: id, TaskGroup: "g"})
	}
	p.groups[0].neighbours = append(p.groups[0].neighbours, &model.Allocation{NodeID: "n5", TaskGroup: "other"})
	got := constraintsOf(p.standIn(p.groups, "default").job.TaskGroups[0])
	for constraint, want := range map[string]bool{
		text(notOn("n4")): true, text(notOn("n5")): false, "${meta.rack} != full": true, "${meta.rack} != half": false,
	} {
		if slices.Contains(got, constraint) != want {
			t.Errorf("%q should have %q: %t", got, constraint, want)
		}
	}
}

func withVolume(volume api.VolumeRequest, count int) func(*api.Job, *api.TaskGroup) {
	return func(_ *api.Job, group *api.TaskGroup) {
		group.Count = &count
		group.Volumes = map[string]*api.VolumeRequest{"v": &volume}
	}
}

func TestHowVolumesAreAskedFor(t *testing.T) {
	for name, c := range map[string]struct {
		volume api.VolumeRequest
		// own and foreign are the sources asked for in its namespace, and in another.
		own, foreign string
	}{
		"static": {api.VolumeRequest{Type: "host", Source: "static"}, "[static]", "[static]"},
		"static per allocation": {api.VolumeRequest{Type: "host", Source: "disk", PerAlloc: true},
			"[disk[0] disk[1]]", "[disk[0] disk[1]]"},
		"dynamic": {api.VolumeRequest{Type: "host", Source: "dynamic"}, "[dynamic]", "[]"},
		"CSI": {api.VolumeRequest{Type: "csi", Source: "ebs", AccessMode: "single-node-writer", PerAlloc: true},
			"[ebs[0] ebs[1]]", "[]"},
	} {
		p := leaving(t, service("own", "a", "exec", withVolume(c.volume, 2)))
		for namespace, want := range map[string]string{"own": c.own, "foreign": c.foreign} {
			var sources []string
			for _, group := range p.standIn(p.groups, namespace).job.TaskGroups {
				for _, volume := range group.Volumes {
					sources = append(sources, volume.Source)
					if volume.PerAlloc || volume.ReadOnly != (volume.Type == "csi") {
						t.Errorf("%s: it asks for %+v", name, volume)
					}
				}
			}
			if fmt.Sprint(sources) != want {
				t.Errorf("%s in namespace %s: %v, want %s", name, namespace, sources, want)
			}
		}
	}
}

func TestAFailureIsExplainedInTheJobsOwnTerms(t *testing.T) {
	exclusion := text(notOn("n1"))
	for name, c := range map[string]struct {
		metric model.Metric
		says   string
		tie    judge.Tie
	}{
		"no other node": {model.Metric{NodesEvaluated: 1, ConstraintFiltered: map[string]int{exclusion: 1}},
			"No eligible node", judge.NotTied},
		"no room": {model.Metric{
			NodesEvaluated: 3, ConstraintFiltered: map[string]int{"ours": 1}, DimensionExhausted: map[string]int{"memory": 1},
		}, "memory", judge.NotTied},
		"its rule": {model.Metric{NodesEvaluated: 2, ConstraintFiltered: map[string]int{exclusion: 1, "ours": 1}},
			"theirs", judge.TiedByRules},
		"a dummy port": {model.Metric{
			NodesEvaluated: 1, NodesExhausted: 1, DimensionExhausted: map[string]int{"port " + apartLabel: 1},
		}, "distinct_hosts", judge.TiedByRules},
		"its volume": {model.Metric{NodesEvaluated: 1, ConstraintFiltered: map[string]int{"missing compatible host volumes": 1}},
			"volumes", judge.TiedByVolume},
	} {
		refusal := explain(&c.metric, &api.TaskGroup{}, map[string]string{"ours": "theirs"}, map[string]bool{exclusion: true})
		said := strings.Join(refusal.Lines, "\n")
		if refusal.Tie != c.tie || !strings.Contains(said, c.says) ||
			regexp.MustCompile(`unique\.id|"ours"|`+apartLabel).MatchString(said) {
			t.Errorf("%s: tie %d, and %q", name, refusal.Tie, said)
		}
	}
}

// scheduler answers plans. It has room for all but the driver "huge".
type scheduler struct {
	// allowed gives each namespace's drivers. One that has none denies the token.
	allowed map[string][]string
	// objects holds the answers to other requests, by path.
	objects map[string]string

	mu    sync.Mutex
	plans int
	last  *api.Job
}

func (s *scheduler) serve(w http.ResponseWriter, r *http.Request, _ http.HandlerFunc) {
	if r.URL.Path == "/v1/namespaces" {
		fmt.Fprint(w, `[{"Name": "a"}, {"Name": "b"}, {"Name": "scratch"}]`)
		return
	}
	if answer, known := s.objects[r.URL.Path]; known {
		fmt.Fprint(w, answer)
		return
	}
	var request api.JobPlanRequest
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		http.Error(w, "not known here", http.StatusForbidden)
		return
	}
	s.mu.Lock()
	s.plans++
	s.last = request.Job
	s.mu.Unlock()
	allowed := s.allowed[*request.Job.Namespace]
	result := cluster.PlanResult{FailedTGAllocs: map[string]*model.Metric{}}
	result.Annotations.DesiredTGUpdates = map[string]cluster.GroupUpdates{"g0": {}}
	for _, group := range request.Job.TaskGroups {
		switch driver := group.Tasks[0].Driver; {
		case allowed == nil:
			http.Error(w, "Permission denied", http.StatusForbidden)
			return
		case group.Tasks[0].Vault != nil:
			http.Error(w, "1 error occurred: Vault used in the job but missing Vault token", http.StatusInternalServerError)
			return
		case !slices.Contains(allowed, driver):
			http.Error(w, "1 error occurred: used task driver is not allowed in namespace", http.StatusInternalServerError)
			return
		case driver == "huge":
			result.FailedTGAllocs[*group.Name] = &model.Metric{NodesEvaluated: 1, NodesExhausted: 1}
		case driver == "absent":
			result.FailedTGAllocs[*group.Name] = &model.Metric{}
		}
	}
	_ = json.NewEncoder(w).Encode(result)
}

func (s *scheduler) connect(t *testing.T, p *planner) {
	server := scripted.New(t)
	server.SetFault(s.serve)
	client, err := cluster.New(cluster.Config{Address: "http://nomad.invalid", Dial: server.Dial})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	p.client = client
}

// ask runs a planner's trials, and gives each group's status.
func (s *scheduler) ask(t *testing.T, p *planner) (statuses []fit.Status, err error) {
	s.connect(t, p)
	if err := errors.Join(p.tryTogether(t.Context()), p.countAttachments(t.Context())); err != nil {
		return nil, err
	}
	p.snapshot.Checks = map[model.JobKey]fit.Trial{}
	for _, g := range p.groups {
		p.snapshot.Groups = append(p.snapshot.Groups, g.displaced)
		p.snapshot.Checks[g.displaced.Subject.JobKey()] = fit.Trial{Failed: map[verdict.Subject]*fit.Refusal{}}
	}
	_, fits := fit.Plan(p.snapshot, fit.Goal{})
	for _, g := range fits {
		statuses = append(statuses, g.Status)
	}
	return statuses, nil
}

func TestOneNamespacesRulesDoNotSwitchThePlanOff(t *testing.T) {
	both := []string{"exec", "huge"}
	for name, c := range map[string]struct {
		allowed map[string][]string
		want    []fit.Status
	}{
		"the second admits both": {map[string][]string{"a": {"exec"}, "b": both}, []fit.Status{fit.Fits, fit.DoesNotFit}},
		"only a third admits both": {map[string][]string{"a": {"exec"}, "b": {"huge"}, "scratch": both},
			[]fit.Status{fit.Fits, fit.DoesNotFit}},
		"only a third is open to us": {map[string][]string{"scratch": both}, []fit.Status{fit.Fits, fit.DoesNotFit}},
		"none admits both":           {map[string][]string{"a": {"exec"}, "b": {"huge"}}, []fit.Status{fit.Unsure, fit.DoesNotFit}},
		"one cannot be planned":      {map[string][]string{"b": {"huge"}}, []fit.Status{fit.Unsure, fit.DoesNotFit}},
		"none is open to us":         {},
	} {
		got, err := (&scheduler{allowed: c.allowed}).ask(t,
			leaving(t, service("a", "web", "exec", nil), service("b", "db", "huge", nil)))
		if !slices.Equal(got, c.want) || cluster.Is(err, cluster.Denied) != (c.want == nil) {
			t.Errorf("%s: %q and %v, want %q", name, got, err, c.want)
		}
	}
}

func TestHowManyPlansAreSent(t *testing.T) {
	for name, c := range map[string]struct {
		drivers  []string
		roomOnly bool
		want     int
	}{
		"one group":               {drivers: []string{"exec"}, want: 1},
		"a few":                   {drivers: []string{"exec", "huge"}, want: manyTrials},
		"many, with ample room":   {drivers: slices.Repeat([]string{"exec"}, fewGroups+1), want: 1},
		"many, without":           {drivers: slices.Repeat([]string{"huge"}, fewGroups+1), want: 1 + someTrials},
		"a few, before each move": {drivers: []string{"exec", "exec"}, roomOnly: true, want: quickTrials},
		"no node suits any":       {drivers: []string{"absent", "absent"}, want: 1},
		"no room for any":         {drivers: []string{"huge", "huge"}, want: manyTrials},
	} {
		var jobs []*api.Job
		for i, driver := range c.drivers {
			jobs = append(jobs, service("a", fmt.Sprint("job", i), driver, nil))
		}
		p := leaving(t, jobs...)
		p.request.RoomOnly = c.roomOnly
		s := &scheduler{allowed: map[string][]string{"a": c.drivers}}
		if _, err := s.ask(t, p); err != nil || s.plans != c.want {
			t.Errorf("%s: %d plans and %v, want %d", name, s.plans, err, c.want)
		}
	}
}

func TestVolumesThatOnePlanCannotCount(t *testing.T) {
	node := func(zone string, limit int) string {
		return fmt.Sprintf(`{"CSINodePlugins": {"ebs": {"Healthy": true, "NodeInfo": {"MaxVolumes": `+
			`%d, "AccessibleTopology": {"Segments": {"zone": %q, "os": "linux"}}}}}}`, limit, zone)
	}
	for name, c := range map[string]struct {
		limit  int
		hidden bool
		// carriers are the nodes to which the second namespace's group is held.
		carriers string
		want     []fit.Status
	}{
		"the nodes that reach it":      {limit: 2, carriers: "n2", want: []fit.Status{fit.Fits, fit.Fits}},
		"they can attach only one":     {limit: 1, carriers: "n2", want: []fit.Status{fit.Unsure, fit.Unsure}},
		"the volume is hidden from us": {limit: 2, hidden: true, want: []fit.Status{fit.Fits, fit.Unsure}},
	} {
		s := &scheduler{allowed: map[string][]string{"a": {"exec"}}, objects: map[string]string{
			"/v1/nodes": `[{"ID": "n1"}, {"ID": "n2"}, {"ID": "n3"}, {"ID": "n4"}]`, "/v1/node/n2/allocations": `[]`,
			"/v1/node/n1": node("east", c.limit), "/v1/node/n2": node("east", c.limit),
			"/v1/node/n3": node("west", c.limit), "/v1/node/n4": `{}`,
			"/v1/volume/csi/v": `{"PluginID": "ebs", "Schedulable": true, "Topologies": [null, {"Segments": {"zone": "east"}}]}`,
		}}
		if c.hidden {
			delete(s.objects, "/v1/volume/csi/v")
		}
		volume := withVolume(api.VolumeRequest{Type: "csi", Source: "v"}, 1)
		got, err := s.ask(t, leaving(t, service("a", "first", "exec", volume), service("b", "second", "exec", volume)))
		if err != nil || !slices.Equal(got, c.want) {
			t.Fatalf("%s: %q and %v, want %q", name, got, err, c.want)
		}
		var carriers string
		for _, constraint := range s.last.LookupTaskGroup("g1").Constraints {
			carriers = constraint.RTarget
		}
		if carriers != c.carriers {
			t.Errorf("%s: it is held to %q, want %q", name, carriers, c.carriers)
		}
	}
}

func TestTheInstancesThatStayOnAClosedNodeNeedNoRoom(t *testing.T) {
	// One of three leaves, and the plan of their job displaces them all.
	for unplaced, want := range map[int]bool{2: false, 3: true} {
		p := leaving(t, service("a", "db", "exec", withVolume(api.VolumeRequest{Type: "csi", Source: "v"}, 1)))
		subject := p.groups[0].displaced.Subject
		stays := &model.Allocation{NodeID: "n1", TaskGroup: "g"}
		p.snapshot.Elsewhere = map[model.JobKey][]*model.Allocation{subject.JobKey(): {stays, stays}}
		s := &scheduler{objects: map[string]string{"/v1/job/db/plan": fmt.Sprintf(
			`{"FailedTGAllocs": {"g": {"CoalescedFailures": %d}}, "Annotations": {"DesiredTGUpdates": {"g": {}}}}`, unplaced-1)}}
		s.connect(t, p)
		err := p.tryAlone(t.Context())
		check, checked := p.snapshot.Checks[subject.JobKey()]
		if err != nil || !checked || (check.Failed[subject] != nil) != want {
			t.Errorf("with %d unplaced: %+v, %v", unplaced, check, err)
		}
	}
}

func TestAJobThatUsesVaultIsPlannedWithoutItsToken(t *testing.T) {
	job := service("a", "db", "exec", withVolume(api.VolumeRequest{Type: "csi", Source: "v"}, 1))
	job.TaskGroups[0].Tasks[0].Vault = &api.Vault{Policies: []string{"db"}}
	p := leaving(t, job)
	s := &scheduler{allowed: map[string][]string{"a": {"exec"}}}
	s.connect(t, p)
	if err := p.tryAlone(t.Context()); err != nil || len(p.snapshot.Checks) != 1 {
		t.Errorf("%+v, %v", p.snapshot.Checks, err)
	}
}

func TestOnlyAPluginsOwnVolumesUseUpItsLimit(t *testing.T) {
	mounts := func(source string) string {
		return fmt.Sprintf(`{"ID": "a", "Namespace": "a", "TaskGroup": "g", "ClientStatus": "running", "Job": {"ID": "j",
			"TaskGroups": [{"Name": "g", "Volumes": {"v": {"Type": "csi", "Source": %q}}}]}}`, source)
	}
	for used, want := range map[string]fit.Status{
		mounts("own") + "," + mounts("own"):    fit.Fits,
		mounts("own") + "," + mounts("shared"): fit.Fits,
		mounts("own") + "," + mounts("hidden"): fit.Unsure,
	} {
		node := `{"CSINodePlugins": {"ebs": {"Healthy": true, "NodeInfo": {"MaxVolumes": 3}}}}`
		ebs := `{"PluginID": "ebs", "Schedulable": true}`
		s := &scheduler{allowed: map[string][]string{"a": {"exec"}}, objects: map[string]string{
			"/v1/nodes": `[{"ID": "n2"}]`, "/v1/node/n1": node, "/v1/node/n2": node, "/v1/node/n2/allocations": "[" + used + "]",
			"/v1/volume/csi/first": ebs, "/v1/volume/csi/second": ebs, "/v1/volume/csi/own": ebs,
			"/v1/volume/csi/shared": `{"PluginID": "nfs"}`,
		}}
		p := leaving(t, service("a", "first", "exec", withVolume(api.VolumeRequest{Type: "csi", Source: "first"}, 1)),
			service("a", "second", "exec", withVolume(api.VolumeRequest{Type: "csi", Source: "second"}, 1)))
		if got, err := s.ask(t, p); err != nil || got[0] != want || !slices.Equal(p.plugins(), []string{"ebs"}) {
			t.Errorf("beside %s: %q, %v", used, got, err)
		}
	}
}
