package nomad

import "net/http"

const (
	get = http.MethodGet
	put = http.MethodPut
	del = http.MethodDelete
)

// routes lists the calls that are served. The first that fits wins, so that a job's
// ID may hold slashes and yet be mistaken for a suffix, as in Nomad.
var routes = []struct {
	method, path string
	needs        Right
	handle       handler
}{
	{get, "nodes", anyToken, (*Cluster).listNodes},
	{get, "node/*/allocations", anyToken, (*Cluster).listNodeAllocations},
	{put, "node/*/drain", WriteNodes, withBody((*Cluster).putDrain)},
	{put, "node/*/eligibility", WriteNodes, withBody((*Cluster).putEligibility)},
	{put, "node/*/purge", WriteNodes, (*Cluster).purgeNode},
	{get, "node/*", anyToken, (*Cluster).getNode},

	{get, "jobs", ListJobs, (*Cluster).listJobs},
	{put, "jobs", SubmitJob, withBody((*Cluster).putJob)},
	{get, "job/*/allocations", anyToken, (*Cluster).listJobAllocations},
	{get, "job/*/evaluations", anyToken, (*Cluster).listJobEvaluations},
	{get, "job/*/deployments", anyToken, (*Cluster).listJobDeployments},
	{get, "job/*/versions", anyToken, onJob("job versions", (*Cluster).getVersions)},
	{get, "job/*/scale", anyToken, onJob("job", (*Cluster).getScaling)},
	{put, "job/*/scale", SubmitJob, withBody((*Cluster).scaleJob)},
	{put, "job/*/revert", SubmitJob, withBody((*Cluster).revertJob)},
	{put, "job/*/stable", SubmitJob, withBody((*Cluster).putStable)},
	{put, "job/*/evaluate", SubmitJob, (*Cluster).evaluateJob},
	{put, "job/*/plan", PlanJob, withBody((*Cluster).planJob)},
	{get, "job/*", anyToken, onJob("job", (*Cluster).getJob)},
	{put, "job/*", SubmitJob, withBody((*Cluster).putJob)},
	{del, "job/*", SubmitJob, (*Cluster).deleteJob},

	{get, "allocations", anyToken, (*Cluster).listAllocations},
	{put, "allocation/*/stop", AllocLifecycle, (*Cluster).stopAllocation},
	{get, "allocation/*", anyToken, (*Cluster).getAllocation},
	{get, "evaluations", anyToken, (*Cluster).listEvaluations},
	{get, "evaluation/*", anyToken, (*Cluster).getEvaluation},
	{get, "deployments", anyToken, (*Cluster).listDeployments},
	{put, "deployment/fail/*", SubmitJob, (*Cluster).failDeployment},
	{get, "namespaces", anyToken, (*Cluster).listNamespaces},

	{get, "vars", anyToken, ifVariables((*Cluster).listVariables)},
	{get, "var/*", anyToken, ifVariables(guarded(Variables, (*Cluster).getVariable))},
	{put, "var/*", anyToken, ifVariables(guarded(Variables, withBody((*Cluster).putVariable)))},
	{del, "var/*", anyToken, ifVariables(guarded(Variables, (*Cluster).deleteVariable))},

	{get, "client/stats", anyToken, onNode((*Node).getStats)},
	{get, "client/metadata", anyToken, onNode((*Node).getMeta)},
	{put, "client/metadata", WriteNodes, withBody((*Cluster).putMeta)},
	{get, "client/allocation/*/stats", anyToken, onInstance((*Instance).getStats)},
	{get, "client/allocation/*/checks", anyToken, onInstance((*Instance).getChecks)},
	{put, "client/allocation/*/restart", AllocLifecycle, onInstance((*Instance).putRestart)},
	{put, "client/allocation/*/signal", AllocLifecycle, onInstance((*Instance).putSignal)},
	{get, "client/fs/ls/*", ReadFS, onFile("open", (*Instance).listDirectory)},
	{get, "client/fs/stat/*", ReadFS, onFile("stat", (*Instance).statFile)},
	{get, "client/fs/logs/*", anyToken, onInstance((*Instance).getLogs)},

	{get, "agent/self", ReadAgent, (*Cluster).getSelf},
	{get, "agent/members", anyToken, (*Cluster).getMembers},
	{get, "agent/monitor", ReadAgent, (*Cluster).getMonitor},
	{put, "operator/raft/transfer-leadership", anyToken, (*Cluster).transferLeadership},
	{get, "agent/health", noToken, (*Cluster).getHealth},
	{get, "status/leader", noToken, (*Cluster).getLeader},
	{get, "status/peers", noToken, (*Cluster).getPeers},
	{get, "metrics", noToken, (*Cluster).getMetrics},
	{get, "", noToken, invalidURL},
	{get, "operator/autopilot/health", ReadOperator, (*Cluster).getAutopilot},
	{put, "system/gc", anyToken, (*Cluster).putCollect},
	{get, "acl/token/self", noToken, (*Cluster).getToken},
	{get, "acl/policy/*", anyToken, (*Cluster).getPolicy},
}

func invalidURL(*Cluster, *request) reply { return reply{status: http.StatusNotFound} }
