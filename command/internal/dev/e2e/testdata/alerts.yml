# For "promtool test rules".
rule_files: [../../../../../scripts/prometheus/nomad-ext.rules.yml]
evaluation_interval: 1m

tests:
  # A healthy night: a short turn, and a host that waits for the next window.
  - interval: 1m
    input_series:
      - { series: 'nomad_ext_status_timestamp_seconds', values: 0+60x200 }
      - { series: 'nomad_ext_turn_seconds{node="a"}', values: 600+0x200 }
      - { series: 'nomad_ext_node_held_seconds{node="a"}', values: 600+0x200 }
      - { series: 'nomad_ext_reboot_due_seconds{node="b"}', values: 0+60x200 }
      - { series: 'nomad_ext_reboot_stuck{node="b",reason="window-closed"}', values: 1+0x200 }
      - { series: 'nomad_ext_runs{state="dead"}', values: 0+0x200 }
      - { series: 'nomad_ext_frozen_seconds', values: 0+60x200 }
      - { series: 'nomad_ext_status_warnings', values: 0+0x200 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 3h, exp_samples: [] }

  # Everything is wrong.
  - interval: 1m
    input_series:
      - { series: 'nomad_ext_status_timestamp_seconds', values: 0+0x200 }
      - { series: 'nomad_ext_turn_seconds{node="a"}', values: 0+60x200 }
      - { series: 'nomad_ext_node_held_seconds{node="a"}', values: 86400+60x200 }
      - { series: 'nomad_ext_reboot_due_seconds{node="b"}', values: 691200+60x200 }
      - { series: 'nomad_ext_reboot_stuck{node="b",reason="shutdown-lock"}', values: 1+0x200 }
      - { series: 'nomad_ext_runs{state="dead"}', values: 1+0x200 }
      - { series: 'nomad_ext_raised_instances{nomad_job="web"}', values: 1+0x200 }
      - { series: 'nomad_ext_lost_disks{node="a"}', values: 1+0x200 }
      - { series: 'nomad_ext_frozen_seconds', values: 86400+60x200 }
      - { series: 'nomad_ext_status_warnings', values: 1+0x200 }
    promql_expr_test:
      - { expr: 'count(ALERTS{alertstate="firing"})', eval_time: 3h, exp_samples: [{ labels: '{}', value: 10 }] }
    alert_rule_test:
      - alertname: NomadExtRebootStuck
        eval_time: 3h
        exp_alerts:
          - exp_labels: { severity: warning, node: b, reason: shutdown-lock }
            exp_annotations: { summary: "b cannot reboot: shutdown-lock" }
