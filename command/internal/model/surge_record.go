package model

import (
	"fmt"
	"strconv"
)

// SurgeVersion is the format of the surge records that this release writes.
const SurgeVersion = 1

const (
	keyNode        = MetaPrefix + "node"
	keyOriginal    = MetaPrefix + "original-count"
	keyRaised      = MetaPrefix + "raised-count"
	keyBaseVersion = MetaPrefix + "base-version"
	keyOwnVersion  = MetaPrefix + "own-version"
	keyJobIndex    = MetaPrefix + "job-create-index"
)

// SurgeRecord says how to undo the raising of one group's count. It is the
// metadata of the scaling event that raised it.
type SurgeRecord struct {
	NodeID      string
	WasEligible bool
	// Original and Raised are the group's count before and after.
	Original, Raised uint64
	// BaseVersion is the job's version before any of its groups was raised, and
	// OwnVersion the one that raising this group made.
	BaseVersion, OwnVersion uint64
	// JobCreateIndex tells the job from a later one of the same name.
	JobCreateIndex uint64
}

func (r *SurgeRecord) numbers() map[string]*uint64 {
	return map[string]*uint64{
		keyOriginal: &r.Original, keyRaised: &r.Raised,
		keyBaseVersion: &r.BaseVersion, keyOwnVersion: &r.OwnVersion, keyJobIndex: &r.JobCreateIndex,
	}
}

// Meta encodes the record.
func (r SurgeRecord) Meta() map[string]string {
	meta := map[string]string{
		keyVersion: strconv.Itoa(SurgeVersion), keyNode: r.NodeID, keyWasEligible: strconv.FormatBool(r.WasEligible),
	}
	for key, number := range r.numbers() {
		meta[key] = strconv.FormatUint(*number, 10)
	}
	return meta
}

// ParseSurgeRecord decodes a scaling event's metadata. It gives nil for somebody
// else's event, and an error for one that is damaged or from a newer release.
func ParseSurgeRecord(meta map[string]string) (*SurgeRecord, error) {
	version, ours := meta[keyVersion]
	if !ours {
		return nil, nil
	}
	if version != strconv.Itoa(SurgeVersion) {
		return nil, fmt.Errorf("its surge record has format %q, and this release reads format %d", version, SurgeVersion)
	}
	record := &SurgeRecord{NodeID: meta[keyNode], WasEligible: meta[keyWasEligible] == "true"}
	for key, number := range record.numbers() {
		var err error
		*number, err = strconv.ParseUint(meta[key], 10, 63)
		if err != nil {
			return nil, fmt.Errorf("its surge record has a bad %s: %q", key, meta[key])
		}
	}
	return record, nil
}
