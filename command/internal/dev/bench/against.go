package main

// against compares start-up and reaction with another build, in alternating runs.
func (b *bench) against() {
	const other, rounds = "other", 5
	version := func(binary string) func() *run {
		return func() *run { return b.start(nil, binary, "version") }
	}
	b.alternate("Start-up", other, version(b.ours), version(b.earlier))
	b.evaluations(other, b.earlier, "eval-monitor")

	latch := b.runLastJob()
	var exits [2][]float64
	for range rounds {
		for side, binary := range []string{b.ours, b.earlier} {
			exit, _ := b.lastHealthy(binary, latch, 1)
			exits[side] = append(exits[side], ms(exit))
			b.restoreAndTurn(1)
		}
	}
	compare("The last replacement is healthy -> exit", "ms", other, exits[0], exits[1])
}
