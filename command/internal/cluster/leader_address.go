package cluster

import "context"

// LeaderAddress names the server that leads now.
func (c *Client) LeaderAddress(ctx context.Context) (string, error) {
	return query[string]{call: call{what: "ask which server leads"}, path: "/v1/status/leader"}.get(ctx, c)
}
