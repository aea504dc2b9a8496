package model

import "cmp"

// The keys of job or group metadata by which a job's owner says how it moves.
const (
	KeyMove = "nomad_ext_move"
	KeyData = "nomad_ext_data"
)

// Wishes is the part of a job's or a group's metadata that is addressed to us.
type Wishes struct {
	Move MoveWish `json:"nomad_ext_move,omitempty"`
	Data DataWish `json:"nomad_ext_data,omitempty"`
}

// MoveWish is a value of KeyMove.
type MoveWish string

// The ways in which a group may move.
const (
	MoveSurge   MoveWish = "surge"
	MovePinned  MoveWish = "pinned"
	MoveAnytime MoveWish = "anytime"
)

// DataWish is a value of KeyData.
type DataWish string

// DataDisposable lets a group's local data be left behind or lost.
const DataDisposable DataWish = "disposable"

// WishesOf gives the wishes for a group. Its own win over the job's.
func (j *Job) WishesOf(group string) Wishes {
	wishes := j.Meta
	if g := j.Group(group); g != nil {
		wishes.Move = cmp.Or(g.Meta.Move, wishes.Move)
		wishes.Data = cmp.Or(g.Meta.Data, wishes.Data)
	}
	return wishes
}
