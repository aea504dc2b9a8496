package quorum

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const barrier = 100

// region has a server for each letter, named a, b, c and so on:
//
//	v  votes          L  leads
//	d  has just died, and autopilot still calls it a healthy voter
//	n  is up, and has no vote yet
//	x  has been dropped by autopilot
//	s  is a standby
func region(expect int, states string) Count {
	c := Count{Barrier: barrier}
	for i, state := range states {
		server := model.Server{
			Name: string(rune('a' + i)), Version: "1.11.3", Status: model.MemberAlive, Expect: expect,
			Voter: true, Healthy: true, LastIndex: barrier,
		}
		switch state {
		case 'L':
			server.Leader = true
		case 'd':
			server.LastIndex--
		case 'n':
			server.Voter = false
		case 's':
			server.Voter = false
			server.Standby = true
		case 'x':
			server = model.Server{Name: server.Name, Status: model.MemberLeft, Expect: expect}
		}
		c.Servers = append(c.Servers, server)
	}
	return c
}

func other(server string, granted bool) Other {
	return Other{ServerAbsence: model.ServerAbsence{Servers: []string{server}, Granted: granted}}
}

// after gives the code that a verdict has once it has lasted for a while, or "done".
func after(v verdict.Verdict, age time.Duration) string {
	v = v.Ripen(func(verdict.Key) time.Duration { return age })
	if v.Outcome() == verdict.Done {
		return "done"
	}
	return string(v.Reasons()[0].Code)
}

func TestMayGo(t *testing.T) {
	for name, test := range map[string]struct {
		count   Count
		others  []Other
		granted bool
		want    string
	}{
		"three that vote":                         {count: region(3, "vLv"), want: "done"},
		"another has just died":                   {count: region(3, "vLd"), want: "quorum-short"},
		"another was dropped":                     {count: region(3, "vLx"), want: "quorum-short"},
		"another waits for its vote":              {count: region(3, "vLn"), want: "quorum-pending"},
		"its own server is the dead one":          {count: region(3, "dLv"), want: "done"},
		"five, of which one is dead":              {count: region(5, "vLvvd"), want: "done"},
		"five, of which two were dropped":         {count: region(5, "vLvxx"), want: "quorum-short"},
		"three, after two were retired":           {count: region(3, "vLvxx"), want: "done"},
		"five that began as three":                {count: region(3, "vLvdd"), want: "quorum-short"},
		"a standby is no voter":                   {count: region(3, "vLds"), want: "quorum-short"},
		"a standby need not stay":                 {count: region(3, "vLvs"), want: "done"},
		"another may stop":                        {count: region(3, "vLv"), others: []Other{other("c", true)}, want: "quorum-turn"},
		"another is rebooting in its turn":        {count: region(3, "vLx"), others: []Other{other("c", true)}, want: "quorum-turn"},
		"another asked first":                     {count: region(3, "vLv"), others: []Other{other("c", false)}, want: "quorum-turn"},
		"one that asked first needs this one":     {count: region(3, "dLv"), others: []Other{other("c", false)}, want: "done"},
		"five spare a second":                     {count: region(5, "vLvvv"), others: []Other{other("c", true)}, want: "done"},
		"but not beside a dead one":               {count: region(5, "vLvvd"), others: []Other{other("c", true)}, want: "quorum-turn"},
		"two that may go wait not for each other": {region(5, "vLvvd"), []Other{other("c", true)}, true, "quorum-short"},
		"no barrier proves nobody":                {count: Count{Servers: region(3, "vLv").Servers}, want: "quorum-short"},
		"a run recorded five":                     {count: Count{region(3, "vLvxx").Servers, barrier, false, 5}, want: "quorum-short"},
	} {
		v := MayGo(test.count, Departure{Servers: []string{"a"}, Others: test.others, Granted: test.granted})
		if got := after(v, Silence); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

// Hosts ask in a random order, and each sees the places of those before it.
func TestThoseThatMayGoLeaveAMajority(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		states := make([]byte, 3+random.IntN(5))
		for i := range states {
			states[i] = "vvvvvdnx"[random.IntN(8)]
		}
		c := region(len(states), string(states))
		var others []Other
		for _, i := range random.Perm(len(states)) {
			name := c.Servers[i].Name
			granted := MayGo(c, Departure{Servers: []string{name}, Others: others}).Outcome() == verdict.Done
			others = append(others, other(name, granted))
			if !granted {
				continue
			}
			states[i] = '-'
			if left := len(slices.DeleteFunc(slices.Clone(states), func(s byte) bool { return s != 'v' })); 2*left <= len(states) {
				t.Fatalf("seed %d leaves %s", seed, states)
			}
		}
	}
}

func TestAForecastGoesByAutopilot(t *testing.T) {
	for states, want := range map[string]string{"vLv": "done", "vLd": "done", "vLx": "quorum-short", "vLn": "quorum-short"} {
		if got := after(Foresee(region(3, states), Departure{Servers: []string{"a"}}), 0); got != want {
			t.Errorf("%s: got %s, want %s", states, got, want)
		}
	}
	for _, c := range []Count{region(1, "L"), region(2, "Lv"), region(1, "Lxx")} {
		v := Foresee(c, Departure{Servers: []string{"a"}})
		if v.Outcome() != verdict.Done || len(v.Warnings) != 1 || v.Warnings[0].Code != verdict.CodeQuorumUnprotected {
			t.Errorf("%d servers: %+v", len(c.Servers), v)
		}
	}
	if region(3, "Lvx").TooFew() {
		t.Error("two of three servers were taken for a region of two")
	}
}

func TestWhatAutopilotCallsUnhealthyMayOnlyBeLate(t *testing.T) {
	const leaders = 1000
	c := Count{Servers: []model.Server{{Leader: true, LastIndex: leaders}}}
	for name, test := range map[string]struct {
		server model.Server
		want   bool
	}{
		"late":        {model.Server{Status: model.MemberAlive, LastContact: time.Second, LastIndex: leaders - 1}, true},
		"cut off":     {model.Server{Status: model.MemberAlive, LastContact: Silence, LastIndex: leaders}, false},
		"far behind":  {model.Server{Status: model.MemberAlive, LastContact: time.Second, LastIndex: leaders / 2}, false},
		"never heard": {model.Server{Status: model.MemberAlive, LastIndex: leaders}, false},
		"dead":        {model.Server{Status: "failed", LastContact: time.Second, LastIndex: leaders}, false},
	} {
		if got := c.Healthy(test.server); got != test.want {
			t.Errorf("%s: healthy is %t", name, got)
		}
	}
}

func TestSpare(t *testing.T) {
	for states, want := range map[string]int{"Lvv": 1, "Lvd": 0, "Ldd": 0, "Lvvv": 1, "Lvvvv": 2, "Lvvvn": 1} {
		if got := region(3, states).Spare(nil); got != want {
			t.Errorf("%s: got %d, want %d", states, got, want)
		}
	}
}

func TestAServerIsSoundOnlyIfItIsUpAndVotes(t *testing.T) {
	for states, want := range map[string]string{"vLv": "done", "dLv": "server-down", "xLv": "server-down", "nLv": "vote-pending"} {
		v := verdict.Verdict{Parts: []verdict.Part{Sound(region(3, states), "a")}}
		if got := after(v, Silence); got != want {
			t.Errorf("%s: got %s, want %s", states, got, want)
		}
	}
	if Back(region(3, "vLv"), "z").State == verdict.Done {
		t.Error("a server that nobody knows is back")
	}
}

func TestOnHost(t *testing.T) {
	servers := []model.Server{
		{Name: "local", Address: "127.0.0.1", Status: model.MemberAlive},
		{Name: "Alpha", Address: "10.0.0.1", ClientAddress: "192.0.2.1", Status: "failed"},
		{Name: "retired", Address: "10.0.0.2", Status: model.MemberLeft},
	}
	for name, test := range map[string]struct {
		node model.Node
		want string
	}{
		"name":              {model.Node{Name: "alpha"}, "[Alpha]"},
		"host name":         {model.Node{Name: "n", Attributes: map[string]string{"unique.hostname": "Alpha"}}, "[Alpha]"},
		"address":           {model.Node{Name: "n", HTTPAddr: "10.0.0.1:5646"}, "[Alpha]"},
		"a stub's address":  {model.Node{Name: "n", Address: "192.0.2.1"}, "[Alpha]"},
		"loopback":          {model.Node{Name: "n", HTTPAddr: "127.0.0.1:4646"}, "[]"},
		"no address at all": {model.Node{Name: "n"}, "[]"},
		"a retired server":  {model.Node{Name: "retired", HTTPAddr: "10.0.0.2:4646"}, "[]"},
	} {
		if got := fmt.Sprint(Names(OnHost(servers, &test.node))); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestTheHeirIsAVoterThatStays(t *testing.T) {
	c := region(7, "Ldnvvvv")
	c.Servers[5].Version = "1.12.0"
	leaving := Departure{Servers: []string{"a"}, Others: []Other{other("d", true)}}
	for want, done := range map[string][]string{"g": {"b", "c", "d", "g"}, "f": nil} {
		if heir, _ := c.Heir(leaving, done); heir.Name != want {
			t.Errorf("with %v done: got %q, want %q", done, heir.Name, want)
		}
	}
}

func TestVersions(t *testing.T) {
	for before, want := range map[string]string{
		"1.9.7": "done 0", "1.11.3+ent": "done 0", "1.8.0": "done 1",
		"1.11.10": "version-fell 0", "2.0.0": "version-fell 0", "": "done 0",
	} {
		v := Upgraded(model.Server{Version: "1.11.3"}, before)
		if got := fmt.Sprint(after(v, 0), " ", len(v.Warnings)); got != want {
			t.Errorf("from %q: got %s, want %s", before, got, want)
		}
	}
	servers := region(3, "Lvvx").Servers
	same := Differing(servers)
	servers[1].Version = "1.9.7"
	if len(same) != 0 || len(Differing(servers)) != 1 {
		t.Errorf("got %v, then %v", same, Differing(servers))
	}
}
