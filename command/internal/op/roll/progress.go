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
	"github.com/nomad-ext/nomad-ext/command/internal/verdict"
)

const (
	// formatVersion is the format of the variables that this release writes. A release
	// that knows only firstFormat refuses it, and so cannot resume without -verify.
	formatVersion = "2"
	firstFormat   = "1"
	runsPath      = "nomad-ext/roll/runs/"
	// pageSize nodes fit in the 16 kB to which Nomad 1.4 limits a variable.
	pageSize = 32
)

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
	// hooks is nil for a run of the first format.
	hooks *hooks

	// writing is held across requests, and mu only while records are touched.
	writing sync.Mutex
	mu      sync.Mutex
	records []Record
	// places gives each record's index by its ID.
	places map[string]int
	// pages are the variables as last read or written.
	pages []cluster.Variable
}

func (p *progress) path(page int) string { return runsPath + p.id + "/" + strconv.Itoa(page) }

func unreadable(path, why string) error {
	return verdict.Because(verdict.CodeUnsupported, verdict.Subject{}, fmt.Sprintf("Variable %q cannot be used: %s", path, why))
}

// load reads the run's progress, and reports whether there is any.
func (p *progress) load(ctx context.Context) (bool, error) {
	for page, count := 0, 1; page < count; page++ {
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

// decode takes in the next page, and gives the number of pages. A resume that was
// cut short may have left them in both formats.
func (p *progress) decode(variable *cluster.Variable) (int, error) {
	items := variable.Items
	version := items["version"]
	if version != formatVersion && version != firstFormat {
		return 0, unreadable(variable.Path, fmt.Sprintf("it has format %q, and this release reads up to format %s", version, formatVersion))
	}
	damaged := unreadable(variable.Path, "it is damaged")
	count, err := strconv.Atoi(items["pages"])
	if err != nil || count < 1 {
		return 0, damaged
	}
	var records []Record
	err = json.Unmarshal([]byte(items["nodes"]), &records)
	if err != nil || slices.ContainsFunc(records, func(r Record) bool { return r.ID == "" || !slices.Contains(phases, r.Phase) }) {
		return 0, damaged
	}
	if len(p.pages) == 0 && version == formatVersion {
		err := json.Unmarshal([]byte(items["hooks"]), &p.hooks)
		if err != nil || p.hooks == nil || !slices.Contains(restarts, p.hooks.Restart) {
			return 0, damaged
		}
	}
	p.selection = items["selection"]
	p.retire = items["retire"] == "true"
	p.add(records...)
	p.pages = append(p.pages, *variable)
	return count, nil
}

func (p *progress) add(records ...Record) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.places == nil {
		p.places = map[string]int{}
	}
	for _, record := range records {
		p.places[record.ID] = len(p.records)
		p.records = append(p.records, record)
	}
}

func (p *progress) encode() []map[string]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	var pages []map[string]string
	for records := range slices.Chunk(p.records, pageSize) {
		nodes, _ := json.Marshal(records)
		items := map[string]string{
			"version": formatVersion, "pages": strconv.Itoa((len(p.records) + pageSize - 1) / pageSize),
			"selection": p.selection, "retire": strconv.FormatBool(p.retire), "nodes": string(nodes),
		}
		if len(pages) == 0 {
			text, _ := json.Marshal(p.hooks)
			items["hooks"] = string(text)
		}
		pages = append(pages, items)
	}
	return pages
}

// save stores the records as they are, which proves that the claim is still ours.
func (p *progress) save(ctx context.Context) error { return p.update(ctx, nil) }

// update changes some records, and stores the pages that differ. The first page
// goes last, so that a run exists only once all of it does.
func (p *progress) update(ctx context.Context, change func(*Record), ids ...string) error {
	p.writing.Lock()
	defer p.writing.Unlock()
	p.mu.Lock()
	for _, id := range ids {
		change(&p.records[p.places[id]])
	}
	p.mu.Unlock()
	if p.claim == nil {
		return nil
	}
	if err := p.claim.Change(ctx, nil); err != nil {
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
		err = p.claim.Change(ctx, nil)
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
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.records[p.places[id]]
}

// size is the number of nodes in the run.
func (p *progress) size() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.records)
}
