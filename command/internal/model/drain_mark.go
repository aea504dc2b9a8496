package model

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// MetaPrefix starts every key that nomad-ext stores in drain metadata.
const MetaPrefix = "nomad-ext."

// The formats of drain metadata. They have the same keys. A drain gets format 2,
// which the first release refuses, only if its record must not be ignored.
const (
	markFormat1 = "1"
	markFormat2 = "2"
)

const (
	keyVersion      = MetaPrefix + "version"
	keyWasEligible  = MetaPrefix + "was-eligible"
	keyIgnoreSystem = MetaPrefix + "ignore-system"
	keySince        = MetaPrefix + "since"
	keyResent       = MetaPrefix + "resent"
	keySurged       = MetaPrefix + "surged"
	keyRecord       = MetaPrefix + "record"
)

// DrainMark is the metadata by which a drain is known as ours.
type DrainMark struct {
	// WasEligible is whether the node took work before we drained it.
	WasEligible bool
	// IgnoreSystem is recorded because Nomad forgets it when the drain ends.
	IgnoreSystem bool
	// Since is the start of an earlier drain whose allocations are still moving,
	// because a new drain resets LastDrain.StartedAt.
	Since time.Time
	// Resent counts our own updates to the drain, to tell them from others'.
	Resent int
	// Surged lists the jobs whose counts were raised for the drain.
	Surged []JobKey
	// Record is the node's record as of the drain. The first release wrote none.
	Record NodeRecord
}

// Meta encodes the mark.
func (m DrainMark) Meta() map[string]string {
	meta := map[string]string{
		keyVersion:      markFormat1,
		keyWasEligible:  strconv.FormatBool(m.WasEligible),
		keyIgnoreSystem: strconv.FormatBool(m.IgnoreSystem),
	}
	if m.Record.Revision > 0 {
		meta[keyRecord] = m.Record.Encode()
	}
	if m.Record.beyondFormat1() {
		meta[keyVersion] = markFormat2
	}
	if !m.Since.IsZero() {
		meta[keySince] = m.Since.UTC().Format(time.RFC3339)
	}
	if m.Resent > 0 {
		meta[keyResent] = strconv.Itoa(m.Resent)
	}
	if len(m.Surged) > 0 {
		jobs := url.Values{}
		for _, key := range m.Surged {
			jobs.Add(key.Namespace, key.ID)
		}
		meta[keySurged] = jobs.Encode()
	}
	return meta
}

// ParseDrainMark decodes drain metadata. It gives nil for somebody else's
// drain, and an error for a mark that is damaged or from a newer release.
func ParseDrainMark(meta map[string]string) (*DrainMark, error) {
	version, ours := meta[keyVersion]
	if !ours {
		return nil, nil
	}
	if version != markFormat1 && version != markFormat2 {
		return nil, fmt.Errorf("drain metadata has format %q, and this release reads up to format %s", version, markFormat2)
	}
	var mark DrainMark
	var err error
	damaged := func(key string) error { return fmt.Errorf("drain metadata has a bad %s: %q", key, meta[key]) }
	mark.WasEligible, err = strconv.ParseBool(meta[keyWasEligible])
	if err != nil {
		return nil, damaged(keyWasEligible)
	}
	mark.IgnoreSystem, err = strconv.ParseBool(meta[keyIgnoreSystem])
	if err != nil {
		return nil, damaged(keyIgnoreSystem)
	}
	if text, ok := meta[keySince]; ok {
		mark.Since, err = time.Parse(time.RFC3339, text)
		if err != nil || !strings.HasSuffix(text, "Z") {
			return nil, damaged(keySince)
		}
		mark.Since = mark.Since.Truncate(time.Second)
	}
	if text, ok := meta[keyResent]; ok {
		mark.Resent, err = strconv.Atoi(text)
		if err != nil || mark.Resent < 0 {
			return nil, damaged(keyResent)
		}
	}
	mark.Record, err = ParseNodeRecord(meta[keyRecord])
	if err != nil {
		return nil, fmt.Errorf("drain metadata's %w", err)
	}
	jobs, err := url.ParseQuery(meta[keySurged])
	if err != nil {
		return nil, damaged(keySurged)
	}
	for namespace, ids := range jobs {
		for _, id := range ids {
			mark.Surged = append(mark.Surged, JobKey{namespace, id})
		}
	}
	slices.SortFunc(mark.Surged, JobKey.Compare)
	return &mark, nil
}

// Mark is our mark on the node's last drain, or nil if there is no readable one.
func (n *Node) Mark() *DrainMark {
	if n.LastDrain == nil {
		return nil
	}
	mark, _ := ParseDrainMark(n.LastDrain.Meta)
	return mark
}
