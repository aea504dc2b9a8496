version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - nilerr
    - unconvert
    - unparam
  settings:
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
          files: ["**/internal/judge/*.go", "!$test"]
          deny:
            - { pkg: github.com/nomad-ext/nomad-ext/command/internal/cluster }
            - { pkg: github.com/nomad-ext/nomad-ext/command/internal/host }
            - { pkg: github.com/nomad-ext/nomad-ext/command/internal/crash }
            - { pkg: context }
            - { pkg: net/http }
            - { pkg: os }
        below-op:
          list-mode: lax
          files: ["**/internal/{hold,wait,observe,monitor,judge,cluster,host,crash,verdict,model}/*.go"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/op }]
        below-hold:
          list-mode: lax
          files: ["**/internal/{wait,observe,monitor,judge,cluster,host,crash,verdict,model}/*.go"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/hold }]
        below-wait:
          list-mode: lax
          files: ["**/internal/{observe,monitor,judge,cluster,host,crash,verdict,model}/*.go"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/wait }]
        below-observe:
          list-mode: lax
          files: ["**/internal/{monitor,judge,cluster,host,crash,verdict,model}/*.go"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/observe }]
        below-monitor:
          list-mode: lax
          files: ["**/internal/{judge,cluster,host,crash,verdict,model}/*.go"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/monitor }]
        below-judge:
          list-mode: lax
          files: ["**/internal/{cluster,host,crash,verdict,model}/*.go"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/judge }]
        below-cluster:
          list-mode: lax
          files: ["**/internal/{host,crash,verdict,model}/*.go"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/cluster }]
        below-host:
          list-mode: lax
          files: ["**/internal/{crash,verdict,model}/*.go"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/host }]
        below-crash:
          list-mode: lax
          files: ["**/internal/{verdict,model}/*.go"]
          deny: [{ pkg: github.com/nomad-ext/nomad-ext/command/internal/crash }]
        below-verdict:
          list-mode: lax
          files: ["**/internal/model/*.go"]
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
