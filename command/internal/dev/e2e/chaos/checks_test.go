package chaos

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
)

// checkServer answers the health checks of every allocation, so that the harness
// decides, and knows, which of them pass.
type checkServer struct {
	server *httptest.Server
	// red holds the IDs of the allocations that were made to fail.
	red sync.Map
}

func newCheckServer(firstNode string) *checkServer {
	c := &checkServer{}
	c.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		_, red := c.red.Load(request.Header.Get("Alloc"))
		sickHere := request.URL.Query().Get("away") == string(sick) && request.Header.Get("Node") != firstNode
		if red || sickHere || request.URL.Path == "/ignored" {
			http.Error(w, "unwell", http.StatusInternalServerError)
		}
	}))
	return c
}

func (c *checkServer) services(j *job, g *group) []*api.Service {
	// The variables are in headers, which are no part of a check's ID. With one in the path, a
	// client before 1.10 replaces the check when its allocation is updated, and can panic at the
	// next update: two stops at once are enough.
	check := api.ServiceCheck{
		Name: "door", Type: "http", Interval: time.Second, Timeout: 10 * time.Second,
		Path:   "/door?away=" + string(g.away),
		Header: map[string][]string{"Alloc": {"${NOMAD_ALLOC_ID}"}, "Node": {"${node.unique.name}"}},
	}
	address, _ := url.Parse(c.server.URL)
	service := &api.Service{Name: j.id + "-" + g.name, Provider: "nomad", Address: address.Hostname(), PortLabel: address.Port()}
	if j.oneService {
		service.Name = j.id
	}
	if g.checks {
		service.Checks = append(service.Checks, check)
	}
	if g.ignoredCheck {
		check.Name = "ignored"
		check.Path = "/ignored"
		check.OnUpdate = api.OnUpdateIgnore
		service.Checks = append(service.Checks, check)
	}
	return []*api.Service{service}
}
