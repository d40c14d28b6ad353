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

  - name: a lost path fires for as long as the node is not capable, through a time with no operator
    interval: 1m
    input_series:
      - {series: 'gpurdma_leader', values: 1x1560}
      - {series: 'gpurdma_nodes{path="none"}', values: 1x1519 stale _x4 1x40}
      - {series: 'gpurdma_node_path{node="broke", path="dmabuf"}', values: 1x9 stale}
      - {series: 'gpurdma_node_path{node="broke", path="none"}', values: _x10 1x1509 stale _x4 1x40}
      - {series: 'gpurdma_node_path{node="mended", path="dmabuf"}', values: 1x9 stale _x1490 1x60}
      - {series: 'gpurdma_node_path{node="mended", path="partial"}', values: _x10 1x1490 stale}
      - {series: 'gpurdma_node_path{node="removed", path="dmabuf"}', values: 1x9 stale}
      - {series: 'gpurdma_node_path{node="removed", path="none"}', values: _x10 1x1490 stale}
      - {series: 'gpurdma_node_path{node="fell-back", path="dmabuf"}', values: 1x9 stale}
      - {series: 'gpurdma_node_path{node="fell-back", path="peermem"}', values: _x10 1x1550}
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertstate="firing"})
        eval_time: 1490m
        exp_samples:
          - {labels: '{node="broke"}', value: 1}
          - {labels: '{node="mended"}', value: 1}
          - {labels: '{node="removed"}', value: 1}
      - expr: sum by (node) (count_over_time(ALERTS{alertstate="firing"}[49m30s]))
        eval_time: 1560m
        exp_samples: [{labels: '{node="broke"}', value: 50}]

  - name: a node that joins broken fires with each fault, through a reboot and a new leader, until its repair
    interval: 1m
    input_series:
      - {series: 'gpurdma_leader', values: 1x90}
      - {series: 'gpurdma_nodes{path="none"}', values: 1x44 stale _ 1x45}
      - {series: 'gpurdma_node_path{node="new", path="partial"}', values: 1x19 stale _x14 1x9 stale _ 1x23 stale}
      - {series: 'gpurdma_node_path{node="new", path="unknown"}', values: _x20 1x14 stale}
      - {series: 'gpurdma_node_path{node="new", path="dmabuf"}', values: _x71 1x20}
      - {series: 'gpurdma_node_incapable{node="new", code="GpuLost"}', values: 1x19 stale _x14 1x9 stale _ 1x23 stale}
      - {series: 'gpurdma_node_fault{node="new", code="GpuLost", pod="old"}', values: 1x19 stale _x14 1x9 stale}
      - {series: 'gpurdma_node_fault{node="new", code="GpuLost", pod="new"}', values: _x47 1x23 stale}
      - {series: 'gpurdma_node_fault{node="new", code="SlowRail"}', values: 1x19 stale}
      - {series: 'gpurdma_node_path{node="blip", path="dmabuf"}', values: 1x90}
      - {series: 'gpurdma_node_fault{node="blip", code="LowBandwidth"}', values: 1x5 stale}
      - {series: 'gpurdma_node_path{node="removed", path="dmabuf"}', values: 1x14 stale}
      - {series: 'gpurdma_node_fault{node="removed", code="SlowRail"}', values: 1x14 stale}
    promql_expr_test:
      - expr: &minutes sum by (alertname, node, code) (count_over_time(ALERTS{alertstate="firing"}[2h]))
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="GpuRdmaNodeUnhealthy", node="new", code="GpuLost"}', value: 61}
          - {labels: '{alertname="GpuRdmaNodeUnhealthy", node="new", code="SlowRail"}', value: 25}
          - {labels: '{alertname="GpuRdmaNodeUnhealthy", node="removed", code="SlowRail"}', value: 5}
    alert_rule_test:
      - alertname: GpuRdmaNodeUnhealthy
        eval_time: 60m
        exp_alerts:
          - exp_labels: {node: new, code: GpuLost, severity: warning}
            exp_annotations:
              summary: "new is not healthy: GpuLost."
              description: "`kubectl gpurdma explain new` names the device and gives the fix."

  - name: a node that joins with the hardware and no path fires, and one without the hardware does not
    interval: 1m
    input_series:
      - {series: 'gpurdma_leader', values: 1x90}
      - {series: 'gpurdma_nodes{path="none"}', values: 1x44 stale _ 1x45}
      - {series: 'gpurdma_node_path{node="cpu", path="none"}', values: 1x90}
      - {series: 'gpurdma_node_path{node="new", path="none"}', values: 1x29 stale _x4 1x9 stale _ 1x12 stale}
      - {series: 'gpurdma_node_path{node="new", path="unknown"}', values: _x30 1x4 stale}
      - {series: 'gpurdma_node_path{node="new", path="dmabuf"}', values: _x60 1x30}
      - {series: 'gpurdma_node_incapable{node="new", code="IommuTranslation"}', values: 1x29 stale _x4 1x9 stale _ 1x12 stale}
    promql_expr_test:
      - expr: *minutes
        eval_time: 90m
        exp_samples: [{labels: '{alertname="GpuRdmaNodeNotCapable", node="new", code="IommuTranslation"}', value: 40}]

  - name: a node that took a job before its probe fires only for a fault, and only while that lasts
    interval: 1m
    input_series:
      - {series: 'gpurdma_leader', values: 1x90}
      - {series: 'gpurdma_nodes{path="unknown"}', values: 1x90}
      - {series: 'gpurdma_node_path{node="rebooted", path="dmabuf"}', values: 1x9 stale}
      - {series: 'gpurdma_node_path{node="rebooted", path="unknown"}', values: _x10 1x80}
      - {series: 'gpurdma_node_busy{node="rebooted"}', values: _x20 1x70}
      - {series: 'gpurdma_node_path{node="slow-boot", path="dmabuf"}', values: 1x9 stale}
      - {series: 'gpurdma_node_path{node="slow-boot", path="unknown"}', values: _x10 1x80}
      - {series: 'gpurdma_node_busy{node="slow-boot"}', values: _x35 1x55}
      - {series: 'gpurdma_node_path{node="recabled", path="unknown"}', values: 1x90}
      - {series: 'gpurdma_node_busy{node="recabled"}', values: 1x90}
      - {series: 'gpurdma_node_fault{node="recabled", code="RailPortDown"}', values: 1x29 stale}
      - {series: 'gpurdma_node_path{node="mended", path="none"}', values: 1x29 stale}
      - {series: 'gpurdma_node_incapable{node="mended", code="IommuTranslation"}', values: 1x29 stale}
      - {series: 'gpurdma_node_path{node="mended", path="unknown"}', values: _x30 1x60}
      - {series: 'gpurdma_node_busy{node="mended"}', values: _x30 1x60}
    promql_expr_test:
      - expr: *minutes
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="GpuRdmaNodeLostPath", node="slow-boot"}', value: 5}
          - {labels: '{alertname="GpuRdmaNodeUnhealthy", node="recabled", code="RailPortDown"}', value: 20}
          - {labels: '{alertname="GpuRdmaNodeNotCapable", node="mended", code="IommuTranslation"}', value: 10}

  - name: a failed check fires for a day, or until it is deleted
    interval: 1m
    input_series:
      - {series: 'gpurdma_leader', values: 1x1500}
      - {series: 'gpurdma_check_failure_timestamp_seconds{check="kept", code="SwitchSuspected"}', values: 0x1500}
      - {series: 'gpurdma_check_failure_timestamp_seconds{check="deleted", code="MtuMismatch"}', values: 0x29 stale}
    promql_expr_test:
      - expr: sum by (alertname, check) (count_over_time(ALERTS{alertstate="firing"}[2d]))
        eval_time: 1500m
        exp_samples:
          - {labels: '{alertname="GpuRdmaCheckFailed", check="kept"}', value: 1440}
          - {labels: '{alertname="GpuRdmaCheckFailed", check="deleted"}', value: 30}

  - name: a fault that is there nine minutes in ten fires without a break, and two blips do not
    interval: 1m
    input_series:
      - {series: 'gpurdma_leader', values: 1x90}
      - {series: 'gpurdma_node_path{node="flips", path="dmabuf"}', values: 1x90}
      - {series: 'gpurdma_node_fault{node="flips", code="SlowRail"}', values: 1x8 stale 1x8 stale 1x8 stale 1x8 stale 1x8 stale}
      - {series: 'gpurdma_node_path{node="blips", path="dmabuf"}', values: 1x90}
      - {series: 'gpurdma_node_fault{node="blips", code="SlowRail"}', values: 1x1 stale _x20 1x1 stale}
    promql_expr_test:
      - expr: *minutes
        eval_time: 90m
        # From the 20th minute until the last sample, of the 48th, is five minutes old.
        exp_samples: [{labels: '{alertname="GpuRdmaNodeUnhealthy", node="flips", code="SlowRail"}', value: 33}]

  - name: a flapping link and a check's mark fire at once, through a reboot and a new leader, until they end
    interval: 1m
    input_series:
      - {series: 'gpurdma_leader', values: 1x90}
      - {series: 'gpurdma_nodes{path="none"}', values: 1x44 stale _ 1x45}
      - {series: 'gpurdma_node_path{node="a", path="dmabuf"}', values: 1x19 stale _x14 1x9 stale _ 1x45}
      - {series: 'gpurdma_node_path{node="a", path="unknown"}', values: _x20 1x14 stale}
      - {series: 'gpurdma_node_flapping_links{node="a"}', values: _x10 1x9 stale _x14 2x9 stale _ 2x12 stale}
      - {series: 'gpurdma_node_failed_link_check{node="a", code="MtuMismatch"}', values: _x30 1x14 stale _ 1x2 stale}
    promql_expr_test:
      - expr: *minutes
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="GpuRdmaLinkFlapping", node="a"}', value: 50}
          - {labels: '{alertname="GpuRdmaLinkCheckFailed", node="a", code="MtuMismatch"}', value: 20}

  - name: rails that stay untried fire, and those that the checks catch up with do not
    interval: 1m
    input_series:
      - {series: 'gpurdma_leader', values: 1x90}
      - {series: 'gpurdma_node_untried_rail_seconds{node="missed"}', values: 43200+60x90}
      - {series: 'gpurdma_node_untried_rail_seconds{node="late"}', values: 43200+60x40 stale}
    promql_expr_test:
      - expr: *fired
        eval_time: 90m
        exp_samples: [{labels: '{alertname="GpuRdmaRailsNotTried", node="missed"}', value: 1}]

  - name: nodes beyond a cap fire, and so does a failing GPU that no slice lists
    interval: 1m
    input_series:
      - {series: 'gpurdma_leader', values: 1x60}
      - {series: 'gpurdma_remedy_nodes{remedy="taint", state="applied"}', values: 4x60}
      - {series: 'gpurdma_remedy_nodes{remedy="taint", state="capped"}', values: 0x29 36x30}
      - {series: 'gpurdma_remedy_nodes{remedy="condition", state="applied"}', values: 40x60}
      - {series: 'gpurdma_remedy_nodes{remedy="condition", state="capped"}', values: 0x60}
      - {series: 'gpurdma_failing_gpus{state="unlisted"}', values: 1x5 0x23 1x30}
    promql_expr_test:
      - {expr: *fired, eval_time: 29m, exp_samples: []}
      - expr: count by (alertname, remedy) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="GpuRdmaNodeRemedyCapped", remedy="taint"}', value: 1}
          - {labels: '{alertname="GpuRdmaFailingGpusUnlisted"}', value: 1}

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

  - name: failing GPUs beyond the cap fire, and tainted ones do not
    interval: 1m
    input_series:
      - {series: 'gpurdma_leader', values: 1x60}
      - {series: 'gpurdma_failing_gpus{state="tainted"}', values: 8x60}
      - {series: 'gpurdma_failing_gpus{state="capped"}', values: 0x29 3x30}
    promql_expr_test:
      - {expr: *fired, eval_time: 29m, exp_samples: []}
      - {expr: *fired, eval_time: 60m, exp_samples: [{labels: '{alertname="GpuRdmaDeviceTaintsCapped"}', value: 1}]}

  - name: the cap on device taints holds back NICs alone
    interval: 1m
    input_series:
      - {series: 'gpurdma_leader', values: 1x60}
      - {series: 'gpurdma_failing_gpus{state="capped"}', values: 0x60}
      - {series: 'gpurdma_failing_nics{state="capped"}', values: 2x60}
    promql_expr_test:
      - {expr: *fired, eval_time: 60m, exp_samples: [{labels: '{alertname="GpuRdmaDeviceTaintsCapped"}', value: 1}]}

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

  - name: a pod that stages through the host fires on a capable node alone, through a handover and until it ends
    interval: 1m
    input_series:
      - {series: 'gpurdma_leader', values: 1x60}
      - {series: 'gpurdma_nodes{path="dmabuf"}', values: 3x19 stale _x2 3x37}
      - {series: 'gpurdma_node_path{node="slow", path="dmabuf"}', values: 1x19 stale _x2 1x37}
      - {series: 'gpurdma_node_pods{node="slow", transport="host"}', values: 2x19 stale _x2 2x16 stale}
      - {series: 'gpurdma_node_path{node="unable", path="none"}', values: 1x60}
      - {series: 'gpurdma_node_pods{node="unable", transport="host"}', values: 1x60}
      - {series: 'gpurdma_node_path{node="fine", path="peermem"}', values: 1x60}
      - {series: 'gpurdma_node_pods{node="fine", transport="gpudirect"}', values: 1x60}
      - {series: 'gpurdma_node_pods{node="fine", transport="none"}', values: 1x60}
      - {series: 'gpurdma_node_pods{node="fine", transport="unknown"}', values: 1x60}
      - {series: 'gpurdma_node_pods{node="fine", transport="host"}', values: 1x5 stale}
    promql_expr_test:
      - expr: *fired
        eval_time: 60m
        exp_samples: [{labels: '{alertname="GpuRdmaPodStagesThroughHost", node="slow"}', value: 1}]
      # From the 10th minute to the 39th.
      - expr: sum(count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 60m
        exp_samples: [{labels: '{}', value: 30}]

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
