// Package sim runs the real commands, several at once, against a Nomad in memory and
// in the virtual time of testing/synctest. A test reads like this:
//
//	sim.Run(t, sim.Nodes(3), func(w *sim.World) {
//		w.Submit(sim.Service("web", 2))
//		w.Behave(func(i *nomad.Instance) { i.Sick = i.Node.Name == "n3" })
//		fewest := w.FewestServing("web")
//
//		w.Run("node-drain-wait", "n1").Expect(0)
//		if len(w.Node("n1").Running()) > 0 || *fewest < 1 {
//			w.Errorf("...")
//		}
//	})
//
// Assert the truth (Serving, Running, Instance.Data), not the API's word for it. Act as
// an operator through World.API, and as the world through the methods of nomad.Node,
// nomad.Instance and nomad.Cluster. Time passes only inside Wait, Sleep, Until and Settle,
// so a process can be armed after Start, and World.After sets something up for later.
//
// EachWrite repeats a scene with a fault at the first write, the second and so on:
//
//	sim.EachWrite(t, sim.Nodes(3), func(w *sim.World, n int) {
//		w.Submit(sim.Service("web", 2))
//		first := w.Start("node-drain-wait", "n1")
//		first.AfterWrite(n, first.Kill)
//		first.Wait()
//		w.Run("node-drain-wait", "n1").Expect(0)
//	})
//
// Seeds repeats one for many seeds, which choose IDs, delays and what World.Random gives.
// World.Harass and World.SkewClocks add the faults. A failing test prints every write and
// all output, and -run 'TestName/seed=17$' -seeds 17 replays it. "make sim" runs 1,000.
//
// For that to work, the product must keep to three rules:
//   - It holds no sync.Mutex across a request or a sleep, since virtual time stands still
//     while a goroutine waits for one. A channel or a semaphore will do.
//   - It takes chance from crypto/rand, which is seeded here, and not from math/rand.
//   - What it sends first does not depend on the order of a map.
//
// All processes read one clock, which the clocks of Nomad's machines may differ from.
// Tests here cannot be parallel, because crypto/rand is global.
package sim
