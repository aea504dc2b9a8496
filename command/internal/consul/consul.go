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
	// Hides is set for a check that is none of the job's, and takes the instance out of
	// discovery: maintenance mode, or a critical check of its node.
	Hides bool
}

// Found is what Consul shows of some allocations.
type Found struct {
	// Checks leaves out those of which the token sees none. A dead agent's checks keep
	// their last results, so its failing agentCheck is listed with them.
	Checks map[string][]Check
	// Partial is set if an ACL hid something, which Consul tells from 1.11, or if another
	// datacenter did not answer.
	Partial bool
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

func (c *Client) connect() error {
	c.once.Do(func() { c.api, c.err = api.NewClient(api.DefaultConfig()) })
	return c.err
}

// Checks finds the checks of allocations by their IDs. Other datacenters are asked only
// about those that the agent's own lacks.
func (c *Client) Checks(ctx context.Context, allocIDs []string) (Found, error) {
	found := Found{Checks: map[string][]Check{}}
	if err := c.connect(); err != nil {
		return found, err
	}
	err := c.search(ctx, "", allocIDs, &found)
	if err != nil || len(found.Checks) == len(allocIDs) {
		return found, err
	}
	for _, datacenter := range c.federation(ctx) {
		if c.search(ctx, datacenter, allocIDs, &found) != nil {
			found.Partial = true
		}
	}
	return found, nil
}

// federation lists every datacenter, if there are several.
func (c *Client) federation(ctx context.Context) []string {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	var datacenters []string
	_, _ = c.api.Raw().Query("/v1/catalog/datacenters", &datacenters, new(api.QueryOptions).WithContext(ctx))
	if len(datacenters) < 2 {
		return nil
	}
	return datacenters
}

// search adds what one datacenter has of the allocations that are yet to be found.
func (c *Client) search(ctx context.Context, datacenter string, allocIDs []string, found *Found) error {
	missing := slices.DeleteFunc(slices.Clone(allocIDs), func(id string) bool { return found.Checks[id] != nil })
	for ids := range slices.Chunk(missing, perRequest) {
		list, filtered, err := c.list(ctx, datacenter, ids)
		if err != nil {
			return err
		}
		found.Partial = found.Partial || filtered
		for _, id := range ids {
			if own := checksOf(id, list); len(own) > 0 {
				found.Checks[id] = own
			}
		}
	}
	return nil
}

// Shows reports whether the token is known to see instances of some services: Consul has
// no ACLs, or it shows one. It follows a call of Checks.
func (c *Client) Shows(ctx context.Context, services []string) bool {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	options := new(api.QueryOptions).WithContext(ctx)
	_, _, err := c.api.ACL().TokenReadSelf(options)
	if answer, ok := errors.AsType[api.StatusError](err); ok && strings.Contains(answer.Body, "ACL support disabled") {
		return true
	}
	return slices.ContainsFunc(services, func(service string) bool {
		checks, _, err := c.api.Health().Checks(service, options)
		return err == nil && len(checks) > 0
	})
}

// list goes by service ID, because a service's name can differ from node to node.
func (c *Client) list(ctx context.Context, datacenter string, allocIDs []string) (_ api.HealthChecks, filtered bool, _ error) {
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	patterns := make([]string, len(allocIDs))
	for i, id := range allocIDs {
		patterns[i] = regexp.QuoteMeta(id)
	}
	filter := fmt.Sprintf(`ServiceID matches %q or (ServiceID == "" and Status == %q)`,
		"^"+servicePrefix+"("+strings.Join(patterns, "|")+")", Critical)
	options := &api.QueryOptions{Datacenter: datacenter, Filter: filter}
	list, meta, err := c.api.Health().State(api.HealthAny, options.WithContext(ctx))
	if answer, ok := errors.AsType[api.StatusError](err); ok {
		// The body may be a proxy's whole page, with the request's token in it.
		return nil, false, fmt.Errorf("HTTP %d: %s", answer.Code, http.StatusText(answer.Code))
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		// The URL lists every allocation.
		return nil, false, failure.Err
	}
	if err != nil {
		return nil, false, err
	}
	return slices.DeleteFunc(list, func(check *api.HealthCheck) bool { return check == nil }), meta.ResultsFilteredByACLs, nil
}

func checksOf(allocID string, list api.HealthChecks) []Check {
	var checks []Check
	var node string
	for _, check := range list {
		if strings.HasPrefix(check.ServiceID, servicePrefix+allocID) {
			checks = append(checks, checkFrom(check))
			node = check.Node
		}
	}
	for _, check := range list {
		if check.ServiceID == "" && check.Status == api.HealthCritical && check.Node == node {
			checks = append(checks, checkFrom(check))
		}
	}
	return checks
}

func checkFrom(check *api.HealthCheck) Check {
	return Check{
		Name: check.Name, Service: check.ServiceName, Status: Status(check.Status),
		Output: strings.Join(strings.Fields(check.Output), " "),
		Hides:  hides(check) && check.CheckID != agentCheck,
	}
}
