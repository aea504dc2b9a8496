package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

const sampleJob = `job "sample" {
  datacenters = ["dc1"]

  group "g" {
    count = 2

    ephemeral_disk {
      migrate = true
      sticky  = true
    }
    update {
      min_healthy_time = "2s"
    }
    migrate {
      min_healthy_time = "2s"
    }

    task "main" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", "date >>$NOMAD_ALLOC_DIR/data/starts; exec sleep 86400"]
      }
    }
  }
}
`

func playground(ctx context.Context, c *testcluster.Cluster) error {
	job := filepath.Join(c.Dir, "sample.nomad.hcl")
	if err := os.WriteFile(job, []byte(sampleJob), 0o644); err != nil {
		return err
	}
	step("Nomad %s is up, with its logs under %s", c.Version(), c.Dir)
	for _, a := range c.Clients {
		fmt.Printf("%s  %.8s  %s\n", a.Name, a.NodeID, a.Addr)
	}
	step("In another terminal:")
	fmt.Printf("export %s\n%s job run %s\nbin/nomad-ext node-drain-wait %s\n",
		strings.Join(c.Env(), " "), c.Binary, job, c.Clients[0].Name)
	step("Ctrl-C removes the cluster")
	<-ctx.Done()
	return nil
}
