package stack

import (
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

// Database is a real server that keeps its data on a migrating disk. Each makes
// a new, empty store if it finds none. Redis and PostgreSQL keep a socket beside it.
type Database struct {
	Job *api.Job
	// add stores one more row, and count prints how many there are.
	add, count string
}

// Add stores a row, and returns once the server has acknowledged it.
func (d Database) Add(ctx context.Context) error {
	_, err := shell(ctx, d.add)
	return err
}

// Count gives the number of rows.
func (d Database) Count(ctx context.Context) (int, error) {
	output, err := shell(ctx, d.count)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(output))
}

func shell(ctx context.Context, script string) (string, error) {
	output, err := exec.CommandContext(ctx, "/bin/sh", "-ec", withPrograms(script)).Output()
	return string(output), err
}

func withPrograms(script string) string { return "PATH=" + fetched("conda/bin") + ":$PATH; " + script }

func databaseJob(id, script string) *api.Job {
	job := testcluster.ServiceJob(id, 1)
	group := job.TaskGroups[0]
	group.EphemeralDisk = &api.EphemeralDisk{Sticky: new(true), Migrate: new(true), SizeMB: new(300)}
	task := testcluster.ShellTask("main", withPrograms("cd $NOMAD_ALLOC_DIR/data; "+script))
	task.Resources.MemoryMB = new(512)
	task.KillTimeout = new(30 * time.Second)
	group.Tasks = []*api.Task{task}
	return job
}

// Redis appends to a log, or else replaces its only file each second. Its settings are
// rendered anew for each allocation.
func Redis(id string, port int, appendOnly bool) Database {
	persistence := "save 1 1"
	if appendOnly {
		persistence = "appendonly yes"
	}
	job := databaseJob(id, "exec redis-server $NOMAD_TASK_DIR/redis.conf")
	settings := fmt.Sprintf("# {{ env \"NOMAD_ALLOC_ID\" }}\nbind 127.0.0.1\nport %d\nunixsocket s\n%s\n", port, persistence)
	job.TaskGroups[0].Tasks[0].Templates = []*api.Template{{DestPath: new("local/redis.conf"), EmbeddedTmpl: &settings}}
	client := fmt.Sprintf("redis-cli -e -h 127.0.0.1 -p %d ", port)
	return Database{Job: job, add: client + "rpush rows x", count: client + "llen rows"}
}

// Etcd is a cluster of one, which also takes the next port.
func Etcd(id string, port int) Database {
	clients := fmt.Sprintf("http://127.0.0.1:%d", port)
	peers := fmt.Sprintf("http://127.0.0.1:%d", port+1)
	job := databaseJob(id, fmt.Sprintf("exec etcd --data-dir . --listen-client-urls %[1]s --advertise-client-urls %[1]s "+
		"--listen-peer-urls %[2]s --initial-advertise-peer-urls %[2]s --initial-cluster default=%[2]s", clients, peers))
	client := "etcdctl --command-timeout=2s --endpoints=" + clients + " "
	return Database{
		Job: job, add: client + `put "row$(date +%s%N)" x`,
		count: "rows=$(" + client + `get --prefix --keys-only row); echo "$rows" | grep -c row || :`,
	}
}

// PostgreSQL refuses to run as root, so it gets a user namespace in which it is not.
func PostgreSQL(id string, port int) Database {
	const asUser = "unshare --user --map-user=65534 --map-group=65534 "
	job := databaseJob(id, fmt.Sprintf("[ -e pg/PG_VERSION ] || %[1]s initdb --no-sync --wal-segsize=1 -U test pg; "+
		"exec %[1]s postgres -D pg -h 127.0.0.1 -p %[2]d -k . -c shared_buffers=4MB", asUser, port))
	client := fmt.Sprintf("psql -XqtA -h 127.0.0.1 -p %d -U test -d postgres -c 'create table if not exists rows ()' -c ", port)
	return Database{Job: job, add: client + "'insert into rows default values'", count: client + "'select count(*) from rows'"}
}
