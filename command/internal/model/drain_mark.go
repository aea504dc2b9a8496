package model

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"strconv"
	"strings"
)

// MetaPrefix starts every key that nomad-ext stores in drain metadata.
const MetaPrefix = "nomad-ext."

// MarkFormat is the format of a drain's metadata. Earlier releases leave a node alone
// whose drain has it.
const MarkFormat = "3"

// The keys of a mark.
const (
	KeyVersion     = MetaPrefix + "version"
	KeyWasEligible = MetaPrefix + "was-eligible"
	keyPurpose     = MetaPrefix + "reason"
	keyBootID      = MetaPrefix + "boot-id"
	keyAbsence     = MetaPrefix + "absence"
)

// DrainMark is the metadata by which a drain is known as ours. It is all that a drain
// without the ledger remembers.
type DrainMark struct {
	Purpose     Purpose
	WasEligible bool
	BootID      string
	// Absence is the ID of the absence in the node's record, if there is one.
	Absence string
}

// Over gives some metadata with the mark in the place of any keys of ours.
func (m DrainMark) Over(others map[string]string) map[string]string {
	meta := map[string]string{
		KeyVersion: MarkFormat, keyPurpose: string(m.Purpose), KeyWasEligible: strconv.FormatBool(m.WasEligible),
		keyBootID: m.BootID, keyAbsence: m.Absence,
	}
	maps.DeleteFunc(meta, func(_, value string) bool { return value == "" })
	for key, value := range others {
		if !strings.HasPrefix(key, MetaPrefix) {
			meta[key] = value
		}
	}
	return meta
}

// Mark is our mark on the node's last drain, or nil if it has none in today's format.
func (n *Node) Mark() *DrainMark {
	if n.LastDrain == nil || n.LastDrain.Meta[KeyVersion] != MarkFormat {
		return nil
	}
	meta := n.LastDrain.Meta
	wasEligible, err := strconv.ParseBool(meta[KeyWasEligible])
	if err != nil || meta[keyPurpose] == "" {
		return nil
	}
	return &DrainMark{
		Purpose: Purpose(meta[keyPurpose]), WasEligible: wasEligible, BootID: meta[keyBootID], Absence: meta[keyAbsence],
	}
}

// DrainID tells the node's last drain from any other, whether or not it has ended. It
// is empty if there has been none.
func (n *Node) DrainID() string {
	if n.LastDrain == nil {
		return ""
	}
	digest := sha256.Sum256(fmt.Appendf(nil, "%d %q", n.LastDrain.StartedAt.Unix(), n.LastDrain.Meta))
	return hex.EncodeToString(digest[:8])
}
