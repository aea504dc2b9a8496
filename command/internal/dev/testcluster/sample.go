package testcluster

// SampleJob is the job file that the manual's tutorial runs.
const SampleJob = `job "sample" {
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
