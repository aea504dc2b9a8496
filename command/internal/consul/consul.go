// Package consul reads the checks that Consul runs for Nomad's allocations.
// Nomad's own API does not show them.
package consul

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
)

const (
	// answerLimit bounds a request. Nomad's status stands in for a late answer.
	answerLimit = 5 * time.Second
	// perRequest keeps a request's filter well within the usual limits on a URL.
	perRequest = 100
	// servicePrefix starts the ID of each service that Nomad registers. The
	// allocation's ID follows.
	servicePrefix = "_nomad-task-"
	// agentCheck is Consul's own check of each agent.
	agentCheck = "serfHealth"
)

// Status is the result of a check.
type Status string

// The results, in Consul's words.
const (
	Passing  Status = api.HealthPassing
	Warning  Status = api.HealthWarning
	Critical Status = api.HealthCritical
)

// Check is the present state of one check.
type Check struct {
	Name string
	// Service is empty for the check of the agent.
	Service string
	Status  Status
	Output  string
}

// Configured reports whether the environment names a Consul. Without that
// nothing is contacted, not even the library's default address.
func Configured() bool { return os.Getenv(api.HTTPAddrEnvName) != "" }

// Client asks the Consul that the environment names. The zero value is ready.
type Client struct {
	once sync.Once
	api  *api.Client
	err  error
}

// Checks gives the checks of allocations by their ID, and leaves out those of which
// the token sees none. A dead agent's checks keep their last results, so its
// failing agentCheck is listed with them.
func (c *Client) Checks(ctx context.Context, allocIDs []string) (map[string][]Check, error) {
	c.once.Do(func() { c.api, c.err = api.NewClient(api.DefaultConfig()) })
	if c.err != nil {
		return nil, c.err
	}
	checks := map[string][]Check{}
	for ids := range slices.Chunk(allocIDs, perRequest) {
		list, err := c.list(ctx, ids)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			if own := checksOf(id, list); len(own) > 0 {
				checks[id] = own
			}
		}
	}
	return checks, nil
}

// list goes by service ID, because a service's name can differ from node to node.
func (c *Client) list(ctx context.Context, allocIDs []string) (api.HealthChecks, error) {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	patterns := make([]string, len(allocIDs))
	for i, id := range allocIDs {
		patterns[i] = regexp.QuoteMeta(id)
	}
	filter := fmt.Sprintf("ServiceID matches %q or (CheckID == %q and Status != %q)",
		"^"+servicePrefix+"("+strings.Join(patterns, "|")+")", agentCheck, Passing)
	list, _, err := c.api.Health().State(api.HealthAny, (&api.QueryOptions{Filter: filter}).WithContext(ctx))
	if answer, ok := errors.AsType[api.StatusError](err); ok {
		// The body may be a proxy's whole page, with the request's token in it.
		return nil, fmt.Errorf("HTTP %d: %s", answer.Code, http.StatusText(answer.Code))
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		// The URL lists every allocation.
		return nil, failure.Err
	}
	return slices.DeleteFunc(list, func(check *api.HealthCheck) bool { return check == nil }), err
}

func checksOf(allocID string, list api.HealthChecks) []Check {
	var checks []Check
	var node string
	for _, check := range list {
		// Maintenance is an operator's decision, and says nothing of health.
		if strings.HasPrefix(check.ServiceID, servicePrefix+allocID) && !strings.HasPrefix(check.CheckID, api.ServiceMaintPrefix) {
			checks = append(checks, checkFrom(check))
			node = check.Node
		}
	}
	for _, check := range list {
		if check.CheckID == agentCheck && check.Node == node {
			checks = append(checks, checkFrom(check))
		}
	}
	return checks
}

func checkFrom(check *api.HealthCheck) Check {
	return Check{
		Name: check.Name, Service: check.ServiceName, Status: Status(check.Status),
		Output: strings.Join(strings.Fields(check.Output), " "),
	}
}
