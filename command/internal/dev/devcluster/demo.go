package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// aftermath is how long requests go on once a drain has returned.
const aftermath = 3 * time.Second

// demo drains one node three times, while requests go to a service on it. It fails unless
// each drain ends as the story says.
type demo struct {
	cluster  *testcluster.Cluster
	nomadExt string
	from, to *testcluster.Agent
	// outcomes holds a line for each drain.
	outcomes []string
}

func runDemo(ctx context.Context, c *testcluster.Cluster, nomadExt string) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	if !c.AtLeast("1.4") {
		return fmt.Errorf("the demo needs Nomad 1.4 or later, and found %s; try NOMAD_VERSION=1.11.3", c.Version())
	}
	d := &demo{cluster: c, nomadExt: nomadExt, from: c.Clients[0], to: c.Clients[1]}
	if err := configure(c, d.from); err != nil {
		return err
	}
	for _, act := range []func(context.Context) error{d.nomadsDrain, d.ourDrain, d.soundDrain} {
		if err := act(ctx); err != nil {
			return err
		}
	}
	step("What the service's users saw")
	fmt.Println(strings.Join(d.outcomes, "\n"))
	return nil
}

func (d *demo) nomadsDrain(ctx context.Context) error {
	step("1 of 3: Nomad's drain. Two instances of web run on n1, and get ten requests a second.\n" +
		"# n2 lacks a file that they need, so a replacement there fails its check for 15 s.")
	if err := d.reset(ctx); err != nil {
		return err
	}
	code, seen, err := d.drain(ctx, "nomad node drain, n2 broken", nil, d.cluster.Binary, "node", "drain", "-enable", "-self")
	if err == nil && (code != 0 || !seen.down) {
		return errors.New("the service was expected to be down after exit code 0")
	}
	return err
}

func (d *demo) ourDrain(ctx context.Context) error {
	step("2 of 3: The same job and the same broken node, drained by nomad-ext.")
	if err := d.reset(ctx); err != nil {
		return err
	}
	code, seen, err := d.drain(ctx, "nomad-ext, n2 broken", nil, d.nomadExt, "node-drain-wait", "-self")
	if err == nil && (code != 1 || seen.failed > 0) {
		return errors.New("the service was expected to stay up, with exit code 1")
	}
	return err
}

func (d *demo) soundDrain(ctx context.Context) error {
	step("3 of 3: n2 is mended, and n1 also runs db, with %d MB of random data on a migrating disk.\n"+
		"# The agent on n1 is killed the moment that the drain exits 0.", payloadMB)
	if err := errors.Join(configure(d.cluster, d.to), d.reset(ctx)); err != nil {
		return err
	}
	if err := d.cluster.RunOn(ctx, dbJob(), d.from); err != nil {
		return err
	}
	if err := writePayload(d.from); err != nil {
		return err
	}
	before, err := showChecksum(d.from)
	if err != nil {
		return err
	}
	code, seen, err := d.drain(ctx, "nomad-ext, n2 mended", d.from.Kill, d.nomadExt, "node-drain-wait", "-self")
	if err != nil {
		return err
	}
	if code != 0 || seen.failed > 0 {
		return errors.New("the service was expected to stay up, with exit code 0")
	}
	after, err := showChecksum(d.to)
	if err != nil {
		return err
	}
	if after != before {
		return errors.New("the checksums differ")
	}
	fmt.Println("The checksums match: all of the data arrived.")
	return nil
}

// reset returns the drained node to service, and starts the service afresh on it.
func (d *demo) reset(ctx context.Context) error {
	if len(d.outcomes) > 0 {
		if err := d.stopWeb(ctx); err != nil {
			return err
		}
		if _, err := d.cluster.API.Nodes().UpdateDrain(d.from.NodeID, nil, true, nil); err != nil {
			return err
		}
	}
	job, err := webJob(d.cluster)
	if err != nil {
		return err
	}
	return d.cluster.RunOn(ctx, job, d.from)
}

func (d *demo) stopWeb(ctx context.Context) error {
	jobs := d.cluster.API.Jobs()
	if _, _, err := jobs.Deregister(webName, false, nil); err != nil {
		return err
	}
	return testcluster.WaitFor(ctx, "web to stop", func() (bool, error) {
		allocs, _, err := jobs.Allocations(webName, false, nil)
		return !slices.ContainsFunc(allocs, func(a *api.AllocationListStub) bool {
			return a.ClientStatus == api.AllocClientStatusRunning || a.ClientStatus == api.AllocClientStatusPending
		}), err
	})
}

// drain runs a command against the drained node's agent while the service is visited.
// onSuccess, if it is not nil, follows exit code 0 at once.
func (d *demo) drain(
	ctx context.Context, title string, onSuccess func() error, program string, args ...string,
) (code int, seen tally, err error) {
	name := "nomad"
	if program == d.nomadExt {
		name = filepath.Base(program)
	}
	fmt.Printf("\n$ %s %s\n", name, strings.Join(args, " "))
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	// The user's own variables may describe a real cluster.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "NOMAD_") || strings.HasPrefix(v, "CONSUL_")
	})
	cmd.Env = append(cmd.Env, "NOMAD_ADDR="+d.from.Addr)

	stop := visit(ctx, d.cluster)
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code = exit.ExitCode()
		err = ctx.Err()
	} else if err == nil && onSuccess != nil {
		err = onSuccess()
	}
	if err != nil {
		return code, stop(), err
	}
	time.Sleep(aftermath)
	seen = stop()
	fmt.Printf("\nExit code %d. %s.\n", code, seen)
	d.outcomes = append(d.outcomes, fmt.Sprintf("%-28s exit %d: %s", title, code, seen))
	return code, seen, ctx.Err()
}
