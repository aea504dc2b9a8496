package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// playground keeps the cluster up, with what the tutorial needs in its directory.
func playground(ctx context.Context, c *testcluster.Cluster) error {
	err := furnish(c)
	if err != nil {
		return err
	}
	step("Nomad %s is up, with its logs under %s", c.Version(), c.Dir)
	for _, a := range c.Clients {
		fmt.Printf("%s  %.8s  %s\n", a.Name, a.NodeID, a.Addr)
	}
	step("Paste this into another terminal, and follow website/docs/tutorial.md:")
	fmt.Printf("export %s\n", strings.Join(c.Env(), " "))
	fmt.Printf("export PATH=%s:$PATH\n", filepath.Join(c.Dir, "bin"))
	fmt.Printf("cd %s\n", c.Dir)
	step("Ctrl-C removes the cluster")
	<-ctx.Done()
	return nil
}

// furnish puts the sample job, and links to both programs, in the cluster's directory.
func furnish(c *testcluster.Cluster) error {
	nomadExt, err := filepath.Abs("bin/nomad-ext")
	if err != nil {
		return err
	}
	bin := filepath.Join(c.Dir, "bin")
	return errors.Join(
		os.WriteFile(filepath.Join(c.Dir, "sample.nomad.hcl"), []byte(testcluster.SampleJob), 0o644),
		os.Mkdir(bin, 0o755),
		os.Symlink(c.Binary, filepath.Join(bin, "nomad")),
		os.Symlink(nomadExt, filepath.Join(bin, "nomad-ext")),
	)
}
