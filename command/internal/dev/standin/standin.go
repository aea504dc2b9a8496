// Package standin puts clients without agents on a real Nomad server, so that
// one machine can hold thousands of nodes. Their allocations start and stop the
// moment that Settle is called, and run nothing.
package standin

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// object is a structure of Nomad's RPC, whose Go types are not open source.
type object = map[string]any

// Fleet is a set of stand-in clients. They send no heartbeat, so their cluster
// needs a long HeartbeatGrace. It is safe for concurrent use.
type Fleet struct {
	cluster *testcluster.Cluster

	mu      sync.Mutex
	link    net.Conn
	encoder *codec.Encoder
	decoder *codec.Decoder
	secrets map[string]string
	// held holds the jobs whose allocations Settle leaves alone.
	held map[string]bool
}

// New connects to the RPC port of a cluster's leader, which must not use TLS.
func New(ctx context.Context, cluster *testcluster.Cluster) (*Fleet, error) {
	address, err := cluster.API.Status().Leader()
	if err != nil {
		return nil, err
	}
	link, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	// The first byte selects the protocol.
	if _, err := link.Write([]byte{1}); err != nil {
		return nil, errors.Join(err, link.Close())
	}
	handle := &codec.MsgpackHandle{}
	handle.TimeNotBuiltin = true
	handle.WriterBufferSize = 64 << 10
	return &Fleet{
		cluster: cluster,
		link:    link,
		encoder: codec.NewEncoder(link, handle),
		decoder: codec.NewDecoder(bufio.NewReader(link), handle),
		secrets: map[string]string{},
		held:    map[string]bool{},
	}, nil
}

// Close drops the connection. The nodes stay registered.
func (f *Fleet) Close() error { return f.link.Close() }

// call needs the lock.
func (f *Fleet) call(method, secret string, body object) error {
	body["Region"] = "global"
	body["AuthToken"] = secret
	if err := f.encoder.Encode(object{"ServiceMethod": method, "Seq": 1}); err != nil {
		return err
	}
	if err := f.encoder.Encode(body); err != nil {
		return err
	}
	var header struct{ Error string }
	if err := f.decoder.Decode(&header); err != nil {
		return err
	}
	if err := f.decoder.Decode(&struct{}{}); err != nil {
		return err
	}
	if header.Error != "" {
		return fmt.Errorf("%s: %s", method, header.Error)
	}
	return nil
}

func newID() string {
	var b [16]byte
	_, _ = rand.Read(b[:])
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// Add registers a roomy node in datacenter dc1, and gives its ID.
func (f *Fleet) Add(name, class string) (string, error) {
	id := newID()
	node := object{
		"ID": id, "SecretID": newID(), "Name": name, "NodeClass": class,
		"Datacenter": "dc1", "Status": "ready", "HTTPAddr": "127.0.0.1:1",
		"Attributes": object{"kernel.name": "linux", "nomad.version": f.cluster.Version(), "driver.raw_exec": "1"},
		"Drivers":    object{"raw_exec": object{"Detected": true, "Healthy": true, "UpdateTime": time.Now()}},
		"NodeResources": object{
			"Cpu":      object{"CpuShares": 400_000, "TotalCpuCores": 4},
			"Memory":   object{"MemoryMB": 1_000_000},
			"Disk":     object{"DiskMB": 1_000_000},
			"Networks": []object{{"Mode": "host", "Device": "lo", "CIDR": "127.0.0.1/32", "IP": "127.0.0.1", "MBits": 1000}},
			"NodeNetworks": []object{{
				"Mode": "host", "Device": "lo",
				"Addresses": []object{{"Family": "ipv4", "Alias": "default", "Address": "127.0.0.1"}},
			}},
		},
		"ReservedResources": object{},
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.secrets[id] = node["SecretID"].(string)
	// As with a real client, a first registration has no token.
	return id, f.call("Node.Register", "", object{"Node": node})
}

// Settle starts the services that are pending, and ends batch work and whatever
// was told to stop. It gives the number of allocations that changed.
func (f *Fleet) Settle() (int, error) {
	due, _, err := f.cluster.API.Allocations().List(&api.QueryOptions{
		Namespace: api.AllNamespacesNamespace,
		Filter:    `ClientStatus == "pending" or (DesiredStatus != "run" and ClientStatus == "running")`,
		Params:    map[string]string{"task_states": "false"},
	})
	if err != nil {
		return 0, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	var updates []object
	var secret string
	for _, a := range due {
		if f.secrets[a.NodeID] != "" && !f.held[a.JobID] {
			updates = append(updates, update(a))
			secret = f.secrets[updates[0]["NodeID"].(string)]
		}
	}
	if len(updates) == 0 {
		return 0, nil
	}
	return len(updates), f.call("Node.UpdateAlloc", secret, object{"Alloc": updates})
}

func update(a *api.AllocationListStub) object {
	now := time.Now()
	task := object{"State": "running", "StartedAt": now, "Events": []object{{"Type": "Started", "Time": now.UnixNano()}}}
	report := object{
		"ID": a.ID, "NodeID": a.NodeID, "TaskGroup": a.TaskGroup, "ClientStatus": "running", "TaskStates": object{"main": task},
	}
	if a.DesiredStatus != api.AllocDesiredStatusRun || a.JobType == api.JobTypeBatch {
		task["State"] = "dead"
		task["FinishedAt"] = now
		task["Events"] = []object{{"Type": "Terminated", "Time": now.UnixNano()}}
		report["ClientStatus"] = "complete"
	}
	if a.JobType == api.JobTypeService {
		report["DeploymentStatus"] = object{"Healthy": true, "Timestamp": now}
	}
	return report
}

// Hold makes Settle leave a job's allocations as they are.
func (f *Fleet) Hold(jobID string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.held[jobID] = true
}

// Fail reports that an allocation's task has failed.
func (f *Fleet) Fail(a *api.AllocationListStub) error {
	now := time.Now()
	task := object{"State": "dead", "Failed": true, "StartedAt": now, "FinishedAt": now}
	report := object{
		"ID": a.ID, "NodeID": a.NodeID, "TaskGroup": a.TaskGroup, "ClientStatus": "failed", "TaskStates": object{"main": task},
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.call("Node.UpdateAlloc", f.secrets[a.NodeID], object{"Alloc": []object{report}})
}

// Quiet settles until the scheduler and the clients have nothing left to do.
func (f *Fleet) Quiet(ctx context.Context) error {
	return testcluster.WaitFor(ctx, "the scheduler", func() (bool, error) {
		pending, _, err := f.cluster.API.Evaluations().List(&api.QueryOptions{
			Namespace: api.AllNamespacesNamespace, PerPage: 100, Params: map[string]string{"status": api.EvalStatusPending},
		})
		// Before 1.8, a delayed evaluation outlives the purge of its job.
		due := func(e *api.Evaluation) bool { return e.WaitUntil.Before(time.Now()) }
		if err != nil || slices.ContainsFunc(pending, due) {
			return false, err
		}
		changed, err := f.Settle()
		return changed == 0, err
	})
}

// Live settles at intervals until the function that it returns is called, which
// gives the first error.
func (f *Fleet) Live(every time.Duration) (stop func() error) {
	quit := make(chan struct{})
	result := make(chan error, 1)
	go func() {
		for {
			select {
			case <-quit:
				result <- nil
				return
			case <-time.After(every):
			}
			if _, err := f.Settle(); err != nil {
				result <- err
				return
			}
		}
	}()
	return func() error {
		close(quit)
		return <-result
	}
}

// AnswerStats is an intercept for a testcluster.Proxy. It gives the host
// statistics that the absent agents cannot.
func AnswerStats(w http.ResponseWriter, r *http.Request) bool {
	if r.URL.Path != "/v1/client/stats" {
		return false
	}
	_, _ = fmt.Fprintf(w, `{"Uptime":1000,"Timestamp":%d}`, time.Now().UnixNano())
	return true
}
