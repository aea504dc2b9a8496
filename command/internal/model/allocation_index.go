package model

import (
	"strconv"
	"strings"
)

// IndexSuffix is the end of the allocation's name, such as "[2]", which Nomad adds to
// the source of a per_alloc volume.
func (a *Allocation) IndexSuffix() string {
	i := strings.LastIndexByte(a.Name, '[')
	if i < 0 {
		return ""
	}
	return a.Name[i:]
}

// Index is the number in the allocation's name. A lower count stops the highest first.
func (a *Allocation) Index() int {
	// Nomad gives every allocation's name one.
	index, _ := strconv.Atoi(strings.Trim(a.IndexSuffix(), "[]"))
	return index
}
