package nomad

import (
	"cmp"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"
)

// healthWatch is a client's watch for an allocation's one verdict.
type healthWatch struct {
	begun bool
	// deployment is the one that it judges for. A new one starts it again.
	deployment string
	method     string
	minHealthy time.Duration
	// spell counts the times that the instance has been good, of which good is the present one.
	spell   int
	good    bool
	verdict *health

	// checking is set once checks run. They all have one result, from checkedAt on the node's clock.
	checking  bool
	passing   bool
	checkedAt time.Time
}

// watchHealth takes its times from the update block in a deployment, and otherwise
// from the migrate block. Only services are judged.
func (i *Instance) watchHealth() {
	h := &i.health
	h.begun = true
	h.deployment = i.record.DeploymentID
	h.verdict = nil
	h.good = false
	h.spell++
	h.method = "manual"
	group := i.group()
	if *i.version.Type != api.JobTypeService || (h.deployment != "" && !deploys(i.version, group)) {
		return
	}
	rule := *group.Migrate
	if h.deployment != "" {
		update := group.Update
		rule = api.MigrateStrategy{
			HealthCheck: update.HealthCheck, MinHealthyTime: update.MinHealthyTime, HealthyDeadline: update.HealthyDeadline,
		}
	}
	h.method = *rule.HealthCheck
	h.minHealthy = *rule.MinHealthyTime
	deployment := h.deployment
	i.Node.cluster.After(*rule.HealthyDeadline, i.Node.byAgent(func() {
		if h.deployment == deployment {
			i.giveVerdict(false)
		}
	}))
	i.reconsiderHealth()
}

// reconsiderHealth times the spell for which an instance has been good.
func (i *Instance) reconsiderHealth() {
	h := &i.health
	good := i.phase == running && (h.method != "checks" || h.passing || len(i.checks()) == 0)
	if good == h.good || h.verdict != nil {
		return
	}
	h.good = good
	h.spell++
	spell := h.spell
	if !good {
		return
	}
	i.step(h.minHealthy, func() {
		if h.spell == spell {
			i.giveVerdict(true)
		}
	})
}

// giveVerdict does nothing once there is one.
func (i *Instance) giveVerdict(healthy bool) {
	h := &i.health
	if !h.begun || h.verdict != nil || h.method == "manual" || i.phase >= stopping {
		return
	}
	h.verdict = &health{Healthy: healthy, Timestamp: i.Node.now()}
	i.changed()
}

type check struct {
	service *api.Service
	api.ServiceCheck
}

func (i *Instance) checks() (checks []check) {
	services := slices.Clone(i.group().Services)
	for _, task := range i.group().Tasks {
		services = append(services, task.Services...)
	}
	for _, service := range services {
		for _, c := range service.Checks {
			checks = append(checks, check{service, c})
		}
	}
	return checks
}

// runChecks repeats the checks at the first one's interval, through restarts too.
func (i *Instance) runChecks() {
	checks := i.checks()
	if len(checks) == 0 || i.health.checking {
		return
	}
	i.health.checking = true
	var run func()
	run = i.Node.byAgent(func() {
		if i.phase >= stopping {
			return
		}
		i.health.passing = i.answers()
		i.health.checkedAt = i.Node.now()
		i.reconsiderHealth()
		again := i.Node.cluster.After
		if i.alive && !i.Sick && !i.health.passing {
			// An instance that is warming up has not settled.
			again = i.Node.cluster.soon
		}
		again(cmp.Or(checks[0].Interval, 10*time.Second), run)
	})
	run()
}

// getChecks shows Nomad's own checks, and not Consul's.
func (i *Instance) getChecks(*request) reply {
	results := object{}
	for _, c := range i.checks() {
		if c.service.Provider != "nomad" || i.phase >= stopping {
			continue
		}
		id := idOf(i.ID, c.service.Name, c.Name)
		result := object{"ID": id, "Check": c.Name, "Service": c.service.Name, "Mode": "healthiness"}
		result["Timestamp"] = i.health.checkedAt.Unix()
		if c.OnUpdate == "ignore" {
			result["Mode"] = "readiness"
		}
		switch {
		case i.health.checkedAt.IsZero():
			result["Status"] = "pending"
			result["Timestamp"] = i.Node.now().Unix()
		case i.health.passing:
			result["Status"] = "success"
		default:
			result["Status"] = "failure"
			result["Output"] = "connection refused"
		}
		results[id] = result
	}
	return reply{value: results}
}
