package hold

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

const (
	// MovingKey is the dynamic node metadata in which a guarded drain names the
	// allocations that it is about to stop: the format, a word that makes each
	// claim differ from the last, and their short IDs, with spaces between.
	MovingKey    = "unique.nomad-ext.moving"
	movingFormat = "1"
	// A drain acts on its claim for movingLife at most. Others respect one that they
	// have seen unchanged until movingLapse, and then take its owner for dead. Each
	// goes by its own clock.
	movingLife  = 20 * time.Second
	movingLapse = 45 * time.Second
)

// Moving is one node's claims on its own allocations, and its view of the claims
// of other nodes. Each is written to and read from the node's agent, which needs no
// variables and has no lag.
type Moving struct {
	session wait.Session
	node    *model.Node
	// seen holds the last claim of each other node.
	seen map[string]*sighting
}

// sighting is a claim, and when it was first seen.
type sighting struct {
	text  string
	since time.Time
}

// NewMoving prepares the claims of a full node, which must be ineligible by the time
// of its first: other drains look only at such nodes.
func NewMoving(s wait.Session, node *model.Node) *Moving {
	return &Moving{session: s, node: node, seen: map[string]*sighting{}}
}

// Claim replaces the node's claim, and gives the time up to which it may be acted on.
func (m *Moving) Claim(ctx context.Context, allocations []*model.Allocation) (time.Time, error) {
	until := time.Now().Add(movingLife)
	err := m.session.Client.Write().SetNodeMeta(ctx, m.node, MovingKey, new(encodeMoving(rand.Text()[:8], allocations)))
	if errors.Is(err, cluster.ErrNoNodeMeta) {
		m.session.Monitor.Warn(verdict.Because(verdict.CodeGuardUnclaimed, verdict.Subject{NodeID: m.node.ID},
			fmt.Sprintf("Node %q cannot tell other drains of its moves: %s", m.node.Name, err),
			"Guarded drains that share a group go by the order of their node IDs instead, which is less sure."))
		return until, nil
	}
	return until, err
}

// Withdraw removes the node's claim.
func (m *Moving) Withdraw(ctx context.Context) error {
	return m.session.Client.Write().SetNodeMeta(ctx, m.node, MovingKey, nil)
}

// Others gives the IDs of those of the allocations that their own nodes claim.
func (m *Moving) Others(ctx context.Context, allocations []*model.Allocation) (map[string]bool, error) {
	byNode := map[string][]*model.Allocation{}
	for _, a := range allocations {
		if a.NodeID != m.node.ID {
			byNode[a.NodeID] = append(byNode[a.NodeID], a)
		}
	}
	nodes, err := m.session.Client.NewView().WatchNodes(ctx, slices.Collect(maps.Keys(byNode)))
	if err != nil {
		return nil, err
	}
	rivals := slices.DeleteFunc(slices.Collect(maps.Values(nodes)), (*model.Node).Eligible)
	texts := make([]string, len(rivals))
	err = cluster.Each(ctx, rivals, func(ctx context.Context, i int, rival *model.Node) (err error) {
		texts[i], err = m.read(ctx, rival.ID, byNode[rival.ID])
		return err
	})
	if err != nil {
		return nil, err
	}
	claimed := map[string]bool{}
	for i, rival := range rivals {
		if m.lapsed(rival.ID, texts[i]) {
			continue
		}
		for _, a := range byNode[rival.ID] {
			if claims(texts[i], a) {
				claimed[a.ID] = true
			}
		}
	}
	return claimed, nil
}

// read gives another node's claim. Of two nodes that can store none, the one with
// the lower ID is taken to claim all that it has.
func (m *Moving) read(ctx context.Context, id string, allocations []*model.Allocation) (string, error) {
	node, err := m.session.Client.Node(ctx, id)
	if err != nil || node == nil {
		return "", err
	}
	meta, err := m.session.Client.NodeMeta(ctx, node)
	if !errors.Is(err, cluster.ErrNoNodeMeta) {
		return meta[MovingKey], err
	}
	if id < m.node.ID {
		return encodeMoving("assumed", allocations), nil
	}
	return "", nil
}

// lapsed reports whether a node's claim has stayed the same for too long.
func (m *Moving) lapsed(id, text string) bool {
	if m.seen[id] == nil || m.seen[id].text != text {
		m.seen[id] = &sighting{text: text, since: time.Now()}
	}
	return time.Since(m.seen[id].since) >= movingLapse
}

func encodeMoving(word string, allocations []*model.Allocation) string {
	ids := make([]string, len(allocations))
	for i, a := range allocations {
		ids[i] = model.Short(a.ID)
	}
	slices.Sort(ids)
	return movingFormat + " " + word + " " + strings.Join(ids, " ")
}

// claims reports whether a stored claim covers an allocation of its node. One in
// another format covers them all.
func claims(text string, a *model.Allocation) bool {
	words := strings.Fields(text)
	return len(words) > 0 && (words[0] != movingFormat || slices.Contains(words, model.Short(a.ID)))
}
