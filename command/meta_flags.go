package command

import (
	"os"
	"time"

	"github.com/hashicorp/nomad/api"
	"github.com/posener/complete"

	"github.com/nomad-ext/nomad-ext/command/internal/cluster"
)

const (
	defaultGrace          = 30 * time.Second
	defaultRetryFor       = 5 * time.Minute
	defaultMaxReschedules = 3
	defaultNotifyAfter    = time.Hour
)

// declareGrace declares -placement-grace, whose default differs by command.
func (m *Meta) declareGrace(f *flagSet, fallback time.Duration) {
	f.duration(&m.goal.PlacementGrace, "placement-grace", fallback,
		"How long a placement may stay blocked before it gives exit code 2.")
}

// declareFollowing declares the flags that bound how far allocations are followed.
func (m *Meta) declareFollowing(f *flagSet) {
	f.number(&m.goal.MaxReschedules, "max-reschedules", defaultMaxReschedules, 0, 1000,
		"How many reschedules of a failed allocation to follow.")
	f.duration(&m.goal.StuckAfter, "stuck-after", 0, "Fail if an allocation stays pending for this long.")
}

// declareNotify declares the flags by which unattended work is heard of.
func (m *Meta) declareNotify(f *flagSet) {
	defer f.under(notifySection)()
	f.required("notify", "command",
		"A shell command that gets a JSON event on standard input when a host starts, is back, fails or is stuck.",
		nil, func(text string) { m.notify.Command = text })
	f.duration(&m.notify.After, "notify-after", defaultNotifyAfter,
		"How long a host may wait without progress before -notify hears of it.")
}

// declareGeneral declares the flags of every command, with defaults from Nomad's
// environment variables.
func (m *Meta) declareGeneral(f *flagSet) {
	env := api.DefaultConfig()
	m.config = cluster.Config{
		Address: env.Address, Region: env.Region, Token: env.SecretID, HTTPAuth: env.HttpAuth, TLS: *env.TLSConfig,
	}
	m.config.CheckSelf = true
	if m.Nomad != nil {
		m.config = *m.Nomad
	}
	m.namespace = env.Namespace
	m.output.NoColor = os.Getenv("NOMAD_CLI_NO_COLOR") != ""
	m.output.ForceColor = os.Getenv("NOMAD_CLI_FORCE_COLOR") != ""
	files := complete.PredictFiles("*")

	defer f.under(generalSection)()
	f.duration(&m.timeout, "timeout", 0, "Give up after this long. 0, the default, is no limit.")
	f.duration(&m.config.RetryFor, "retry-for", defaultRetryFor,
		"How long Nomad may stay unreachable without a break. 0 is no limit.")
	f.toggle(&m.failFast, "fail-fast", "Return at the first failure, without waiting for what is still in progress.")
	f.toggle(&m.output.JSON, "json", "Print one JSON document on standard output, and progress on standard error.")
	f.toggle(&m.output.Verbose, "verbose", "Show full IDs and task events.")
	f.toggle(&m.output.Quiet, "quiet", "Print only what went wrong.")
	f.toggle(&m.syslog, "syslog", "Send every line to the local syslog too.")
	f.toggle(&m.output.NoColor, "no-color", "Never use colour. Also NO_COLOR or NOMAD_CLI_NO_COLOR.")
	f.toggle(&m.output.ForceColor, "force-color", "Use colour even without a terminal. Also NOMAD_CLI_FORCE_COLOR.")
	f.required("address", "url", "The agent's address. Default: NOMAD_ADDR, or http://127.0.0.1:4646.", nil, func(text string) {
		m.config.Address = text
		m.config.CheckSelf = false
	})
	f.text(&m.config.Region, "region", "name", "The region to ask. Default: NOMAD_REGION, or the agent's own.", nil)
	f.text(&m.namespace, "namespace", "name",
		"Where to look jobs up. Node commands still cover every namespace. Default: NOMAD_NAMESPACE.", nil)
	f.text(&m.config.Token, "token", "secret", "The ACL token. Prefer NOMAD_TOKEN, which other users cannot see.", nil)
	f.text(&m.config.TLS.CACert, "ca-cert", "file", "The CA certificate that signed the agent's. Default: NOMAD_CACERT.", files)
	f.text(&m.config.TLS.CAPath, "ca-path", "directory",
		"A directory of CA certificates. Default: NOMAD_CAPATH.", complete.PredictDirs("*"))
	f.text(&m.config.TLS.ClientCert, "client-cert", "file", "The certificate for mutual TLS. Default: NOMAD_CLIENT_CERT.", files)
	f.text(&m.config.TLS.ClientKey, "client-key", "file", "That certificate's key. Default: NOMAD_CLIENT_KEY.", files)
	f.text(&m.config.TLS.TLSServerName, "tls-server-name", "name",
		"The name to expect in the agent's certificate. Default: NOMAD_TLS_SERVER_NAME.", nil)
	f.toggle(&m.config.TLS.Insecure, "tls-skip-verify", "Do not verify the agent's certificate. Also NOMAD_SKIP_VERIFY.")
}
