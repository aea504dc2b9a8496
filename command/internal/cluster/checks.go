package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// checkResult is Nomad's account of one of its own checks.
type checkResult struct {
	Check      string
	Service    string
	Mode       string
	Status     model.CheckStatus
	StatusCode int
	Output     string
	Timestamp  int64
}

// AllocationChecks asks an allocation's client for the present state of Nomad's
// own checks.
func (c *Client) AllocationChecks(ctx context.Context, id string) ([]model.Check, error) {
	ctx, cancel := context.WithTimeout(ctx, agentDeadline)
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
			Began: result.Timestamp,
			// That is Nomad's name for on_update = "ignore".
			Ignored: result.Mode == "readiness",
		})
	}
	slices.SortFunc(checks, func(a, b model.Check) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Name, b.Name))
	})
	return checks, nil
}
