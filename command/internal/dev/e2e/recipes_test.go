//go:build unix

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestRecipes(t *testing.T) {
	client := testcluster.Client{HostVolumes: []string{"etcd"}}
	w := newWorldWith(t, testcluster.Config{ACL: true, Clients: []testcluster.Client{client, client}})
	w = w.as(w.policy("operator"))
	n1 := w.Clients[0]
	n2 := w.Clients[1]
	guide := w.guide("recipes.md")
	wiki := testcluster.ServiceJob("wiki", 1)
	w.place(wiki, n1)

	w.sub("termination hook", func(w *world) {
		w.stub("aws", `echo "aws $*"`)
		hook := guide("An autoscaling group's termination hook")
		onNode := w.with("NOMAD_ADDR="+n1.Addr, "HOOK=drain", "GROUP=workers", "INSTANCE=i-1")
		onNode.with("NOMAD_TOKEN=").shellScript(hook).exits(1).omits("CONTINUE")
		onNode.shellScript(hook).exits(0).says("CONTINUE", "--instance-id i-1")
		w.wantEmpty(n1)
		w.wantHealthy(wiki, 1)
		w.run(0, "node-restore", "n1")
	})

	w.sub("Ansible", func(w *world) {
		write := func(name, text string) { w.must(os.WriteFile(filepath.Join(w.Dir, name), []byte(text), 0o644)) }
		write("play.yml", guide("Ansible"))
		_, err := exec.LookPath("ansible-playbook")
		if err != nil && os.Getenv("CI") == "" {
			w.t.Skip("ansible-playbook is not installed")
		}
		write("hosts", "[nomad_clients]\nn1\nn2\n[all:vars]\nansible_connection=local\n")
		write("patch.yml", "- ansible.builtin.raw: test {{ inventory_hostname }} != {{ broken }}\n")
		home := w.t.TempDir()
		ansible := w.with("HOME="+home, "ANSIBLE_REMOTE_TEMP="+home, "LC_ALL=C.UTF-8")
		const play = `ansible-playbook -i hosts -e "broken=$1" play.yml`

		ansible.shellScript(play, "n1").exits(2)
		w.wantOnlyOut(n1)
		ansible.shellScript(play, "none").exits(0)
		w.wantAllInService()
		w.wantSame("the service's node", w.wantHealthy(wiki, 1)[0].NodeID, n1.NodeID)
	})

	w.sub("stateful cluster", func(w *world) {
		etcd := withVolume(apart(testcluster.ServiceJob("etcd", 2), distinctHosts()), "etcd", false)
		w.place(etcd, n1, n2)
		w.stub("patch-host", `echo "patched $NOMAD_EXT_NODE_NAME"`)
		w.stub("quorum-is-whole", `nomad-ext job-wait -timeout=1m etcd`)
		etcdServed := w.neverDown(etcd)
		wikiServed := w.neverDown(wiki)
		w.shellScript(guide("A stateful cluster")).exits(0).says("patched n1", "patched n2")
		etcdServed()
		wikiServed()
		w.wantAllInService()
		w.wantHealthy(etcd, 2)
		w.wantHealthy(wiki, 1)
	})
}
