package observe

import (
	"cmp"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/consul"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

// consulScene is a Consul that is asked about allocations "aa" and "bb" of one group.
type consulScene struct {
	// shows holds the allocation that each datacenter lists, with the agent's own under "".
	shows map[string]string
	// otherInstance is one of the same service, and of another job.
	noACLs, filtered, otherInstance bool
	namespace                       string
}

func (s *consulScene) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Consul-LastContact", "0")
	w.Header().Set("X-Consul-Results-Filtered-By-ACLs", fmt.Sprint(s.filtered))
	shown := s.shows[r.URL.Query().Get("dc")]
	switch {
	case r.URL.Path == "/v1/catalog/datacenters" && len(s.shows) > 1:
		fmt.Fprint(w, `["near", "far"]`)
	case r.URL.Path == "/v1/acl/token/self" && s.noACLs:
		http.Error(w, "ACL support disabled", http.StatusUnauthorized)
	case r.URL.Path == "/v1/health/checks/web" && s.otherInstance:
		fmt.Fprint(w, `[{"Status": "passing"}]`)
	case r.URL.Path == "/v1/health/state/any" && shown == "down":
		http.Error(w, "No path to datacenter", http.StatusInternalServerError)
	case r.URL.Path == "/v1/health/state/any" && shown != "":
		fmt.Fprintf(w, `[{"Status": "passing", "ServiceID": "_nomad-task-%s-web", "ServiceName": "web"}]`, shown)
	default:
		fmt.Fprint(w, "[]")
	}
}

func TestWhatConsulDroppedIsToldFromWhatItHides(t *testing.T) {
	const passing, unlisted, unread = "passing", "unlisted", "unread"
	type shows = map[string]string
	for name, c := range map[string]struct {
		scene consulScene
		// earlier is what it showed at a first reading.
		earlier shows
		want    string
	}{
		"it is listed":                  {scene: consulScene{shows: shows{"": "aa"}}, want: passing},
		"it is in another datacenter":   {scene: consulScene{shows: shows{"": "bb", "far": "aa"}}, want: passing},
		"its sibling is listed":         {scene: consulScene{shows: shows{"": "bb"}}, want: unlisted},
		"its service is listed":         {scene: consulScene{otherInstance: true}, want: unlisted},
		"there are no ACLs":             {scene: consulScene{noACLs: true}, want: unlisted},
		"it was listed before":          {scene: consulScene{filtered: true}, earlier: shows{"": "aa"}, want: unlisted},
		"the token sees nothing":        {want: unread},
		"the token sees only some node": {scene: consulScene{shows: shows{"": "bb"}, filtered: true}, want: unread},
		"another datacenter is down":    {scene: consulScene{shows: shows{"": "bb", "far": "down"}}, want: unread},
		"it is in another namespace":    {scene: consulScene{noACLs: true, namespace: "team"}, want: unread},
	} {
		scene := consulScene{shows: c.earlier}
		server := httptest.NewServer(&scene)
		t.Setenv("CONSUL_HTTP_ADDR", server.URL)
		t.Setenv("CONSUL_HTTP_SSL", "")
		consulClient = consul.Client{}
		client, err := cluster.New(cluster.Config{Address: server.URL})
		if err != nil {
			t.Fatal(err)
		}
		observer := New(client)
		group := &model.TaskGroup{Services: []model.ServiceBlock{{Name: "web"}}}
		group.Consul.Namespace = c.scene.namespace
		read := func() string {
			reports, err := observer.readConsulChecks(t.Context(), []judge.WantVitals{
				{Allocation: &model.Allocation{ID: "aa"}, Group: group}, {Allocation: &model.Allocation{ID: "bb"}, Group: group},
			})
			switch {
			case err != nil:
				return err.Error()
			case reports[0].Passing():
				return passing
			case reports[0].Unlisted:
				return unlisted
			case !reports[0].Read():
				return unread
			default:
				return fmt.Sprint(reports[0])
			}
		}
		read()
		scene = c.scene
		if got := read(); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
		server.Close()
	}
}

func TestTheChecksOfOneServiceDoNotStandForAnother(t *testing.T) {
	checked := func(name string) []model.ServiceBlock {
		return []model.ServiceBlock{{Name: name, Checks: []model.CheckBlock{{Name: "up"}}}}
	}
	for name, c := range map[string]struct {
		scene        consulScene
		own          string
		task         model.Task
		passing, red bool
	}{
		"it was dropped":         {scene: consulScene{noACLs: true}, task: model.Task{Services: checked("admin")}, red: true},
		"the token may hide it":  {task: model.Task{Services: checked("admin")}},
		"the token hides some":   {scene: consulScene{filtered: true}, task: model.Task{Services: checked("admin")}},
		"its name is a variable": {scene: consulScene{noACLs: true}, task: model.Task{Services: checked("${meta.x}")}, red: true},
		"it is listed so":        {scene: consulScene{noACLs: true}, own: "w${meta.x}", passing: true},
		"it has no checks":       {task: model.Task{Services: []model.ServiceBlock{{Name: "admin"}}}, passing: true},
		"its task has ended": {
			scene: consulScene{noACLs: true}, passing: true,
			task: model.Task{Services: checked("admin"), Lifecycle: &model.Lifecycle{Hook: "prestart"}},
		},
	} {
		c.scene.shows = map[string]string{"": "aa"}
		server := httptest.NewServer(&c.scene)
		t.Setenv("CONSUL_HTTP_ADDR", server.URL)
		t.Setenv("CONSUL_HTTP_SSL", "")
		consulClient = consul.Client{}
		observer := Observer{vitals: vitalsLog{listed: map[verdict.Subject]bool{}}}
		group := &model.TaskGroup{Services: checked(cmp.Or(c.own, "web")), Tasks: []*model.Task{&c.task}}
		want := judge.WantVitals{Allocation: &model.Allocation{ID: "aa"}, Group: group}
		reports, err := observer.readConsulChecks(t.Context(), []judge.WantVitals{want})
		if err != nil || reports[0].Passing() != c.passing || reports[0].Red() != c.red {
			t.Errorf("%s: got %+v, %v", name, reports, err)
		}
		server.Close()
	}
}

func TestAServiceWithoutChecksIsLookedUpByName(t *testing.T) {
	const sibling = `{"Service": {"ID": "_nomad-task-bb-web"}}`
	own := func(check string) string {
		return `{"Service": {"ID": "_nomad-task-aa-web"}, "Checks": [` + check + `]}, `
	}
	for name, c := range map[string]struct {
		entries            string
		filtered, unlisted bool
	}{
		"it is listed":           {entries: own(`{"CheckID": "serfHealth", "Status": "passing"}`) + sibling},
		"only its sibling is":    {entries: sibling, unlisted: true},
		"its agent is dead":      {entries: own(`{"CheckID": "serfHealth", "Status": "critical"}`) + sibling, unlisted: true},
		"it is in maintenance":   {entries: own(`{"CheckID": "_node_maintenance", "Status": "critical"}`) + sibling, unlisted: true},
		"an ACL hides some node": {entries: sibling, filtered: true},
		"the token sees nothing": {},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Consul-LastContact", "0")
			w.Header().Set("X-Consul-Results-Filtered-By-ACLs", fmt.Sprint(c.filtered))
			fmt.Fprint(w, "["+c.entries+"]")
		}))
		t.Setenv("CONSUL_HTTP_ADDR", server.URL)
		t.Setenv("CONSUL_HTTP_SSL", "")
		consulClient = consul.Client{}
		group := &model.TaskGroup{Services: []model.ServiceBlock{{Name: "web"}}}
		reports, err := new(Observer).readConsulListings(t.Context(),
			[]judge.WantVitals{{Allocation: &model.Allocation{ID: "aa"}, Group: group}})
		if err != nil || reports[0].Unlisted != c.unlisted {
			t.Errorf("%s: got %+v, %v", name, reports, err)
		}
		server.Close()
	}
}
