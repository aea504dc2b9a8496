// Package nomad is a small Nomad 1.11 in memory: the calls that the product makes,
// and the servers and clients behind them.
//
// It starts no goroutine and takes no lock. Everything that happens by itself is an
// event in one queue, which the caller runs with Next and Step; package sim does so
// under testing/synctest.
//
// The unexported records are what the servers believe, and what the API says. Node
// and Instance are the truth: which machines are on, what runs and answers on them,
// and what their disks hold.
//
// All tasks of a group start and end together. Only memory and static ports run out.
// System jobs have no deployment, as before 1.11. A request for anything else that is
// missing, such as a canary or a CSI volume, is noted in Cluster.Gaps.
package nomad

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
)

// Config describes a cluster. The zero value has one server and no clients.
type Config struct {
	// Seed chooses IDs, delays and ties between nodes.
	Seed  uint64
	Nodes []NodeConfig
	// Servers is how many there are, named "s1", "s2"...; the default is 1.
	Servers int
	ACL     bool
	// NoVariables makes the servers say that they are 1.3, and lack variables.
	NoVariables bool
	// VariableKiB is how much a variable holds; the default is 64.
	VariableKiB int
	// NoExpect leaves bootstrap_expect unset, as in a cluster that grew from one server.
	NoExpect bool
	// LostKeyring makes every request for a variable fail.
	LostKeyring bool
	// Namespaces exist beside "default".
	Namespaces []string
	// TrackedVersions is how many versions of a job are kept; the default is 6.
	TrackedVersions int
	// Preemption lets services and batch work evict. System jobs always may.
	Preemption bool
	// Heartbeat is how long a node whose agent has gone still reads ready; the default is 25 s.
	Heartbeat time.Duration
}

// Cluster is the servers' state, and the machines around them.
type Cluster struct {
	// LeaderClock is how far ahead the clock is that stamps the servers' records.
	LeaderClock time.Duration
	// DateClock is the same for the Date header of an answer from a server.
	DateClock time.Duration
	// Backlog is how much longer than usual a new evaluation waits for a worker.
	Backlog time.Duration
	// Gaps lists what was asked for and is not simulated.
	Gaps []string
	// Elections counts the leaders that stopped, and Transfers those that handed over.
	Elections, Transfers int

	config Config
	random *rand.Rand
	queue  queue
	parked []*parkedQuery
	// reacting is set while a reaction to the latest writes is queued.
	reacting bool

	index  uint64
	tables [tableCount]uint64
	// These are in the order of their IDs, as Nomad lists them.
	nodes       []*nodeRecord
	jobs        []*jobRecord
	allocations []*allocation
	evaluations []*evaluation
	deployments []*deployment
	variables   []*variable
	tokens      map[string]*token

	servers []*Server
	leader  *Server
	// elected is when the last election ends.
	elected time.Time

	machines   []*Node
	instances  []*Instance
	behaviours []func(*Instance)
	// encoded holds each version of a job as JSON, since every allocation repeats it.
	encoded map[*api.Job][]byte
}

type table int

const (
	nodesTable table = iota
	jobsTable
	allocationsTable
	evaluationsTable
	deploymentsTable
	variablesTable
	tableCount
)

// New gives a cluster whose nodes are ready.
func New(config Config) *Cluster {
	config.Servers = cmp.Or(config.Servers, 1)
	config.TrackedVersions = cmp.Or(config.TrackedVersions, 6)
	config.Heartbeat = cmp.Or(config.Heartbeat, 25*time.Second)
	config.Namespaces = append([]string{api.DefaultNamespace}, config.Namespaces...)
	c := &Cluster{
		config: config, random: rand.New(rand.NewPCG(config.Seed, 0)), index: 1,
		tokens: map[string]*token{ManagementToken: {management: true}}, encoded: map[*api.Job][]byte{},
	}
	c.addServers()
	for _, node := range config.Nodes {
		c.AddNode(node)
	}
	return c
}

// Index is that of the latest write.
func (c *Cluster) Index() uint64 { return c.index }

// commit gives the Raft index of a write to some tables.
func (c *Cluster) commit(tables ...table) uint64 {
	c.index++
	for _, t := range tables {
		c.tables[t] = c.index
	}
	if !c.reacting && !slices.Equal(tables, []table{variablesTable}) {
		c.reacting = true
		c.soon(5*time.Millisecond, c.react)
	}
	return c.index
}

// react lets everything that watches the state look at it.
func (c *Cluster) react() {
	c.reacting = false
	for _, n := range c.machines {
		n.pull()
	}
	c.watchDrains()
	c.updateJobStatuses()
}

// now is the time on the leader's clock.
func (c *Cluster) now() time.Time { return time.Now().Add(c.LeaderClock).UTC() }

// second is now, as Nomad keeps the times of a node's drains.
func (c *Cluster) second() time.Time { return c.now().Truncate(time.Second) }

func (c *Cluster) newID() string { return idOf(c.random.Uint64()) }

// idOf gives the UUID that some values stand for.
func idOf(values ...any) string {
	sum := sha256.Sum256(fmt.Append(nil, values...))
	return fmt.Sprintf("%x-%x-%x-%x-%x", sum[:4], sum[4:6], sum[6:8], sum[8:10], sum[10:16])
}

// Chance gives a number that the seed and some values decide. Unlike a generator's,
// it does not depend on what was drawn before.
func (c *Cluster) Chance(a, b uint64) uint64 {
	return rand.NewPCG(c.config.Seed^(a*0x9e3779b97f4a7c15), b).Uint64()
}

// numberOf turns an ID into a value for Chance.
func numberOf(id string) uint64 { return binary.LittleEndian.Uint64([]byte(id[:8])) }

// record is a row of a table.
type record interface{ key() string }

func position[T record](rows []T, key string) (int, bool) {
	return slices.BinarySearchFunc(rows, key, func(row T, key string) int { return cmp.Compare(row.key(), key) })
}

// find gives the row with a key, or nil.
func find[T record](rows []T, key string) (row T) {
	if i, found := position(rows, key); found {
		row = rows[i]
	}
	return row
}

func insert[T record](rows []T, row T) []T {
	i, _ := position(rows, row.key())
	return slices.Insert(rows, i, row)
}

// where gives the items that pass a test, in a new list that is never nil.
func where[T any](items []T, keep func(T) bool) []T {
	kept := []T{}
	for _, item := range items {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

// lastTen adds an event to a history, of which Nomad keeps ten.
func lastTen[T any](events []T, event T) []T {
	return append(slices.Clip(events[max(0, len(events)-9):]), event)
}

// valueOf reads an optional field of the API.
func valueOf[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}
