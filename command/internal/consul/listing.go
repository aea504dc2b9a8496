package consul

import (
	"context"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
)

// Listing holds the service IDs of the instances of a service that clients can find.
type Listing []string

// Has reports whether an allocation is among them.
func (l Listing) Has(allocID string) bool {
	return slices.ContainsFunc(l, func(id string) bool { return strings.HasPrefix(id, servicePrefix+allocID) })
}

// List asks every datacenter for a service by name, as it takes where there is no check to
// find. It gives nothing unless it has seen all.
func (c *Client) List(ctx context.Context, service string) Listing {
	if c.connect() != nil {
		return nil
	}
	datacenters := c.federation(ctx)
	if datacenters == nil {
		datacenters = []string{""}
	}
	ctx, cancel := context.WithTimeout(ctx, answerLimit)
	defer cancel()
	var listing Listing
	for _, datacenter := range datacenters {
		options := &api.QueryOptions{Datacenter: datacenter}
		entries, meta, err := c.api.Health().Service(service, "", false, options.WithContext(ctx))
		if err != nil || meta.ResultsFilteredByACLs {
			return nil
		}
		for _, entry := range entries {
			if entry != nil && entry.Service != nil && !slices.ContainsFunc(entry.Checks, hides) {
				listing = append(listing, entry.Service.ID)
			}
		}
	}
	return listing
}

// hides reports whether a check takes an instance out of discovery, whatever its job says.
func hides(check *api.HealthCheck) bool {
	if check == nil || check.Status != api.HealthCritical {
		return false
	}
	return check.ServiceID == "" || strings.HasPrefix(check.CheckID, api.ServiceMaintPrefix)
}
