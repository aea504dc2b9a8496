package testcluster

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
)

// Server returns the server of a name, or nil. A client that is given a server's name
// shares its host, as far as anybody can tell.
func (c *Cluster) Server(name string) *Agent {
	if i := slices.IndexFunc(c.Servers, func(a *Agent) bool { return a.Name == name }); i >= 0 {
		return c.Servers[i]
	}
	return nil
}

// Stop ends the agent as Nomad's own systemd unit does, and waits until it is gone.
func (a *Agent) Stop() error {
	_, exited := a.current()
	if err := a.Signal(os.Interrupt); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	<-exited
	return nil
}

// raft returns a server's own account of its Raft state, which is empty if it does not answer.
func (a *Agent) raft() map[string]string {
	ctx, cancel := context.WithTimeout(context.Background(), answerLimit)
	defer cancel()
	var self struct {
		Stats struct{ Raft map[string]string }
	}
	_, _ = a.api.Raw().Query("/v1/agent/self", &self, (&api.QueryOptions{}).WithContext(ctx))
	return self.Stats.Raft
}

// Voters names the servers that vote and follow the leader, by each one's own account.
// Autopilot is not asked, since it calls a dead server healthy.
func (c *Cluster) Voters() (names []string) {
	var leader map[string]string
	states := make([]map[string]string, len(c.Servers))
	for i, a := range c.Servers {
		states[i] = a.raft()
		if states[i]["state"] == "Leader" {
			leader = states[i]
		}
	}
	for i, a := range c.Servers {
		applied, _ := strconv.Atoi(states[i]["applied_index"])
		votes := slices.ContainsFunc(strings.Split(leader["latest_configuration"], "}"), func(entry string) bool {
			return strings.Contains(entry, "Suffrage:Voter") && strings.HasSuffix(entry, fmt.Sprint(":", a.ports.rpc()))
		})
		if votes && applied > 0 && states[i]["term"] == leader["term"] && states[i]["last_contact"] != "never" {
			names = append(names, a.Name)
		}
	}
	return names
}

// AwaitVoters waits until every server votes, and autopilot has heard from each as a voter.
func (c *Cluster) AwaitVoters(ctx context.Context) error {
	return WaitFor(ctx, "every server to vote", func() (bool, error) {
		return c.reportedVoters(ctx) == len(c.Servers) && len(c.Voters()) == len(c.Servers), nil
	})
}

func (c *Cluster) reportedVoters(ctx context.Context) (count int) {
	health, _, err := c.API.Operator().AutopilotServerHealth((&api.QueryOptions{}).WithContext(ctx))
	// The report comes with a 429 if it calls any server unhealthy.
	if refusal, answered := errors.AsType[api.UnexpectedResponseError](err); answered {
		err = json.Unmarshal([]byte(refusal.Body()), &health)
	}
	if err != nil {
		return 0
	}
	for _, server := range health.Servers {
		if server.Voter && (server.Healthy || server.LastContact > 0) {
			count++
		}
	}
	return count
}

// ProbeWrites tries a write through every server, ten times a second, until the result is
// called. That gives the longest time in which none succeeded.
func (c *Cluster) ProbeWrites() (stop func() time.Duration) {
	ctx, cancel := context.WithCancel(context.Background())
	var probes sync.WaitGroup
	var mu sync.Mutex
	var longest time.Duration
	last := time.Now()
	note := func() {
		mu.Lock()
		defer mu.Unlock()
		longest = max(longest, time.Since(last))
		last = time.Now()
	}
	for _, a := range c.Servers {
		probes.Go(func() {
			for ticks := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-ticks {
				probe := &api.Namespace{Name: "probe", Description: time.Now().String()}
				if _, err := a.api.Namespaces().Register(probe, (&api.WriteOptions{}).WithContext(ctx)); err == nil {
					note()
				}
			}
		})
	}
	return func() time.Duration {
		note()
		cancel()
		probes.Wait()
		return longest
	}
}

// OnRequest gives a shell command that takes a name, and exits at once as "systemctl --no-block
// restart" does. act is then called with that name, one call at a time, until stop is called.
func (c *Cluster) OnRequest(act func(name string)) (command string, stop func()) {
	requests := filepath.Join(c.Dir, "requests-"+rand.Text()[:8])
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for served := 0; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			text, _ := os.ReadFile(requests)
			if names := strings.Fields(string(text)); len(names) > served {
				act(names[served])
				served++
			}
		}
	})
	return ">>" + requests + " echo", func() {
		cancel()
		serving.Wait()
	}
}
