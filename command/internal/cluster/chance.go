package cluster

import (
	crypto "crypto/rand"
	"math/rand/v2"
	"time"
)

// Chance gives a generator for jitter and shuffles. It is seeded from crypto/rand,
// which a simulation can replace, as it cannot the functions of math/rand.
func Chance() *rand.Rand {
	var seed [32]byte
	// It never fails.
	_, _ = crypto.Read(seed[:])
	return rand.New(rand.NewChaCha8(seed))
}

// jitter gives between half and one and a half times a pause.
func jitter(pause time.Duration) time.Duration {
	return time.Duration((0.5 + Chance().Float64()) * float64(pause))
}
