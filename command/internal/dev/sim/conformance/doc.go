// Package conformance plays the same scenes against the simulated Nomad and, with
// -real, against real agents, so that the two cannot drift apart. When the simulation
// learns something new, a scene here should show that Nomad does the same.
package conformance
