# Run by "make dist", which sets VERSION and first fills bin/share.
version: 2
project_name: nomad-ext

snapshot:
  version_template: "{{ .Env.VERSION }}"

builds:
  - &build
    id: linux-amd64
    targets: [linux_amd64]
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.version={{ .Version }}"]
  - <<: *build
    id: others
    targets: [linux_arm64, darwin_amd64, darwin_arm64, windows_amd64, windows_arm64]
    skip: '{{ isEnvSet "ONLY_LINUX_AMD64" }}'

archives:
  - formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files:
      - README*
      - { src: bin/share, dst: . }
      - { src: scripts/systemd, dst: systemd }
      - { src: scripts/prometheus, dst: prometheus }
      - { src: website/docs, dst: docs }

nfpms:
  - formats: [deb, rpm]
    maintainer: nomad-ext
    section: admin
    description: |-
      Commands that wait until an operation in a Nomad cluster is really over
      Drains a node until it is safe to switch off, returns it to service, and
      waits for evaluations, allocations and jobs.
    # Nothing here switches the drop-in or the timer on.
    contents:
      - src: scripts/systemd/nomad-ext-*
        dst: /usr/lib/systemd/system/
      - src: scripts/systemd/nomad.slice.d/nomad-ext.conf
        dst: /usr/lib/systemd/system/nomad.slice.d/nomad-ext.conf
      - src: scripts/prometheus/nomad-ext.rules.yml
        dst: /usr/share/nomad-ext/prometheus/nomad-ext.rules.yml
      - src: scripts/systemd/80-nomad-ext.preset
        dst: /usr/lib/systemd/system-preset/80-nomad-ext.preset
      - src: scripts/systemd/nomad.service.d/nomad-ext.conf
        dst: /usr/share/nomad-ext/systemd/nomad.service.d/nomad-ext.conf
      - src: scripts/systemd/nomad.service
        dst: /usr/share/nomad-ext/systemd/nomad.service
      - src: scripts/systemd/nomad-ext.env
        dst: /usr/share/nomad-ext/systemd/nomad-ext.env
      - src: scripts/systemd/nomad-ext.env
        dst: /etc/nomad-ext/nomad-ext.env
        type: config|noreplace
        file_info: { mode: 0600 }
      - src: bin/share/completions/nomad-ext.bash
        dst: /usr/share/bash-completion/completions/nomad-ext
      - src: bin/share/completions/nomad-ext.fish
        dst: /usr/share/fish/vendor_completions.d/nomad-ext.fish
      - src: bin/share/completions/nomad-ext.zsh
        dst: /usr/share/zsh/vendor-completions/_nomad-ext
        packager: deb
      - src: bin/share/completions/nomad-ext.zsh
        dst: /usr/share/zsh/site-functions/_nomad-ext
        packager: rpm
      # Minimal images leave /usr/share/doc out, and the notices must stay.
      - src: bin/share/THIRD-PARTY-NOTICES.txt
        dst: /usr/share/nomad-ext/THIRD-PARTY-NOTICES.txt
      - src: website/docs/
        dst: /usr/share/doc/nomad-ext/
    umask: 0o022

checksum:
  name_template: "{{ .ProjectName }}_{{ .Version }}_SHA256SUMS"

changelog:
  disable: true
