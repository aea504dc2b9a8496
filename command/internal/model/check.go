package model

import (
	"slices"
	"strings"
	"time"
)

// HealthMethod is what an update or migrate block judges health by.
type HealthMethod string

// The values of health_check.
const (
	HealthByChecks     HealthMethod = "checks"
	HealthByTaskStates HealthMethod = "task_states"
	HealthManual       HealthMethod = "manual"
)

// Provider is what registers a service and runs its checks.
type Provider string

// The service providers.
const (
	ProviderNomad  Provider = "nomad"
	ProviderConsul Provider = "consul"
	// ProviderCatalog is ours, for Consul's word on a service that has no checks.
	ProviderCatalog Provider = "catalog"
)

// OnUpdate says which results of a check count against an allocation's health.
type OnUpdate string

// The values of on_update that excuse a result.
const (
	IgnoreWarnings OnUpdate = "ignore_warnings"
	IgnoreResults  OnUpdate = "ignore"
)

// ServiceBlock is a service of a group or task.
type ServiceBlock struct {
	Name string
	// Provider is empty for Consul in jobs from before 1.3.
	Provider Provider
	OnUpdate OnUpdate
	Checks   []CheckBlock
}

func (s ServiceBlock) hasCheckThatCounts() bool {
	return slices.ContainsFunc(s.Checks, func(check CheckBlock) bool { return check.OnUpdate != IgnoreResults })
}

// CheckBlock is the specification of a service's check.
type CheckBlock struct {
	Name              string
	Type, Protocol    string
	PortLabel         string
	Method, Path      string
	OnUpdate          OnUpdate
	Interval, Timeout time.Duration
	// InitialStatus is what Consul shows until the check has first run.
	InitialStatus string
}

// AllServices lists the services of the group and of its tasks.
func (g *TaskGroup) AllServices() []ServiceBlock {
	services := slices.Clone(g.Services)
	for _, task := range g.Tasks {
		services = append(services, task.Services...)
	}
	return services
}

// CheckProvider is what runs the checks that count for the group's health, or
// empty if it has none. Nomad allows a group only one provider.
func (g *TaskGroup) CheckProvider() Provider {
	for _, service := range g.AllServices() {
		if !service.hasCheckThatCounts() {
			continue
		}
		if service.Provider == ProviderNomad {
			return ProviderNomad
		}
		return ProviderConsul
	}
	return ""
}

// InDefaultConsul reports whether the group's services lie where Consul looks unless it
// is told otherwise.
func (g *TaskGroup) InDefaultConsul() bool {
	return !slices.ContainsFunc([]string{g.Consul.Cluster, g.Consul.Partition, g.Consul.Namespace}, func(name string) bool {
		return name != "" && name != "default"
	})
}

// CheckStatus is the latest result of a check.
type CheckStatus string

// The results of a check, in Nomad's words.
const (
	CheckPassing CheckStatus = "success"
	CheckFailing CheckStatus = "failure"
	CheckPending CheckStatus = "pending"
)

// Check is the present state of one check, whichever provider runs it.
type Check struct {
	Name    string
	Service string
	Status  CheckStatus
	// Ignored is set if the job says that this result does not count.
	Ignored bool
	// Warns is set for a failure that Consul calls a warning, and still sends clients to.
	Warns  bool
	Output string
	// Began is when the run of this result did, in seconds on its node's clock. It is 0 for Consul.
	Began int64
}

// Passes reports whether the check leaves its allocation healthy.
func (c Check) Passes() bool { return c.Ignored || c.Status == CheckPassing }

// ServiceNames lists the names under which the group registers services. The servers have
// filled in some variables, and a client fills in the rest.
func (g *TaskGroup) ServiceNames() []string {
	var names []string
	add := func(task string, services []ServiceBlock) {
		own := strings.NewReplacer("${NOMAD_GROUP_NAME}", g.Name, "${NOMAD_TASK_NAME}", task)
		for _, service := range services {
			names = append(names, own.Replace(service.Name))
		}
	}
	add("", g.Services)
	for _, task := range g.Tasks {
		add(task.Name, task.Services)
	}
	return names
}

// ConsulNames lists the group's services that can be looked up in Consul by name. A name
// with a variable in it is known only on the node.
func (g *TaskGroup) ConsulNames() (names []string) {
	for _, service := range g.AllServices() {
		if service.Provider != ProviderNomad && !strings.Contains(service.Name, "${") && g.InDefaultConsul() {
			names = append(names, service.Name)
		}
	}
	return names
}

// JudgedApart reports whether the group has checks that count in a move, and not in a deployment.
func (g *TaskGroup) JudgedApart() bool {
	return g.CheckProvider() != "" && g.Migrate.HealthCheck == HealthByChecks && g.Update.HealthCheck != HealthByChecks
}
