package monitor

func ServerNext(name string) Event { return heading("Restarting server %q", name) }

func LeadershipMoved(to string) Event { return detail("Leadership has moved to server %q", to) }

func ServerIsOurAgent(name string) Event {
	return detail("Server %q is the agent at -address, so Nomad will not answer until it is back", name)
}

func RestartUnseen(name string) Event {
	return detail("Whether server %q restarted while no process watched cannot be known, so the hook runs again", name)
}
