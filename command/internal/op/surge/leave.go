package surge

// Leave stops renewing the leases, and leaves the counts raised. The next run takes
// them over as it would from a process that was killed.
func (s *Surge) Leave() {
	for _, l := range s.jobs {
		l.lease.Drop()
	}
	s.jobs = nil
}
