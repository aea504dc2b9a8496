package command

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/model"
)

const (
	// predictWithin leaves time to exit within the second that a shell may be kept waiting.
	predictWithin  = 900 * time.Millisecond
	maxPredictions = 200
)

var unquote = strings.NewReplacer(`"`, "", "'", "")

// lookup lists the candidates for a word that has been typed so far.
type lookup func(ctx context.Context, client *cluster.Client, typed string) []string

// predict completes from the cluster, honouring the flags typed so far. It is
// silent about every failure.
func (m *Meta) predict(c definition, find lookup) complete.Predictor {
	return complete.PredictFunc(func(args complete.Args) []string {
		flags := flagsOf(c)
		if strings.HasPrefix(args.Last, "-") {
			return nil
		}
		// The line arrives as typed, before the shell has removed its quotes.
		typed := make([]string, len(args.Completed))
		for i, word := range args.Completed {
			typed[i] = unquote.Replace(word)
		}
		m.completing, _ = flags.parse(typed)
		// One failure is enough.
		m.config.RetryFor = time.Nanosecond
		client, err := m.client()
		if err != nil {
			return nil
		}
		ctx, cancel := context.WithTimeout(context.Background(), predictWithin)
		defer cancel()
		// The shell would interpret anything else in a name that it inserts.
		var safe []string
		for _, word := range find(ctx, client, args.Last) {
			if word != "" && strings.Trim(strings.ToLower(word), "abcdefghijklmnopqrstuvwxyz0123456789-_./:@+") == "" {
				safe = append(safe, word)
			}
		}
		return safe
	})
}

// shownID is the short form of an ID, unless more than that has been typed.
func shownID(id, typed string) string {
	if short := model.Short(id); len(typed) <= len(short) {
		return short
	}
	return id
}

func findNodes(ctx context.Context, client *cluster.Client, typed string) (words []string) {
	nodes, _ := client.Nodes(ctx)
	for _, node := range nodes {
		words = append(words, node.Name, shownID(node.ID, typed))
	}
	return words
}

// findNodeField completes a node selector.
func findNodeField(field func(*model.Node) string) lookup {
	return func(ctx context.Context, client *cluster.Client, _ string) []string {
		nodes, _ := client.Nodes(ctx)
		return keysOf(nodes, field)
	}
}

func (m *Meta) findAllocations(ctx context.Context, client *cluster.Client, typed string) (words []string) {
	if prefix, ok := cluster.ParsePrefix(typed); ok || typed == "" {
		allocations, _ := client.Allocations(ctx, prefix, m.namespace, maxPredictions)
		for _, a := range allocations {
			words = append(words, shownID(a.ID, typed))
		}
	}
	return words
}

func (m *Meta) findEvaluations(ctx context.Context, client *cluster.Client, typed string) (words []string) {
	if prefix, ok := cluster.ParsePrefix(typed); ok || typed == "" {
		evals, _ := client.ListEvaluations(ctx, prefix, m.namespace, maxPredictions)
		for _, eval := range evals {
			words = append(words, shownID(eval.ID, typed))
		}
	}
	return words
}

// findJobs looks in the chosen namespace, or in fallback if there is none.
func (m *Meta) findJobs(fallback string) lookup {
	return func(ctx context.Context, client *cluster.Client, typed string) []string {
		jobs, _ := client.ListJobs(ctx, typed, cmp.Or(m.namespace, fallback), maxPredictions)
		return keysOf(jobs, func(job *cluster.JobStub) string { return job.ID })
	}
}
