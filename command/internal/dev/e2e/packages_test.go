//go:build shipping && linux

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nomad-ext/nomad-ext/command/internal/dev/testcluster"
)

func TestShippedPackages(t *testing.T) {
	w := newWorld(t, 2)
	work := t.TempDir()
	shell := func(w *world, dir, script string) *process {
		w.t.Helper()
		p := w.command("sh", "-ec", script)
		p.cmd.Dir = filepath.Join(work, dir)
		return p.start().exits(0)
	}
	// The origin holds the working tree, committed or not, under a tag.
	w = w.with("CHECKOUT="+root, "REPOSITORY=file://"+work+"/origin", "GIT_CONFIG_GLOBAL=/dev/null")
	shell(w, ".", `git init -q origin
		git -C "$CHECKOUT" ls-files -z --cached --others --exclude-standard |
			tar -C "$CHECKOUT" --null --ignore-failed-read -cT - | tar -C origin -x
		cd origin; git add .; git -c user.name=test -c user.email=test@example.com commit -qm test; git tag v1.2.3`)
	web := testcluster.ServiceJob("web", 1)
	w.place(web)

	// drains uses an installation from outside the checkout.
	drains := func(w *world, prefix string) {
		program := filepath.Join(work, prefix, "bin/nomad-ext")
		shell(w, ".", program+" version").says("nomad-ext 1.2.3 ")
		shell(w, prefix, "cat share/nomad-ext/THIRD-PARTY-NOTICES.txt").says("github.com/hashicorp/nomad/api", "Mozilla Public License")
		shell(w, prefix, `test -s share/bash-completion/completions/nomad-ext; test -s share/zsh/*/_nomad-ext
			test -s share/fish/vendor_completions.d/nomad-ext.fish
			for unit in shutdown.service restore.service reboot.service reboot-abort.service reboot.timer
			do
				cmp lib/systemd/system/nomad-ext-$unit "$CHECKOUT/scripts/systemd/nomad-ext-$unit"
			done
			diff -r lib/systemd/system/nomad.slice.d "$CHECKOUT/scripts/systemd/nomad.slice.d"
			test -s share/nomad-ext/prometheus/nomad-ext.rules.yml
			cmp lib/systemd/system-preset/80-nomad-ext.preset "$CHECKOUT/scripts/systemd/80-nomad-ext.preset"
			diff -r -x 'nomad-ext-*' -x '*.preset' -x '*.slice.d' share/nomad-ext/systemd "$CHECKOUT/scripts/systemd"`)
		node := w.Clients[0]
		if w.live(web)[0].NodeID != node.NodeID {
			node = w.Clients[1]
		}
		shell(w, ".", program+" node-drain-wait "+node.Name)
		w.wantEmpty(node)
		w.wantHealthy(web, 1)
		w.setEligible(node, true)
	}
	wantNoFiles := func(w *world, dir string) {
		if left := shell(w, dir, "find . -type f").text(); left != "" {
			w.t.Fatalf("left behind:\n%s", left)
		}
	}

	w.sub("from a clone", func(w *world) {
		shell(w, ".", `git clone -q "$REPOSITORY" clone; make -C clone install PREFIX="$PWD/local"`)
		drains(w, "local")
		shell(w, ".", `make -C clone uninstall PREFIX="$PWD/local"`)
		wantNoFiles(w, "local")
	})

	w.sub("from the deb", func(w *world) {
		shell(w, "clone", "ONLY_LINUX_AMD64=1 make dist")
		shell(w, "clone/dist", "sha256sum -c nomad-ext_1.2.3_SHA256SUMS").says("amd64.deb: OK", "amd64.rpm: OK", "amd64.tar.gz: OK")
		shell(w, "clone/dist", "tar -tf *.tar.gz").says("nomad-ext\n", "THIRD-PARTY-NOTICES.txt",
			"completions/nomad-ext.zsh", "systemd/nomad.service.d/nomad-ext.conf")

		// dpkg gets a root of its own, so that the machine's packages stay as they are.
		const dpkg = `PATH=$PATH:/usr/sbin:/sbin dpkg --root="$PWD/deb" --log=/dev/null --force-not-root `
		w.must(os.MkdirAll(filepath.Join(work, "deb/var/lib/dpkg"), 0o755))
		shell(w, ".", dpkg+"--install clone/dist/*.deb")
		drains(w, "deb/usr")
		if settings := strings.TrimSpace(shell(w, "deb",
			`find etc -type f -printf '%p %m\n'`).text()); settings != "etc/nomad-ext/nomad-ext.env 600" {
			w.t.Fatalf("/etc should hold only the private settings:\n%s", settings)
		}
		shell(w, "deb", "test ! -e usr/lib/systemd/system/nomad.service.d; test ! -e usr/lib/systemd/system/nomad.service")
		shell(w, ".", dpkg+"--purge nomad-ext; rm -r deb/var")
		wantNoFiles(w, "deb")
	})
}
