// Package e2e runs the built binary against real Nomad agents. Each test checks
// the cluster's true state at the moment of exit, not only the exit code. The
// tests import nothing of the product.
package e2e
