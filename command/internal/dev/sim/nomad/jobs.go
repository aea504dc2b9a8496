package nomad

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
)

type jobKey struct{ namespace, id string }

func keyOf(job *api.Job) jobKey { return jobKey{*job.Namespace, *job.ID} }

func (k jobKey) key() string { return k.namespace + "." + k.id }

func (r *request) jobKey() jobKey { return jobKey{r.namespace(), r.id} }

// jobRecord is what the servers keep of a job.
type jobRecord struct {
	jobKey
	// versions has the newest first. Allocations share them, so none is ever changed.
	versions []*api.Job
	scaling  map[string][]scalingEvent
}

func (j *jobRecord) current() *api.Job { return j.versions[0] }

// position is that of a version in the list, or -1.
func (j *jobRecord) position(version uint64) int {
	return slices.IndexFunc(j.versions, func(job *api.Job) bool { return *job.Version == version })
}

// currentJob gives a job's newest version, or nil if there is no such job.
func (c *Cluster) currentJob(key jobKey) *api.Job {
	if j := find(c.jobs, key.key()); j != nil {
		return j.current()
	}
	return nil
}

// Count is how many instances a job in the default namespace asks for, in all its groups.
func (c *Cluster) Count(id string) (count int) {
	if job := c.currentJob(jobKey{api.DefaultNamespace, id}); job != nil && !*job.Stop {
		for _, group := range job.TaskGroups {
			count += *group.Count
		}
	}
	return count
}

// encodeJob leaves out what is null, which halves the time that reading a job takes.
func (c *Cluster) encodeJob(job *api.Job) []byte {
	if c.encoded[job] == nil {
		c.encoded[job] = withoutNulls(encode(job))
	}
	return c.encoded[job]
}

// withoutNulls drops null fields that have a field after them. Inside a string, every
// quote has a backslash before it.
func withoutNulls(text []byte) (kept []byte) {
	for {
		before, after, found := bytes.Cut(text, []byte(`":null,"`))
		if !found {
			return append(kept, text...)
		}
		kept = append(kept, before[:bytes.LastIndexByte(before, '"')]...)
		text = text[len(text)-len(after)-1:]
	}
}

// admit gives a submitted job its defaults, or refuses it.
func (c *Cluster) admit(r *request, job *api.Job) (refusal reply, admitted bool) {
	if job == nil || job.ID == nil {
		return refuse(http.StatusBadRequest, "Job must be specified"), false
	}
	job.Namespace = new(cmp.Or(r.params.Get("namespace"), valueOf(job.Namespace), api.DefaultNamespace))
	job.Canonicalize()
	job.NodePool = new(cmp.Or(*job.NodePool, api.NodePoolDefault))
	if len(job.Datacenters) == 0 {
		job.Datacenters = []string{"*"}
	}
	if !slices.Contains(c.config.Namespaces, *job.Namespace) {
		return fail("job %q is in nonexistent namespace %q", *job.ID, *job.Namespace), false
	}
	if lacking := unsimulated(job); lacking != "" {
		return c.gap(lacking), false
	}
	return reply{}, true
}

// unsimulated names something in a job that would be wrong to ignore.
func unsimulated(job *api.Job) string {
	if *job.Type == api.JobTypeSysbatch || job.Periodic != nil || job.ParameterizedJob != nil {
		return "sysbatch, periodic and parameterized jobs"
	}
	for _, group := range job.TaskGroups {
		if group.Disconnect != nil || (group.Update != nil && valueOf(group.Update.Canary) > 0) {
			return "disconnect blocks and canaries"
		}
		for _, volume := range group.Volumes {
			if volume.Type == "csi" {
				return "CSI volumes"
			}
		}
		if slices.ContainsFunc(group.Tasks, func(t *api.Task) bool { return t.Lifecycle != nil }) {
			return "lifecycle tasks"
		}
	}
	return ""
}

// specification is a job less what the servers add to it.
func specification(job *api.Job) *api.Job {
	bare := *job
	bare.Version = nil
	bare.Stable = nil
	bare.Status = nil
	bare.SubmitTime = nil
	bare.CreateIndex = nil
	bare.ModifyIndex = nil
	bare.JobModifyIndex = nil
	return &bare
}

func sameSpecification(a, b *api.Job) bool {
	return reflect.DeepEqual(specification(a), specification(b))
}

// store makes a job's next version.
func (c *Cluster) store(submitted *api.Job) *api.Job {
	index := c.commit(jobsTable)
	job := *submitted
	job.Version = new(uint64(0))
	job.Stable = new(false)
	job.Status = new("pending")
	job.SubmitTime = new(c.now().UnixNano())
	job.CreateIndex = &index
	job.ModifyIndex = &index
	job.JobModifyIndex = &index
	j := find(c.jobs, keyOf(&job).key())
	if j == nil {
		j = &jobRecord{jobKey: keyOf(&job), scaling: map[string][]scalingEvent{}}
		c.jobs = insert(c.jobs, j)
	} else {
		job.Version = new(*j.current().Version + 1)
		job.Status = j.current().Status
		job.CreateIndex = j.current().CreateIndex
	}
	j.versions = slices.Insert(j.versions, 0, &job)
	if limit := c.config.TrackedVersions; len(j.versions) > limit {
		// The newest stable version is spared.
		if slices.IndexFunc(j.versions, func(v *api.Job) bool { return *v.Stable }) == limit && limit > 1 {
			j.versions[limit-1] = j.versions[limit]
		}
		j.versions = j.versions[:limit]
	}
	return &job
}

// launch has a version of a job evaluated, and gives the answer to its write.
func (c *Cluster) launch(job *api.Job, trigger string) reply {
	e := c.evaluate(job, trigger)
	e.JobModifyIndex = *job.JobModifyIndex
	written := object{"EvalID": e.ID, "EvalCreateIndex": e.CreateIndex, "JobModifyIndex": e.JobModifyIndex}
	return reply{value: written, index: e.CreateIndex}
}

// submit makes no new version of a job that has not changed.
func (c *Cluster) submit(job *api.Job) reply {
	current := c.currentJob(keyOf(job))
	if current == nil || !sameSpecification(current, job) {
		current = c.store(job)
	}
	return c.launch(current, "job-register")
}

func staleIndex(given uint64, job *api.Job) reply {
	switch {
	case job == nil:
		return fail("Enforcing job modify index %d: job does not exist", given)
	case given == 0:
		return fail("Enforcing job modify index 0: job already exists")
	default:
		return fail("Enforcing job modify index %d: job exists with conflicting job modify index: %d", given, *job.JobModifyIndex)
	}
}

func (c *Cluster) putJob(r *request, body *api.JobRegisterRequest) reply {
	if refusal, admitted := c.admit(r, body.Job); !admitted {
		return refusal
	}
	current := c.currentJob(keyOf(body.Job))
	if body.EnforceIndex && body.JobModifyIndex != valueOf(valueOf(current).JobModifyIndex) {
		return staleIndex(body.JobModifyIndex, current)
	}
	return c.submit(body.Job)
}

func (c *Cluster) revertJob(r *request, body *api.JobRevertRequest) reply {
	j := find(c.jobs, r.jobKey().key())
	switch {
	case j == nil:
		return fail("job %q not found", r.id)
	case body.JobVersion == *j.current().Version:
		return fail("can't revert to current version")
	case j.position(body.JobVersion) < 0:
		return fail("job %q in namespace %q at version %d not found", r.id, j.namespace, body.JobVersion)
	case body.EnforcePriorVersion != nil && *body.EnforcePriorVersion != *j.current().Version:
		return fail("Current job has version %d; enforcing version %d", *j.current().Version, *body.EnforcePriorVersion)
	}
	return c.submit(j.versions[j.position(body.JobVersion)])
}

// amend replaces a kept version with a copy that the servers have changed.
func (c *Cluster) amend(j *jobRecord, position int, change func(*api.Job)) {
	job := *j.versions[position]
	change(&job)
	job.ModifyIndex = new(c.commit(jobsTable))
	j.versions[position] = &job
}

func (c *Cluster) putStable(r *request, body *api.JobStabilityRequest) reply {
	j := find(c.jobs, r.jobKey().key())
	if j == nil || j.position(body.JobVersion) < 0 {
		return fail("job %q in namespace %q at version %d not found", r.id, r.namespace(), body.JobVersion)
	}
	c.amend(j, j.position(body.JobVersion), func(job *api.Job) { job.Stable = &body.Stable })
	return reply{value: object{"Index": c.index}, index: c.index}
}

func (c *Cluster) evaluateJob(r *request) reply {
	job := c.currentJob(r.jobKey())
	if job == nil {
		return fail("job not found")
	}
	var body api.JobEvaluateRequest
	// The body is optional.
	_ = json.Unmarshal(r.Body, &body)
	for _, a := range c.allocationsOf(r.jobKey()) {
		if body.EvalOptions.ForceReschedule && a.failed() && a.NextAllocation == "" {
			a.DesiredTransition.ForceReschedule = true
			a.ModifyIndex = c.commit(allocationsTable)
		}
	}
	return c.launch(job, "job-register")
}

// deleteJob stops a job. A purge takes its allocations out of the API at once,
// while their tasks still run.
func (c *Cluster) deleteJob(r *request) reply {
	job := c.currentJob(r.jobKey())
	if job == nil {
		return reply{value: object{}}
	}
	if r.params.Get("purge") == "true" {
		c.purgeJob(r.jobKey())
		return c.launch(job, "job-deregister")
	}
	stopped := *job
	stopped.Stop = new(true)
	return c.launch(c.store(&stopped), "job-deregister")
}

func (c *Cluster) purgeJob(key jobKey) {
	c.jobs = slices.DeleteFunc(c.jobs, func(j *jobRecord) bool { return j.jobKey == key })
	c.allocations = slices.DeleteFunc(c.allocations, func(a *allocation) bool { return a.jobKey() == key })
	c.deployments = slices.DeleteFunc(c.deployments, func(d *deployment) bool { return d.jobKey() == key })
	c.commit(jobsTable, allocationsTable, deploymentsTable)
	c.unblock()
}

func (c *Cluster) updateJobStatuses() {
	for _, j := range c.jobs {
		status := "dead"
		switch {
		case slices.ContainsFunc(c.allocationsOf(j.jobKey), func(a *allocation) bool { return !a.terminal() }):
			status = "running"
		case *j.current().Stop:
		case *j.current().Type == api.JobTypeSystem:
			status = "running"
		case slices.ContainsFunc(c.evaluationsOf(j.jobKey), (*evaluation).open):
			status = "pending"
		}
		if status != *j.current().Status {
			c.amend(j, 0, func(job *api.Job) { job.Status = &status })
		}
	}
}

func onJob(noun string, handle func(*Cluster, *jobRecord) reply) handler {
	return func(c *Cluster, r *request) reply {
		j := find(c.jobs, r.jobKey().key())
		if j == nil {
			return c.missing(noun, jobsTable)
		}
		return handle(c, j)
	}
}

func (c *Cluster) getJob(j *jobRecord) reply {
	return one(encoder(func() []byte { return c.encodeJob(j.current()) }), *j.current().ModifyIndex)
}

func (c *Cluster) getVersions(j *jobRecord) reply {
	return one(encoder(func() []byte {
		versions := make([][]byte, len(j.versions))
		for i, job := range j.versions {
			versions[i] = c.encodeJob(job)
		}
		return slices.Concat([]byte(`{"Versions":[`), bytes.Join(versions, []byte(",")), []byte("]}"))
	}), *j.current().ModifyIndex)
}

type jobStub struct {
	ID, Namespace, ParentID, Type, Status string
	Stop                                  bool
	CreateIndex, ModifyIndex              uint64
}

func (j jobStub) key() string { return jobKey{j.Namespace, j.ID}.key() }

func (c *Cluster) listJobs(r *request) reply {
	var stubs []jobStub
	for _, j := range c.jobs {
		if job := j.current(); r.covers(j.namespace) && strings.HasPrefix(j.id, r.params.Get("prefix")) {
			stubs = append(stubs, jobStub{
				j.id, j.namespace, *job.ParentID, *job.Type, *job.Status, *job.Stop, *job.CreateIndex, *job.ModifyIndex,
			})
		}
	}
	return list(c, r, jobsTable, stubs, whole)
}
