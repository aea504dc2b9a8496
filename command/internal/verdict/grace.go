package verdict

// Key identifies a part from one judgement to the next. One that gains a grace
// period counts as new, so that the period starts then: an hour of draining must
// not use up the seconds that Nomad is given to notice an emptied node.
func (p Part) Key() Key {
	key := p.Reason.Key()
	if p.Lapse != nil {
		key.Code += ">" + p.Lapse.Code
	}
	return key
}
