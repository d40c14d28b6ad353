# For `promtool test rules`. The annotations are left to the rules, so these ask for ALERTS.
rule_files: [../../../charts/gpurdma/monitoring/rules.yaml]
evaluation_interval: 1m
tests:
  - name: a lost path fires, and a reboot, a gain, a deleted node or a new leader does not
    interval: 1m
    input_series:
      - {series: 'gpurdma_leader', values: 1x60}
      - {series: 'gpurdma_node_path{node="broke", path="dmabuf"}', values: 1x9 stale}
      - {series: 'gpurdma_node_path{node="broke", path="none"}', values: _x10 1x50}
      - {series: 'gpurdma_node_path{node="fell-back", path="dmabuf"}', values: 1x9 stale}
      - {series: 'gpurdma_node_path{node="fell-back", path="peermem"}', values: _x10 1x50}
      - {series: 'gpurdma_node_path{node="rebooted", path="dmabuf"}', values: 1x19 stale _x14 1x25}
      - {series: 'gpurdma_node_path{node="rebooted", path="unknown"}', values: _x20 1x14 stale}
      - {series: 'gpurdma_node_path{node="gained", path="peermem"}', values: 1x9 stale}
      - {series: 'gpurdma_node_path{node="gained", path="dmabuf"}', values: _x10 1x50}
      - {series: 'gpurdma_node_path{node="deleted", path="dmabuf"}', values: 1x9 stale}
      - {series: 'gpurdma_node_path{node="never", path="none"}', values: 1x60}
      - {series: 'gpurdma_node_path{node="steady", path="peermem", pod="old"}', values: 1x9 stale}
      - {series: 'gpurdma_node_path{node="steady", path="peermem", pod="new"}', values: _x10 1x50}
    promql_expr_test:
      - expr: &fired count by (alertname, node) (max_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="GpuRdmaNodeLostPath", node="broke"}', value: 1}
          - {labels: '{alertname="GpuRdmaNodeLostPath", node="fell-back"}', value: 1}
    alert_rule_test:
      - {alertname: GpuRdmaNodeLostPath, eval_time: 29m, exp_alerts: []}

  - name: one stale report
    interval: 1m
    input_series:
      - {series: 'gpurdma_leader', values: 1x60}
      - {series: 'gpurdma_stale_after_seconds', values: 3600x60}
      - {series: 'gpurdma_mass_silence', values: 0x60}
      - {series: 'gpurdma_node_report_age_seconds{node="silent"}', values: 1800+60x60}
      - {series: 'gpurdma_node_report_age_seconds{node="alive"}', values: 300x60}
    promql_expr_test:
      - expr: *fired
        eval_time: 60m
        exp_samples: [{labels: '{alertname="GpuRdmaReportStale", node="silent"}', value: 1}]

  - name: most agents silent is one alert, not one for each node
    interval: 1m
    input_series:
      - {series: 'gpurdma_leader', values: 1x60}
      - {series: 'gpurdma_stale_after_seconds', values: 3600x60}
      - {series: 'gpurdma_mass_silence', values: 1x60}
      - {series: 'gpurdma_node_report_age_seconds{node="a"}', values: 1800+60x60}
      - {series: 'gpurdma_node_report_age_seconds{node="b"}', values: 1800+60x60}
    promql_expr_test:
      - expr: *fired
        eval_time: 60m
        exp_samples: [{labels: '{alertname="GpuRdmaMostAgentsSilent"}', value: 1}]

  - name: only a standby is left, agents do not start, and requests keep failing
    interval: 1m
    input_series:
      - {series: 'gpurdma_leader', values: 0x60}
      - {series: 'gpurdma_agents_not_starting', values: 3x60}
      - {series: 'gpurdma_api_errors_total{code="403"}', values: 0+12x60}
    promql_expr_test:
      - expr: *fired
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="GpuRdmaOperatorDown"}', value: 1}
          - {labels: '{alertname="GpuRdmaAgentsNotStarting"}', value: 1}
          - {labels: '{alertname="GpuRdmaApiErrors"}', value: 1}

  - name: a handover and a burst of errors are no alert
    interval: 1m
    input_series:
      - {series: 'gpurdma_leader', values: 1x20 0 0 1x40}
      - {series: 'gpurdma_agents_not_starting', values: 0x20 1x5 0x35}
      - {series: 'gpurdma_api_errors_total{code="network"}', values: 0x20 500x40}
    promql_expr_test:
      - {expr: *fired, eval_time: 60m, exp_samples: []}
