package monitor

import "github.com/nomad-ext/nomad-ext/command/internal/verdict"

func Checking(nodes int) Event {
	return heading("Rehearsing the drain of %s, each by itself", verdict.Plural(nodes, "node"))
}

func Checked(done, total int, noun string) Event {
	return detail("Checked %d of %d %s", done, total, noun)
}

func SpareServers(spare int) Event {
	return detail("By autopilot's forecast, %s can be spared", verdict.Plural(spare, "server"))
}

func WouldRefuse(refused, checked int) Event {
	return heading("A drain with no flags would be refused on %d of %s", refused, verdict.Plural(checked, "node"))
}
