package wait

import "time"

// proofLasts is how long something that was seen may be acted on.
const proofLasts = 10 * time.Second

// Proof times the way from an observation to what rests on it. An outage, or a process that
// was suspended, can make minutes of a single write.
type Proof struct {
	made time.Time
	// lapses counts the times that it was too old. Each doubles its life, so that a cluster
	// which is merely slow gets through.
	lapses int
}

// Renew notes that the observation has just been made.
func (p *Proof) Renew() { p.made = time.Now() }

// Lapsed reports whether the observation must be made again.
func (p *Proof) Lapsed() bool {
	// The monotonic clock stands still while the machine sleeps.
	age := max(time.Since(p.made), time.Since(p.made.Round(0)))
	if age < proofLasts<<p.lapses {
		return false
	}
	p.lapses++
	return true
}
