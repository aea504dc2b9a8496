package command

import (
	"errors"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/host"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/judge/consent"
	"github.com/nomad-ext/nomad-ext/command/internal/op/replace"
)

// replaceFlags are the flags of the commands that stop instances on nodes which stay.
type replaceFlags struct {
	values replace.Options
	yes    bool
}

func (r *replaceFlags) declare(f *flagSet, m *Meta, c definition) {
	jobs := m.predict(c, m.findJobs(cluster.AllNamespaces))
	f.toggle(&r.yes, "yes", "Do not ask first. Required without a terminal.")
	f.list((*[]string)(&r.values.Consent.Anytime), string(consent.Anytime), "job",
		"Let all of this job's instances be down at once.", jobs)
	f.list((*[]string)(&r.values.Consent.Disposable), string(consent.Disposable), "job",
		"Let this job's local data be left behind or lost.", jobs)
	f.custom(flagInfo{
		name: "accept-lost-disk", value: "allocation",
		usage: "Go on although this allocation's disk was lost. May be repeated.", repeated: true,
	}, func(text string) error {
		prefix, ok := cluster.ParsePrefix(text)
		if !ok {
			return errors.New("give an allocation's ID")
		}
		r.values.AcceptedDisks = append(r.values.AcceptedDisks, prefix)
		return nil
	})
	f.toggle(&r.values.AllowUnsure, "allow-unsure", "Treat a plan that is unsure as one that fits.")
	m.declareGrace(f, defaultGrace)
}

func (r *replaceFlags) options(m *Meta) replace.Options {
	options := r.values
	options.Goal = m.goal
	options.Goal.Until = judge.UntilHealthy
	options.Goal.MaxReschedules = defaultMaxReschedules
	options.Holder = host.Of(m.Context).Self(m.name)
	if m.namespace != cluster.AllNamespaces {
		options.Consent.Namespace = m.namespace
	}
	return options
}
