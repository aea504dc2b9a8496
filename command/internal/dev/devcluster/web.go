package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

const (
	webName     = "web"
	askEvery    = 100 * time.Millisecond
	answerLimit = 2 * time.Second
)

// serve is the demo's web server. It answers 503 on a node that lacks its configuration file.
func serve(port, configFile string) error {
	server := &http.Server{
		Addr: net.JoinHostPort("127.0.0.1", port), ReadHeaderTimeout: answerLimit,
		Handler: http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
			if _, err := os.Stat(configFile); err != nil {
				http.Error(out, "this node has no configuration", http.StatusServiceUnavailable)
			}
		}),
	}
	return server.ListenAndServe()
}

// configure gives a node the file that the web server needs.
func configure(c *testcluster.Cluster, node *testcluster.Agent) error {
	return os.WriteFile(configFile(c, node.Name), nil, 0o644)
}

func configFile(c *testcluster.Cluster, node string) string {
	return filepath.Join(c.Dir, node+".web.conf")
}

// webJob is an ordinary service of two instances with a health check, and nothing for nomad-ext.
func webJob(c *testcluster.Cluster) (*api.Job, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	job := testcluster.ServiceJob(webName, 2)
	group := job.TaskGroups[0]
	group.Tasks[0].Config = map[string]any{
		"command": self, "args": []string{"serve", "${NOMAD_PORT_http}", configFile(c, "${node.unique.name}")},
	}
	group.Networks = []*api.NetworkResource{{DynamicPorts: []api.Port{{Label: "http"}}}}
	group.Services = []*api.Service{{
		Name: webName, Provider: "nomad", PortLabel: "http",
		Checks: []api.ServiceCheck{{Type: "http", Path: "/", Interval: time.Second, Timeout: answerLimit}},
	}}
	group.Update.HealthCheck = new("checks")
	group.Migrate = &api.MigrateStrategy{
		HealthCheck: new("checks"), MinHealthyTime: new(time.Second), HealthyDeadline: new(15 * time.Second),
	}
	return job, nil
}

// tally is what the service's users saw.
type tally struct {
	asked, failed int
	// down is set if the last request failed.
	down bool
}

func (t tally) String() string {
	state := "up"
	if t.down {
		state = "DOWN"
	}
	return fmt.Sprintf("%d of %d requests failed, and the service is %s", t.failed, t.asked, state)
}

// visit sends requests until the function that it gives is called. It says when the service
// goes down.
func visit(ctx context.Context, c *testcluster.Cluster) (stop func() tally) {
	stopped := make(chan struct{})
	result := make(chan tally, 1)
	go func() {
		var seen tally
		for {
			select {
			case <-stopped:
				result <- seen
				return
			case <-ctx.Done():
				result <- seen
				return
			case <-time.After(askEvery):
			}
			down := !request(ctx, c)
			if down && !seen.down && ctx.Err() == nil {
				fmt.Println("!!! No instance of web answers")
			}
			seen.down = down
			seen.asked++
			if down {
				seen.failed++
			}
		}
	}()
	return func() tally {
		close(stopped)
		return <-result
	}
}

// request acts as a load balancer would: it tries each registered instance until one answers 200.
func request(ctx context.Context, c *testcluster.Cluster) bool {
	instances, _, err := c.API.Services().Get(webName, (&api.QueryOptions{}).WithContext(ctx))
	if err != nil {
		return false
	}
	client := &http.Client{Timeout: answerLimit, Transport: &http.Transport{DisableKeepAlives: true}}
	for _, instance := range instances {
		url := "http://" + net.JoinHostPort("127.0.0.1", strconv.Itoa(instance.Port))
		get, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			continue
		}
		response, err := client.Do(get)
		if err != nil {
			continue
		}
		response.Body.Close()
		if response.StatusCode == http.StatusOK {
			return true
		}
	}
	return false
}
