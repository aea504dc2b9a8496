package verdict

import (
	"fmt"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

// Names words Nomad's objects for messages and tables.
type Names struct {
	// FullIDs gives whole IDs rather than their first eight characters.
	FullIDs bool
}

// ID gives an ID at the length that the user asked for.
func (n Names) ID(id string) string {
	if n.FullIDs {
		return id
	}
	return model.Short(id)
}

// Allocation names an allocation at the start of a message.
func (n Names) Allocation(a *model.Allocation) string {
	return fmt.Sprintf("Allocation %q (%s)", n.ID(a.ID), a.Name)
}

// Node names a node within a message.
func (n Names) Node(node *model.Node) string {
	return fmt.Sprintf("%q (%s)", node.Name, n.ID(node.ID))
}

// ByteSize words an amount of data.
func ByteSize(bytes int64) string {
	switch {
	case bytes < 1<<10:
		return Plural(int(bytes), "byte")
	case bytes < 1<<20:
		return fmt.Sprintf("%.1f kB", float64(bytes)/(1<<10))
	default:
		return fmt.Sprintf("%.1f MB", float64(bytes)/(1<<20))
	}
}
