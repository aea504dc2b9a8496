// Package chaos runs seeded random drains under random faults, and has an oracle
// judge each exit code. It imports nothing of the product, so that the two cannot
// share a mistake.
package chaos
