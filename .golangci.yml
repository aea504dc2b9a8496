version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - gocyclo
    - lll
    - nilerr
    - unconvert
    - unparam
  settings:
    gocyclo: { min-complexity: 20 }
    lll: { line-length: 130 }
    # A package imports only those below it.
    depguard:
      rules:
        product:
          list-mode: lax
          files: ["!$test", "!**/internal/dev/**"]
          deny:
            - { pkg: github.com/nomad-ext/nomad-ext/command/internal/dev, desc: test rigs are never linked into the product }
        rules-are-pure:
          list-mode: lax
          files: ["**/internal/judge/**", "!$test"]
          deny:
            - { pkg: github.com/nomad-ext/nomad-ext/command/internal/cluster }
            - { pkg: github.com/nomad-ext/nomad-ext/command/internal/consul }
            - { pkg: github.com/nomad-ext/nomad-ext/command/internal/host }
            - { pkg: github.com/nomad-ext/nomad-ext/command/internal/crash }
            - { pkg: context }
            - { pkg: net/http }
            - { pkg: os }
        below-op:
          list-mode: lax
          files: ["**/internal/{run,move,hold,lease,ledger,wait,observe,monitor,judge,cluster,consul,host,crash,verdict,model}/**"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/op }]
        below-run-and-move:
          list-mode: lax
          files: ["**/internal/{hold,lease,ledger,wait,observe,monitor,judge,cluster,consul,host,crash,verdict,model}/**"]
          deny:
            - { pkg: github.com/nomad-ext/nomad-ext/command/internal/run }
            - { pkg: github.com/nomad-ext/nomad-ext/command/internal/move }
        below-hold:
          list-mode: lax
          files: ["**/internal/{lease,ledger,wait,observe,monitor,judge,cluster,consul,host,crash,verdict,model}/**"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/hold }]
        below-lease:
          list-mode: lax
          files: ["**/internal/{ledger,wait,observe,monitor,judge,cluster,consul,host,crash,verdict,model}/**"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/lease }]
        below-wait:
          list-mode: lax
          files: ["**/internal/{observe,ledger,monitor,judge,cluster,consul,host,crash,verdict,model}/**"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/wait }]
        below-observe:
          list-mode: lax
          files: ["**/internal/{ledger,monitor,judge,cluster,consul,host,crash,verdict,model}/**"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/observe }]
        below-ledger:
          list-mode: lax
          files: ["**/internal/{monitor,judge,cluster,consul,host,crash,verdict,model}/**"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/ledger }]
        below-monitor:
          list-mode: lax
          files: ["**/internal/{judge,cluster,consul,host,crash,verdict,model}/**"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/monitor }]
        below-judge:
          list-mode: lax
          files: ["**/internal/{cluster,consul,host,crash,verdict,model}/**"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/judge }]
        below-fit:
          list-mode: lax
          files: ["**/internal/judge/{drained,rollout,budget,fleet,owner,storage}/**", "!$test"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/judge/fit }]
        below-drained-and-rollout:
          list-mode: lax
          files: ["**/internal/judge/{budget,fleet,owner,storage}/**", "!$test"]
          deny:
            - { pkg: github.com/nomad-ext/nomad-ext/command/internal/judge/drained }
            - { pkg: github.com/nomad-ext/nomad-ext/command/internal/judge/rollout }
        below-cluster-and-consul:
          list-mode: lax
          files: ["**/internal/{host,crash,verdict,model}/**"]
          deny:
            - { pkg: github.com/nomad-ext/nomad-ext/command/internal/cluster }
            - { pkg: github.com/nomad-ext/nomad-ext/command/internal/consul }
        below-host:
          list-mode: lax
          files: ["**/internal/{crash,verdict,model}/**"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/host }]
        below-crash:
          list-mode: lax
          files: ["**/internal/{verdict,model}/**"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/crash }]
        below-verdict:
          list-mode: lax
          files: ["**/internal/model/**"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/verdict }]
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
