package roll

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"sync"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
	"github.com/nomad-ext/nomad-ext/command/internal/hold"
	"github.com/nomad-ext/nomad-ext/command/internal/judge"
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const (
	// formatVersion is the format of the variables that this release writes.
	formatVersion = "1"
	runsPath      = "nomad-ext/roll/runs/"
	// pageSize nodes fit in the 16 kB to which Nomad 1.4 limits a variable.
	pageSize = 32
)

// Phase is how far a node has come.
type Phase string

// The phases, in order. A failed node keeps the one in which it failed.
const (
	Pending    Phase = "pending"
	Draining   Phase = "draining"
	Executing  Phase = "executing"
	Restarting Phase = "restarting"
	Restoring  Phase = "restoring"
	Purging    Phase = "purging"
	Finished   Phase = "done"
	Skipped    Phase = "skipped"
)

var phases = []Phase{Pending, Draining, Executing, Restarting, Restoring, Purging, Finished, Skipped}

// Record is one node's progress, as it is stored.
type Record struct {
	ID    string
	Name  string
	Phase Phase
	// Cordoned is set from just before we make the node ineligible until it is
	// eligible again. A node that was ineligible anyway is never cordoned.
	Cordoned   bool `json:"Held,omitempty"`
	HookFailed bool `json:",omitempty"`
	Baseline   judge.Baseline
	// Seconds is the time spent in each phase.
	Seconds map[Phase]float64 `json:",omitempty"`
}

func (r Record) over() bool { return r.Phase == Finished || r.Phase == Skipped }

// CheckRunID accepts the names that can be part of a variable's path.
func CheckRunID(id string) error {
	if len(id) > 64 || !regexp.MustCompile(`^[A-Za-z0-9_-]+$`).MatchString(id) {
		return errors.New("use up to 64 letters, digits, dashes and underscores")
	}
	return nil
}

// progress is a run's records, and their copy in Nomad's variables.
type progress struct {
	client *cluster.Client
	id     string
	// claim fences every write. Without one, nothing is stored.
	claim *hold.Claim
	// selection and retire are what the run was started for.
	selection string
	retire    bool

	// writing is held across requests, and mu only while records are touched.
	writing sync.Mutex
	mu      sync.Mutex
	records []Record
	// pages are the variables as last read or written.
	pages []cluster.Variable
}

func (p *progress) path(page int) string { return runsPath + p.id + "/" + strconv.Itoa(page) }

func unreadable(path, why string) error {
	return verdict.Because(verdict.CodeUnsupported, verdict.Subject{}, fmt.Sprintf("Variable %q cannot be used: %s", path, why))
}

func checkFormat(variable *cluster.Variable) error {
	if version := variable.Items["version"]; version != formatVersion {
		return unreadable(variable.Path, fmt.Sprintf("it has format %q, and this release reads format %s", version, formatVersion))
	}
	return nil
}

// load reads the run's progress, and reports whether there is any.
func (p *progress) load(ctx context.Context) (bool, error) {
	count := 1
	for page := 0; page < count; page++ {
		variable, err := p.client.Variable(ctx, p.path(page))
		switch {
		case err != nil || (variable == nil && page == 0):
			return false, err
		case variable == nil:
			return false, unreadable(p.path(page), "it is missing")
		}
		count, err = p.decode(variable)
		if err != nil {
			return false, err
		}
	}
	return true, nil
}

// decode takes in one page, and gives the number of pages.
func (p *progress) decode(variable *cluster.Variable) (int, error) {
	if err := checkFormat(variable); err != nil {
		return 0, err
	}
	var records []Record
	count, err := strconv.Atoi(variable.Items["pages"])
	if err != nil || count < 1 || json.Unmarshal([]byte(variable.Items["nodes"]), &records) != nil ||
		slices.ContainsFunc(records, func(r Record) bool { return r.ID == "" || !slices.Contains(phases, r.Phase) }) {
		return 0, unreadable(variable.Path, "it is damaged")
	}
	p.selection = variable.Items["selection"]
	p.retire = variable.Items["retire"] == "true"
	p.records = append(p.records, records...)
	p.pages = append(p.pages, *variable)
	return count, nil
}

func (p *progress) encode() []map[string]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	var pages []map[string]string
	for records := range slices.Chunk(p.records, pageSize) {
		nodes, _ := json.Marshal(records)
		pages = append(pages, map[string]string{
			"version": formatVersion, "pages": strconv.Itoa((len(p.records) + pageSize - 1) / pageSize),
			"selection": p.selection, "retire": strconv.FormatBool(p.retire), "nodes": string(nodes),
		})
	}
	return pages
}

// update changes some records, and stores the pages that differ. The first page
// goes last, so that a run exists only once all of it does.
func (p *progress) update(ctx context.Context, change func(*Record), ids ...string) error {
	p.writing.Lock()
	defer p.writing.Unlock()
	wanted := setOf(ids)
	p.mu.Lock()
	for i := range p.records {
		if wanted[p.records[i].ID] {
			p.records[i].Seconds = maps.Clone(p.records[i].Seconds)
			change(&p.records[i])
		}
	}
	p.mu.Unlock()
	if p.claim == nil {
		return nil
	}
	if err := p.claim.Renew(ctx); err != nil {
		return err
	}
	pages := p.encode()
	p.pages = append(p.pages, make([]cluster.Variable, max(0, len(pages)-len(p.pages)))...)
	for page, items := range slices.Backward(pages) {
		if !maps.Equal(items, p.pages[page].Items) {
			if err := p.write(ctx, page, items); err != nil {
				return err
			}
		}
	}
	return nil
}

// write replaces a page. The claim is what keeps others out, so a page that is
// not as expected is the leftover of a write that was cut short.
func (p *progress) write(ctx context.Context, page int, items map[string]string) error {
	variable := cluster.Variable{Path: p.path(page), Items: items, ModifyIndex: p.pages[page].ModifyIndex}
	index, err := p.client.Write().PutVariable(ctx, variable)
	if cluster.Is(err, cluster.Conflict) {
		var found *cluster.Variable
		err = p.claim.Renew(ctx)
		if err == nil {
			found, err = p.client.Variable(ctx, variable.Path)
		}
		variable.ModifyIndex = 0
		if found != nil {
			variable.ModifyIndex = found.ModifyIndex
		}
		if err == nil {
			index, err = p.client.Write().PutVariable(ctx, variable)
		}
	}
	if err == nil {
		variable.ModifyIndex = index
		p.pages[page] = variable
	}
	return err
}

// remove deletes the stored progress.
func (p *progress) remove(ctx context.Context) error {
	for _, page := range p.pages {
		if err := p.client.Write().DeleteVariable(ctx, page.Path, page.ModifyIndex); err != nil {
			return err
		}
	}
	return nil
}

// where gives copies of the records that pass the test, in order.
func (p *progress) where(keep func(Record) bool) []Record {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.records), func(r Record) bool { return !keep(r) })
}

func (p *progress) all() []Record { return p.where(func(Record) bool { return true }) }

func (p *progress) record(id string) Record {
	return p.where(func(r Record) bool { return r.ID == id })[0]
}

func idsOf(records []Record) []string {
	ids := make([]string, len(records))
	for i, r := range records {
		ids[i] = r.ID
	}
	return ids
}

func setOf(ids []string) map[string]bool {
	set := make(map[string]bool, len(ids))
	for _, id := range ids {
		set[id] = true
	}
	return set
}
