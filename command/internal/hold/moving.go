package hold

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/owner"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	// MovingKey is the dynamic node metadata by which a guarded drain says that it is
	// starting a wave: the format, the time on the servers' clock, and a word that
	// makes each claim differ from the last, with spaces between.
	MovingKey    = "unique.nomad-ext.moving"
	movingFormat = "1"
	// A drain acts on its claim for movingLife at most. Others respect one that they
	// have seen unchanged until movingLapse, each by its own clock, and then take its
	// owner for dead. One that is dated movingStale ago is not waited for at all.
	movingLife  = 20 * time.Second
	movingLapse = 45 * time.Second
	movingStale = 5 * time.Minute
	// mostStrangers bounds the nodes that are asked although they share no group. A
	// drain at work changes its node often, so the ones changed last are asked.
	mostStrangers = 16
	// silentFor is how long an agent that did not answer is not asked again.
	silentFor = 15 * time.Second
)

// Moving is one node's claim to start a wave of moves, and its view of the claims of
// other nodes. Each is written to and read from the node's agent, which takes no
// variables and has no lag.
type Moving struct {
	session wait.Session
	node    *model.Node
	// stored is set while the agent may have a claim of ours.
	stored bool
	// seen holds the last claim of each other node.
	seen map[string]*sighting
	// silent holds when each agent last failed to answer.
	silent map[string]time.Time
	// last is the node whose claim was last found to stand.
	last *model.Node
}

// sighting is a claim, and when it was first seen.
type sighting struct {
	text  string
	since time.Time
}

// NewMoving prepares the claims of a full node, which must be ineligible by the time
// of its first: other drains look only at such nodes.
func NewMoving(s wait.Session, node *model.Node) *Moving {
	return &Moving{session: s, node: node, seen: map[string]*sighting{}, silent: map[string]time.Time{}}
}

// Claim makes or renews the node's claim, and gives the time up to which it may be
// acted on.
func (m *Moving) Claim(ctx context.Context) (time.Time, error) {
	until := time.Now().Add(movingLife)
	if m.isSilent(m.node.ID) {
		return until, nil
	}
	client := m.session.Client
	text := strings.Join([]string{movingFormat, client.Now().UTC().Format(time.RFC3339), rand.Text()[:8]}, " ")
	err := client.Write().SetNodeMeta(ctx, m.node, MovingKey, &text)
	if !errors.Is(err, cluster.ErrNoNodeMeta) {
		m.stored = true
		return until, err
	}
	m.silent[m.node.ID] = time.Now()
	m.session.Monitor.Warn(verdict.Because(verdict.CodeGuardUnclaimed, verdict.Subject{NodeID: m.node.ID},
		fmt.Sprintf("Node %q cannot tell other drains of its moves: %s", m.node.Name, err),
		"Guarded drains that share a group go by the order of their node IDs instead, which is less sure."))
	return time.Now().Add(movingLife), nil
}

// Withdraw removes the node's claim.
func (m *Moving) Withdraw(ctx context.Context) error {
	if !m.stored {
		return nil
	}
	err := m.session.Client.Write().SetNodeMeta(ctx, m.node, MovingKey, nil)
	m.stored = err != nil
	return err
}

// ClearMoving removes a claim that a killed drain has left on a full node. If that
// fails, the claim lapses.
func ClearMoving(ctx context.Context, client *cluster.Client, node *model.Node) {
	meta, err := client.NodeMeta(ctx, node)
	if err == nil && meta[MovingKey] != "" {
		_ = client.Write().SetNodeMeta(ctx, node, MovingKey, nil)
	}
}

func (m *Moving) isSilent(id string) bool { return time.Since(m.silent[id]) < silentFor }

// Rival names a drain whose claim stands, if there is one. It asks every ineligible
// node that has one of the allocations. alone says that no other guard can be at work.
func (m *Moving) Rival(ctx context.Context, siblings []*model.Allocation) (name string, alone bool, err error) {
	shared := map[string][]string{}
	for _, a := range siblings {
		shared[a.NodeID] = append(shared[a.NodeID], a.ID)
	}
	alone = true
	if m.last != nil {
		// A wait for one claim asks only its node.
		alone, err = m.look(ctx, []*model.Node{m.last}, shared)
	}
	if err == nil && m.last == nil {
		var nodes []*model.Node
		nodes, err = m.candidates(ctx, shared)
		if err == nil {
			alone, err = m.look(ctx, nodes, shared)
		}
	}
	if err != nil || m.last == nil {
		return "", alone, err
	}
	return fmt.Sprintf("the drain of node %q", m.last.Name), false, nil
}

// candidates lists the other nodes on which a guard may be at work.
func (m *Moving) candidates(ctx context.Context, shared map[string][]string) ([]*model.Node, error) {
	nodes, err := m.session.Client.IneligibleNodes(ctx)
	slices.SortFunc(nodes, func(a, b *model.Node) int { return cmp.Compare(b.ModifyIndex, a.ModifyIndex) })
	var candidates []*model.Node
	strangers := 0
	for _, node := range nodes {
		switch {
		case node.ID == m.node.ID || node.Eligible() || node.Unreachable():
		case len(shared[node.ID]) > 0:
			candidates = append(candidates, node)
		case strangers < mostStrangers && !m.isSilent(node.ID):
			strangers++
			candidates = append(candidates, node)
		}
	}
	return candidates, err
}

// reading is what one node has said.
type reading struct {
	text string
	// idle is set if no guard can be at work there, and silent if its agent gave no answer.
	idle, silent bool
}

// look reads the nodes' claims, and notes in last a node whose claim stands.
func (m *Moving) look(ctx context.Context, nodes []*model.Node, shared map[string][]string) (alone bool, err error) {
	readings := make([]reading, len(nodes))
	err = cluster.Each(ctx, nodes, func(ctx context.Context, i int, node *model.Node) (err error) {
		readings[i], err = m.read(ctx, node.ID, shared[node.ID])
		return err
	})
	if err != nil {
		return false, err
	}
	m.last = nil
	alone = true
	for i, node := range nodes {
		alone = alone && readings[i].idle
		if readings[i].silent {
			m.silent[node.ID] = time.Now()
		}
		if m.stands(node.ID, readings[i].text) {
			m.last = node
		}
	}
	return alone, nil
}

// read asks a node for its claim. shared holds the IDs of its allocations in our groups.
// If it can store no claim, and has the lower ID, it is taken to claim until those
// have left it, or have stopped leaving.
func (m *Moving) read(ctx context.Context, id string, shared []string) (reading, error) {
	node, err := m.session.Client.Node(ctx, id)
	if err != nil || node == nil || node.Eligible() {
		return reading{idle: true}, err
	}
	if len(shared) == 0 && !owner.DrainedSince(node).IsZero() && node.LastDrain.Status == model.DrainComplete {
		return reading{idle: true}, nil
	}
	meta, err := m.session.Client.NodeMeta(ctx, node)
	switch {
	case !errors.Is(err, cluster.ErrNoNodeMeta):
		return reading{text: meta[MovingKey]}, err
	case id < m.node.ID:
		return reading{text: strings.Join(slices.Sorted(slices.Values(shared)), ","), silent: true}, nil
	default:
		return reading{silent: true}, nil
	}
}

// stands reports whether a node's claim must be waited for. One in another format is
// respected like any other.
func (m *Moving) stands(id, text string) bool {
	if m.seen[id] == nil || m.seen[id].text != text {
		m.seen[id] = &sighting{text: text, since: time.Now()}
	}
	if words := strings.Fields(text); len(words) > 1 && words[0] == movingFormat {
		made, err := time.Parse(time.RFC3339, words[1])
		if err == nil && m.session.Client.Now().Sub(made) > movingStale {
			return false
		}
	}
	return text != "" && time.Since(m.seen[id].since) < movingLapse
}
