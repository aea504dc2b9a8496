package voter

import (
	"context"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/quorum"
	"github.com/nomad-ext/nomad-ext/command/internal/ledger"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
	"github.com/nomad-ext/nomad-ext/command/internal/observe"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
	"github.com/nomad-ext/nomad-ext/command/internal/wait"
)

// Outlook is the servers as autopilot has them. Reading it writes nothing, so it proves nothing.
type Outlook struct {
	quorum.Count
	// places are the hosts that may go or are waiting to.
	places []seen
	// blind is set if the token cannot see which servers vote.
	blind bool
}

// Look reads the outlook. For plain clients that takes one request, and no more than node:read.
func Look(ctx context.Context, client *cluster.Client, nodes []*model.Node) (Outlook, error) {
	members, err := client.Members(ctx)
	outlook := Outlook{Count: quorum.Count{Servers: members, Forecast: true}}
	if err != nil || len(outlook.On(nodes)) == 0 {
		return outlook, err
	}
	return LookAtAll(ctx, client)
}

// LookAtAll reads the outlook of every server.
func LookAtAll(ctx context.Context, client *cluster.Client) (Outlook, error) {
	outlook := Outlook{Count: quorum.Count{Forecast: true}}
	var err error
	outlook.Servers, err = reportedServers(ctx, client)
	if cluster.Is(err, cluster.Denied) {
		outlook.blind = true
		outlook.Servers, err = client.Members(ctx)
	}
	if err != nil {
		return outlook, err
	}
	outlook.places, err = places.Watch(client).Look(ctx, observe.New(client))
	outlook.Count = withAbsent(outlook.Count, outlook.places)
	if ledger.Unavailable(err) || (ledger.Unreadable(err) && outlook.TooFew()) {
		// A token that only plans need not read the ledger.
		err = nil
	}
	return outlook, err
}

// reportedServers gives a new leader's autopilot the time to make its first report.
func reportedServers(ctx context.Context, client *cluster.Client) ([]model.Server, error) {
	const looks = 4
	for look := 1; ; look++ {
		servers, err := client.Servers(ctx)
		if err != nil || look == looks || (quorum.Count{Servers: servers}).Reported() {
			return servers, err
		}
		if err := cluster.Sleep(ctx, barrierEvery); err != nil {
			return nil, err
		}
	}
}

// Blind reports whether the token lacks operator:read, so that only the servers' names are known.
func (o Outlook) Blind() bool { return o.blind }

// Leaving names the servers that may stop at any time, each with the reason.
func (o Outlook) Leaving() map[string]string {
	leaving := map[string]string{}
	for _, p := range o.places {
		for _, name := range p.Note.Servers {
			if p.Note.Granted {
				leaving[name] = p.Why
			}
		}
	}
	return leaving
}

// On names the servers on the hosts of some nodes.
func (o Outlook) On(nodes []*model.Node) []string {
	var servers []model.Server
	for _, node := range nodes {
		servers = append(servers, quorum.OnHost(o.Servers, node)...)
	}
	return quorum.Names(servers)
}

// ForNodes foresees whether the hosts of some nodes could go together.
func (o Outlook) ForNodes(nodes []*model.Node) verdict.Verdict {
	departure := quorum.Departure{Servers: o.On(nodes)}
	if len(nodes) == 1 {
		departure.NodeID = nodes[0].ID
	}
	return o.foresee(departure, departure.NodeID)
}

// EachForeseen is ForNodes for each of some nodes, were it the only one.
func (o Outlook) EachForeseen(nodes []*model.Node) verdict.Verdict {
	v := verdict.Passed()
	for _, node := range nodes {
		if host := []*model.Node{node}; len(o.On(host)) > 0 {
			v = v.Join(o.ForNodes(host))
		}
	}
	return v
}

// EachProved is EachForeseen by a barrier.
func (o Outlook) EachProved(ctx context.Context, s wait.Session, nodes []*model.Node) verdict.Verdict {
	if o.blind || o.TooFew() {
		return o.EachForeseen(nodes)
	}
	var hosts []quorum.Departure
	for _, node := range nodes {
		if servers := o.On([]*model.Node{node}); len(servers) > 0 {
			hosts = append(hosts, quorum.Departure{Servers: servers, NodeID: node.ID})
		}
	}
	return o.EachSpared(ctx, s, hosts)
}

// StillSpared proves anew that a host may go which was told so before. Others that were told
// so too count as gone.
func (o Outlook) StillSpared(ctx context.Context, s wait.Session, node *model.Node) verdict.Verdict {
	own := []*model.Node{node}
	servers := o.On(own)
	if len(servers) == 0 || o.blind || o.TooFew() {
		return o.ForNodes(own)
	}
	departure := quorum.Departure{Servers: servers, NodeID: node.ID, Others: others(o.places, node.ID, ""), Granted: true}
	return o.EachSpared(ctx, s, []quorum.Departure{departure})
}

// ForServer foresees whether one server could go.
func (o Outlook) ForServer(name string) verdict.Verdict {
	return o.foresee(quorum.Departure{Servers: []string{name}}, name)
}

func (o Outlook) foresee(departure quorum.Departure, owner string) verdict.Verdict {
	switch {
	case len(departure.Servers) == 0:
		return verdict.Passed()
	case o.blind && !o.TooFew():
		return verdict.Of(verdict.Failed, unseen(departure))
	}
	departure.Others = others(o.places, owner, "")
	return quorum.Foresee(o.Count, departure)
}
