VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS  = -s -w -X main.version=$(VERSION)

E2E  = command/internal/e2e
UNIT = $(shell go list -e ./... | grep -vE '/$(E2E)(/|$$)')

# The race detector needs a C compiler.
RACE = $(shell [ "$$(go env CGO_ENABLED)" = 1 ] && command -v $$(go env CC) >/dev/null && echo -race)

# Nomad is found once, so that a download counts against no test's timeout.
GO_TEST = nomad=$$(scripts/get-nomad.sh $(NOMAD_VERSION)) && NOMAD_BIN=$$nomad go test $(if $(value RUN),-run '$(value RUN)')
unexport RUN

.DEFAULT_GOAL := help
.NOTPARALLEL:

.PHONY: help
help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-10s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

.PHONY: build
build: ## Build bin/nomad-ext
	CGO_ENABLED=0 go build -trimpath -ldflags "$(LDFLAGS)" -o bin/nomad-ext .

.PHONY: test
test: test-unit test-e2e ## Run every test

.PHONY: test-unit
test-unit: ## Run all but the end-to-end tests, with -race if there is a C compiler
	$(GO_TEST) $(RACE) $(UNIT)

.PHONY: test-e2e
test-e2e: ## Run the binary against real Nomad agents (NOMAD_VERSION=1.6.3, RUN=regexp)
	$(GO_TEST) -count=1 -timeout 20m -parallel 6 ./$(E2E)/...

.PHONY: lint
lint: ## Run go vet, golangci-lint and shellcheck
	go vet ./...
	golangci-lint run ./...
	grep -rlE '^#!.*[/ ](ba)?sh$$' scripts .ci | xargs shellcheck

.PHONY: demo
demo: ## Drain a node of a throwaway cluster and show that its data arrived
	@scripts/demo.sh

.PHONY: cluster
cluster: ## Leave a throwaway cluster up until Ctrl-C
	@scripts/demo.sh cluster

.PHONY: clean
clean: ## Remove what was built
	rm -rf bin dist
