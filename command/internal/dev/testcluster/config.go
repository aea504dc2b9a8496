package testcluster

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"
)

// Config describes a cluster. The zero value is one server and no clients.
type Config struct {
	Servers   int // default 1
	Clients   []Client
	ACL       bool
	TLS       bool   // mutual TLS for HTTP and RPC
	Region    string // default "global"
	ServerHCL string // extra lines inside server{}; Nomad rejects a repeated key

	// HeartbeatGrace defaults to five minutes, so that a loaded machine loses
	// no node. Up to ten seconds, it also shortens the heartbeat itself, and a
	// killed client is down at most two seconds after the grace.
	HeartbeatGrace time.Duration

	// RaftMultiplier defaults to 1, at which a stall of half a second can elect another leader.
	RaftMultiplier int

	// Advertise is another address at which the agents listen, and by which they know each
	// other. It is only for a network namespace that has nothing but loopback.
	Advertise string

	// Binary defaults to NOMAD_BIN, else to what scripts/get-nomad.sh finds.
	Binary string
}

// Client describes a client agent.
type Client struct {
	Name            string // default "n1", "n2"...
	Datacenter      string // default "dc1"
	Class           string
	Pool            string // needs Nomad 1.6
	Meta            map[string]string
	MemoryMB        int      // default 4096
	CPU             int      // MHz, default 40000
	HostVolumes     []string // names; each gets an empty directory
	GCDiskThreshold int      // percent, default 99
	GCMaxAllocs     int      // default 5000
	HCL             string   // extra lines inside client{}; Nomad rejects a repeated key
	AgentHCL        string   // extra blocks beside client{}
	Drivers         []string // task drivers beside raw_exec
	ConsulAddr      string   // of a Consul agent that the caller started
}

// commonHCL keeps an agent on the loopback interface: by default it would
// contact an update service and Consul.
func (c *Cluster) commonHCL(a *Agent, datacenter, consulAddr string) string {
	if consulAddr == "" {
		// Even with its Consul features off, an agent asks the machine's own Consul.
		consulAddr = "unix://" + filepath.Join(c.Dir, "no-consul.sock")
	}
	bind := "127.0.0.1"
	if c.config.Advertise != "" {
		bind = "0.0.0.0"
	}
	var shortTokens string
	if c.AtLeast("1.4") {
		shortTokens = `token_min_expiration_ttl = "1s"`
	}
	hcl := fmt.Sprintf(`name                 = %q
region               = %q
datacenter           = %q
data_dir             = %q
bind_addr            = %[11]q
disable_update_check = true
ports {
  http = %[5]d
  rpc  = %[6]d
  serf = %[7]d
}
advertise {
  http = "%[12]s:%[5]d"
  rpc  = "%[12]s:%[6]d"
  serf = "%[12]s:%[7]d"
}
consul {
  address          = %[10]q
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}
telemetry {
  collection_interval = "10s"
}
acl {
  enabled = %[8]t
  %[9]s
}
`, a.Name, c.config.Region, datacenter, a.DataDir, a.ports.http(),
		a.ports.rpc(), a.ports.serf(), c.config.ACL, shortTokens, consulAddr, bind, c.advertised())
	if c.config.TLS {
		cert, key := c.certPaths("agent")
		hcl += fmt.Sprintf(`tls {
  http                   = true
  rpc                    = true
  verify_server_hostname = true
  verify_https_client    = true
  ca_file                = %q
  cert_file              = %q
  key_file               = %q
}
`, c.CACert, cert, key)
	}
	return hcl
}

func (c *Cluster) serverHCL(a *Agent) string {
	var extra strings.Builder
	grace := cmp.Or(c.config.HeartbeatGrace, 5*time.Minute)
	if grace <= 10*time.Second {
		extra.WriteString("  min_heartbeat_ttl = \"1s\"\n")
	}
	if len(c.Servers) > 0 {
		fmt.Fprintf(&extra, "  server_join {\n    retry_join = [%s]\n    retry_interval = \"1s\"\n  }\n", c.serverAddrs((*ports).serf))
	}
	return c.commonHCL(a, "dc1", "") + fmt.Sprintf(`server {
  enabled          = true
  bootstrap_expect = %d
  raft_multiplier  = %d
  heartbeat_grace  = %q
%s%s
}
`, c.config.Servers, cmp.Or(c.config.RaftMultiplier, 1), grace, &extra, c.config.ServerHCL)
}

func (c *Cluster) clientHCL(a *Agent, spec Client) (string, error) {
	var extra strings.Builder
	if spec.Pool != "" {
		fmt.Fprintf(&extra, "  node_pool = %q\n", spec.Pool)
	}
	if len(spec.Meta) > 0 {
		extra.WriteString("  meta {\n")
		for _, key := range slices.Sorted(maps.Keys(spec.Meta)) {
			fmt.Fprintf(&extra, "    %q = %q\n", key, spec.Meta[key])
		}
		extra.WriteString("  }\n")
	}
	for _, name := range spec.HostVolumes {
		path := a.VolumeDir(name)
		if err := os.MkdirAll(path, 0o755); err != nil {
			return "", err
		}
		fmt.Fprintf(&extra, "  host_volume %q {\n    path = %q\n  }\n", name, path)
	}
	loopback := "lo0"
	if runtime.GOOS == "linux" {
		loopback = "lo"
	}
	low, high := a.ports.dynamic()

	// These fingerprinters would contact cloud metadata addresses, or services
	// of the machine's own.
	denied := "env_aws,env_gce,env_azure,env_digitalocean,vault"
	if spec.ConsulAddr == "" {
		denied += ",consul"
	}
	drivers := strings.Join(append([]string{"raw_exec"}, spec.Drivers...), ",")

	// With ::1 in the default network, a static port would fit twice on a node.
	// On 1.3, another network that claims the address takes it out. By 1.6 it
	// stays in both, so the ports that get used are reserved there as well. To
	// reserve all of them would make every plan take seconds.
	return c.commonHCL(a, cmp.Or(spec.Datacenter, "dc1"), spec.ConsulAddr) + fmt.Sprintf(`client {
  enabled                  = true
  servers                  = [%s]
  node_class               = %q
  network_interface        = %q
  cpu_total_compute        = %d
  memory_total_mb          = %d
  min_dynamic_port         = %d
  max_dynamic_port         = %d
  gc_disk_usage_threshold  = %d
  gc_inode_usage_threshold = 99
  gc_max_allocs            = %d
  options {
    "fingerprint.denylist"   = %q
    "driver.allowlist"       = %q
    "driver.raw_exec.enable" = "1"
  }
  host_network "ipv6" {
    cidr           = "::1/128"
    reserved_ports = %q
  }
%s%s
}
%s
`, c.serverAddrs((*ports).rpc), spec.Class, loopback, cmp.Or(spec.CPU, 40000), cmp.Or(spec.MemoryMB, 4096),
		low, high, cmp.Or(spec.GCDiskThreshold, 99),
		cmp.Or(spec.GCMaxAllocs, 5000), denied, drivers, staticPorts, &extra, spec.HCL, spec.AgentHCL), nil
}

func (c *Cluster) serverAddrs(port func(*ports) int) string {
	var addrs []string
	for _, s := range c.Servers {
		addrs = append(addrs, fmt.Sprintf(`"127.0.0.1:%d"`, port(s.ports)))
	}
	return strings.Join(addrs, ", ")
}

func (c *Cluster) advertised() string { return cmp.Or(c.config.Advertise, "127.0.0.1") }

// RPCAddr is where clients reach a server.
func (a *Agent) RPCAddr() string { return fmt.Sprintf("%s:%d", a.cluster.advertised(), a.ports.rpc()) }

func (c *Cluster) certPaths(name string) (cert, key string) {
	return filepath.Join(c.Dir, name+".pem"), filepath.Join(c.Dir, name+"-key.pem")
}
