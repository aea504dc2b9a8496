PREFIX  ?= /usr/local
VERSION ?= $(shell scripts/version.sh)
LDFLAGS  = -s -w -X main.version=$(VERSION)

E2E  = command/internal/dev/e2e
SIM  = command/internal/dev/sim
UNIT = $(shell go list -e ./... | grep -vE '/$(E2E)(/|$$)|/$(SIM)$$')

# Nomad is found once, so that a download counts against no test's timeout.
WITH_NOMAD = nomad=$$(scripts/get-nomad.sh $(NOMAD_VERSION)) && NOMAD_BIN=$$nomad
GO_TEST    = $(WITH_NOMAD) go test $(if $(value RUN),-run '$(value RUN)')
unexport RUN

.DEFAULT_GOAL := help
.NOTPARALLEL:

.PHONY: help
help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

.PHONY: build
build: share ## Build bin/nomad-ext, and its completions and licence notices

.PHONY: binary
binary:
	CGO_ENABLED=0 go build -trimpath -ldflags "$(LDFLAGS)" -o bin/nomad-ext .

# The completion scripts and licence notices that go with the binary.
.PHONY: share
share: binary
	mkdir -p bin/share/completions
	for shell in bash zsh fish; do bin/nomad-ext completion $$shell >bin/share/completions/nomad-ext.$$shell || exit; done
	scripts/notices.sh >bin/share/THIRD-PARTY-NOTICES.txt

# Root often has no Go on its PATH, so "sudo make install" takes what "make build" left.
.PHONY: install
install: $(if $(shell command -v go),share) ## Install the binary, completions and systemd files (PREFIX, DESTDIR)
	scripts/install.sh "$(DESTDIR)$(PREFIX)"

.PHONY: uninstall
uninstall: ## Remove what install put there
	scripts/install.sh "$(DESTDIR)$(PREFIX)" remove

.PHONY: dist
dist: share ## Build archives, deb and rpm packages and checksums in dist/, with GoReleaser
	VERSION=$(VERSION) goreleaser release --config scripts/goreleaser.yaml --snapshot --clean

.PHONY: test
test: test-unit test-sim test-e2e test-shipping test-stack ## Run every test that this machine and user can

.PHONY: test-unit
test-unit: ## Run the tests of single packages (RACE=1 for the race detector)
	$(GO_TEST) $(if $(RACE),-race) $(UNIT)

# A simulation uses one core, so two run side by side.
.PHONY: test-sim
test-sim: ## Run the commands against a Nomad in memory (THOROUGH=1 for every fault at every write)
	go test -c -o bin/sim.test ./$(SIM)
	cd $(SIM) && $(CURDIR)/bin/sim.test -test.list '$(or $(value RUN),^Test)' | sed 's/.*/^&$$/' | \
		GOGC=400 xargs -P 2 -n 1 $(CURDIR)/bin/sim.test $(if $(THOROUGH),,-test.short) -test.run >$(CURDIR)/bin/sim.log || \
		{ grep -vx PASS $(CURDIR)/bin/sim.log; exit 1; }

.PHONY: test-e2e
test-e2e: ## Run the binary against real Nomad agents (NOMAD_VERSION=1.6.3, RUN=regexp, RACE_BINARY=1)
	$(GO_TEST) -count=1 -timeout 25m -parallel 6 ./$(E2E) $(if $(RACE_BINARY),-race-binary)
	$(GO_TEST) -count=1 ./$(E2E)/chaos
	$(GO_TEST) -count=1 -parallel 4 ./$(SIM)/conformance -real

.PHONY: test-shipping
test-shipping: ## Test the packages (GoReleaser, dpkg), the alert rules (promtool) and the systemd files (root)
	@$(WITH_NOMAD) scripts/test-shipping.sh

.PHONY: test-stack
test-stack: ## Test against real Docker, Consul and a CSI plugin (needs root and Debian 12; RUN=regexp)
	@$(WITH_NOMAD) scripts/test-stack.sh $(if $(value RUN),-run '$(value RUN)')

.PHONY: test-host
test-host: ## Reboot Debian machines that have the deb, under qemu (needs root; not part of test; RUN=regexp)
	@$(WITH_NOMAD) scripts/test-host.sh $(if $(value RUN),-run '$(value RUN)')

.PHONY: chaos
chaos: ## Run random jobs, histories and faults against an oracle (RUNS=100, SEED=1, CLUSTERS=1)
	$(GO_TEST) -count=1 -timeout 0 -v ./$(E2E)/chaos -runs $(or $(RUNS),100) -seed $(or $(SEED),1) -clusters $(or $(CLUSTERS),1)

.PHONY: sim
sim: ## Run the seeded simulations at length (SEEDS=1000, RUN=regexp)
	go test -c -o bin/sim.test ./$(SIM)
	printf '%s\n' 1/2 2/2 | xargs -P 2 -I SHARD bin/sim.test $(if $(value RUN),-test.run '$(value RUN)') -seeds $(or $(SEEDS),1000) -shard SHARD

.PHONY: cover
cover: ## Say how much of the product the tests that need no Nomad cover
	@scripts/cover.sh

.PHONY: fuzz
fuzz: ## Run each fuzz target for a while (FUZZTIME=10s)
	@grep -rHoE --include='*_test.go' '^func Fuzz\w+' . | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(or $(FUZZTIME),10s) "$$(dirname "$$file")" || exit; \
	done

.PHONY: bench
bench: binary ## Measure the binary against real Nomad agents
	$(WITH_NOMAD) go run ./command/internal/dev/bench $(ARGS)

# golangci-lint caches findings under the path of the checkout that made them,
# and looks there for the nolint comments. So each checkout has its own cache.
.PHONY: lint
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/bin/.lint-cache
lint: ## Run go vet, golangci-lint and shellcheck
	go vet -tags shipping,stack ./...
	go vet -C command/internal/dev/stack/csiplugin .
	golangci-lint run --build-tags shipping,stack ./...
	grep -rlE '^#!.*[/ ](ba)?sh$$' scripts .ci | xargs shellcheck

.PHONY: demo
demo: ## Show Nomad's drain take a service down, and ours keep it up and move a disk
	@scripts/demo.sh

.PHONY: cluster
cluster: ## Leave a throwaway cluster up until Ctrl-C
	@scripts/demo.sh cluster

.PHONY: clean
clean: ## Remove what was built
	rm -rf bin dist
