# Alerts on the gauges of "nomad-ext status -format=prometheus".
groups:
  - name: nomad-ext
    rules:
      - alert: NomadExtTurnStuck
        expr: nomad_ext_turn_seconds > 2 * 3600
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} has had its turn for over 2 hours, and other hosts wait for it"

      - alert: NomadExtNodeHeld
        expr: nomad_ext_node_held_seconds > 24 * 3600
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} has been out of service for over a day"

      # A freeze has an alert of its own, and a fleet may need several windows.
      - alert: NomadExtRebootStuck
        expr: nomad_ext_reboot_stuck{reason!~"frozen|window-closed"} > 0
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} cannot reboot: {{ $labels.reason }}"

      - alert: NomadExtRebootOverdue
        expr: nomad_ext_reboot_due_seconds > 8 * 24 * 3600
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} has needed a reboot for over 8 days"

      - alert: NomadExtRunDead
        expr: nomad_ext_runs{state="dead"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The process of a roll has died; resume or abort it"

      - alert: NomadExtCountRaised
        expr: nomad_ext_raised_instances > 0
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: "A surge has left the count of {{ $labels.nomad_job }} raised"

      - alert: NomadExtDiskLost
        expr: nomad_ext_lost_disks > 0
        labels: { severity: critical }
        annotations:
          summary: "The only copy of a disk may lie on {{ $labels.node }}, until Nomad collects it"

      - alert: NomadExtFrozen
        expr: nomad_ext_frozen_seconds > 24 * 3600
        labels: { severity: warning }
        annotations:
          summary: "Reboots and rolls have been frozen for over a day"

      - alert: NomadExtStatusPartial
        expr: nomad_ext_status_warnings > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "nomad-ext status cannot read everything, so other alerts may be missing"

      - alert: NomadExtStatusStale
        expr: time() - nomad_ext_status_timestamp_seconds > 900 or absent(nomad_ext_status_timestamp_seconds)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "nomad-ext status has not written its gauges for 15 minutes"
