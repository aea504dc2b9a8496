package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// checksDeadline bounds the request, which a server hands to the allocation's client.
const checksDeadline = 5 * time.Second

// checkResult is Nomad's account of one of its own checks.
type checkResult struct {
	Check      string
	Service    string
	Mode       string
	Status     model.CheckStatus
	StatusCode int
	Output     string
}

// AllocationChecks asks an allocation's client for the present state of Nomad's
// own checks. It tries once: callers poll, and one dead client must not hold up
// the rest.
func (c *Client) AllocationChecks(ctx context.Context, id string) ([]model.Check, error) {
	ctx, cancel := context.WithTimeout(ctx, checksDeadline)
	defer cancel()
	q := query[map[string]checkResult]{path: "/v1/client/allocation/" + url.PathEscape(id) + "/checks"}
	a, err := q.once(ctx, c, api.QueryOptions{})
	if err != nil {
		return nil, c.classify(err)
	}
	var checks []model.Check
	for _, result := range a.value {
		output := result.Output
		if result.StatusCode != 0 {
			output = fmt.Sprintf("HTTP %d: %s", result.StatusCode, output)
		}
		checks = append(checks, model.Check{
			Name: result.Check, Service: result.Service, Status: result.Status, Output: c.scrub(output),
			// That is Nomad's name for on_update = "ignore".
			Ignored: result.Mode == "readiness",
		})
	}
	slices.SortFunc(checks, func(a, b model.Check) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Name, b.Name))
	})
	return checks, nil
}
