// Devcluster runs a throwaway Nomad cluster on the loopback interface.
//
//	devcluster                  keeps it up until interrupted
//	devcluster demo NOMAD-EXT   drains one of its nodes with Nomad, and with that binary
//	devcluster serve PORT FILE  is the demo's web server, which Nomad runs
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "devcluster:", err)
		os.Exit(1)
	}
}

func run(args []string) (err error) {
	scenario := playground
	switch {
	case len(args) == 2 && args[0] == "demo":
		scenario = func(ctx context.Context, c *testcluster.Cluster) error { return runDemo(ctx, c, args[1]) }
	case len(args) == 3 && args[0] == "serve":
		return serve(args[1], args[2])
	case len(args) != 0:
		return errors.New("usage: devcluster [demo NOMAD-EXT]")
	}

	// The signals stay caught to the end, so that neither a second Ctrl-C nor a
	// closed pipe cuts the clean-up short.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	step("Starting a Nomad server and two clients on 127.0.0.1")
	c, err := testcluster.Start(ctx, testcluster.Config{Clients: make([]testcluster.Client, 2)})
	if err != nil {
		return err
	}
	defer func() {
		step("Removing the cluster")
		err = errors.Join(err, c.Close())
	}()
	if err := scenario(ctx, c); err != nil {
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		return err
	}
	return nil
}

func step(format string, args ...any) { fmt.Printf("\n# "+format+"\n", args...) }
