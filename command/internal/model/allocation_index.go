package model

import "strings"

// IndexSuffix is the end of the allocation's name, such as "[2]", which Nomad adds to
// the source of a per_alloc volume.
func (a *Allocation) IndexSuffix() string {
	i := strings.LastIndexByte(a.Name, '[')
	if i < 0 {
		return ""
	}
	return a.Name[i:]
}
