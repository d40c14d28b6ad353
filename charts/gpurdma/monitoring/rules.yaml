# An alert about a node reads its own past from ALERTS, so that only a repair or the node's removal ends it. It holds
# while no operator describes the fleet, and while the node has no verdict, as during a reboot. It ends on a
# node that lacks a verdict because its GPUs are in use: that may last for weeks, and is no sign of trouble.
groups:
  - name: gpurdma
    rules:
      # A reboot or a driver upgrade removes the labels too, for less than the 20 minutes.
      - alert: GpuRdmaNodeLostPath
        expr: |
          max by (node) (gpurdma_node_path{path!="dmabuf"})
          and on (node) (
            max by (node, path) (max_over_time(gpurdma_node_path{path=~"dmabuf|peermem"}[1d]))
            unless on (node, path) gpurdma_node_path
          )
          unless on (node) gpurdma_node_busy
          or (
            max by (node) (gpurdma_node_path{path!~"dmabuf|peermem"})
            and on (node) max_over_time(ALERTS{alertname="GpuRdmaNodeLostPath", alertstate="firing"}[1d])
            unless on (node) gpurdma_node_busy
          )
          or (
            max by (node) (ALERTS{alertname="GpuRdmaNodeLostPath", alertstate="firing"})
            unless on (node) gpurdma_node_path unless on () gpurdma_nodes
          )
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has lost its GPUDirect RDMA path."
          description: "`kubectl gpurdma explain {{ $labels.node }}` gives the cause and the fix."

      # The second part bridges gaps of five minutes in a fault that has returned within the last hour. A fault that
      # merely shows again, after a reboot or under a new leader, has not returned.
      - alert: GpuRdmaNodeUnhealthy
        expr: |
          max by (node, code) (gpurdma_node_fault)
          or (
            max by (node, code) (max_over_time(gpurdma_node_fault[4m59s]))
            and on (node, code) max_over_time((
              gpurdma_node_fault
              unless on (node, code) gpurdma_node_fault offset 1m
              and on (node, code) max_over_time(gpurdma_node_fault[1h] offset 1m)
              and on (node) (gpurdma_node_path{path!="unknown"} offset 1m or gpurdma_node_busy offset 1m)
            )[1h:1m])
          )
          or (
            max by (node, code) (ALERTS{alertname="GpuRdmaNodeUnhealthy", alertstate="firing"})
            and on (node) gpurdma_node_path{path="unknown"} unless on (node) gpurdma_node_busy
          )
          or (
            max by (node, code) (ALERTS{alertname="GpuRdmaNodeUnhealthy", alertstate="firing"})
            unless on (node) gpurdma_node_path unless on () gpurdma_nodes
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is not healthy: {{ $labels.code }}."
          description: "`kubectl gpurdma explain {{ $labels.node }}` names the device and gives the fix."

      # It may have been built that way, as with a NIC that serves only the front end.
      - alert: GpuRdmaNodeNotCapable
        expr: |
          max by (node, code) (gpurdma_node_incapable) unless on (node) gpurdma_node_fault
          or (
            max by (node, code) (ALERTS{alertname="GpuRdmaNodeNotCapable", alertstate="firing"})
            and on (node) gpurdma_node_path{path="unknown"} unless on (node) gpurdma_node_busy
          )
          or (
            max by (node, code) (ALERTS{alertname="GpuRdmaNodeNotCapable", alertstate="firing"})
            unless on (node) gpurdma_node_path unless on () gpurdma_nodes
          )
        for: 20m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }} has GPUs and an RDMA NIC, and no GPUDirect RDMA: {{ $labels.code }}."
          description: "`kubectl gpurdma explain {{ $labels.node }}` gives the cause and the fix."

      - alert: GpuRdmaLinkFlapping
        expr: |
          max by (node) (gpurdma_node_flapping_links)
          or (
            max by (node) (ALERTS{alertname="GpuRdmaLinkFlapping", alertstate="firing"})
            and on (node) gpurdma_node_path{path="unknown"} unless on (node) gpurdma_node_busy
          )
          or (
            max by (node) (ALERTS{alertname="GpuRdmaLinkFlapping", alertstate="firing"})
            unless on (node) gpurdma_node_path unless on () gpurdma_nodes
          )
        labels: {severity: warning}
        annotations:
          summary: "A link of {{ $labels.node }} keeps dropping."
          description: "`kubectl gpurdma history {{ $labels.node }}` names the NIC and gives the times."

      # The mark is in the report's spec, so it needs no verdict to last.
      - alert: GpuRdmaLinkCheckFailed
        expr: |
          max by (node, code) (gpurdma_node_failed_link_check)
          or (
            max by (node, code) (ALERTS{alertname="GpuRdmaLinkCheckFailed", alertstate="firing"})
            unless on (node) gpurdma_node_path unless on () gpurdma_nodes
          )
        labels: {severity: warning}
        annotations:
          summary: "A check has blamed a link of {{ $labels.node }}: {{ $labels.code }}."
          description: >-
            `kubectl gpurdma explain {{ $labels.node }}` names the NIC and gives the fix.
            After the repair, run `kubectl gpurdma verify {{ $labels.node }}`.

      # The hour lets the checks catch up after an outage, or when they have just been turned on.
      - alert: GpuRdmaRailsNotTried
        expr: max by (node) (gpurdma_node_untried_rail_seconds)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A rail of {{ $labels.node }} has not been tried with another node for {{ $value | humanizeDuration }}."
          description: "A fault of its cable or switch would go unseen. `kubectl gpurdma verify {{ $labels.node }}` tries it, or says why it cannot."

      # This is for checks that people make. A node that one has marked has an alert of its own, and a switch only this one.
      - alert: GpuRdmaCheckFailed
        expr: time() - max by (check, code) (gpurdma_check_failure_timestamp_seconds) < 86400
        labels: {severity: warning}
        annotations:
          summary: "The check {{ $labels.check }} has failed: {{ $labels.code }}."
          description: "`kubectl gpurdma check --show {{ $labels.check }}` gives the fix. Delete the check to end this alert."

      - alert: GpuRdmaPodStagesThroughHost
        expr: |
          max by (node) (gpurdma_node_pods{transport="host"})
          and on (node) gpurdma_node_path{path=~"dmabuf|peermem"}
          or (
            max by (node) (ALERTS{alertname="GpuRdmaPodStagesThroughHost", alertstate="firing"})
            unless on () gpurdma_nodes
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A pod on {{ $labels.node }} sends through host memory, although the node has GPUDirect RDMA."
          description: >-
            `status.users` in the node's report has the pod's UID. `kubectl gpurdma explain pod/NAME` gives the
            cause and the fix.

      - alert: GpuRdmaDeviceTaintsCapped
        expr: max(gpurdma_failing_gpus{state="capped"}) > 0 or max(gpurdma_failing_nics{state="capped"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} failing GPUs or NICs are not tainted, as the cap has been reached."
          description: Jobs can get them. `kubectl gpurdma status` shows what so many have in common.

      - alert: GpuRdmaFailingGpusUnlisted
        expr: max(gpurdma_failing_gpus{state="unlisted"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} failing GPUs cannot be tainted, as no ResourceSlice lists them."
          description: >-
            Jobs can get them, unless their driver has withdrawn them. `kubectl gpurdma status` names the nodes.
            Where a device plugin hands out the GPUs, turn on nodeTaint.

      - alert: GpuRdmaNodeRemedyCapped
        expr: max by (remedy) (gpurdma_remedy_nodes{state="capped"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} unhealthy nodes go without their {{ $labels.remedy }}, as the cap has been reached."
          description: "`kubectl gpurdma status` shows what so many have in common."

      - alert: GpuRdmaReportStale
        expr: |
          max by (node) (gpurdma_node_report_age_seconds) > on () group_left () max(gpurdma_stale_after_seconds)
          unless on () gpurdma_mass_silence == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} has stopped reporting."
          description: The node loses its labels until the agent reports again. Check the agent's pod.

      - alert: GpuRdmaMostAgentsSilent
        expr: max(gpurdma_mass_silence) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Most gpurdma agents have stopped reporting.
          description: Labels are kept unchecked for up to a day. Check the DaemonSet gpurdma-agent and its rights.

      - alert: GpuRdmaAgentsNotStarting
        expr: max(gpurdma_agents_not_starting) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The gpurdma agent does not start on {{ $value }} nodes."
          description: "`kubectl get events -n default --field-selector reason=AgentNotStarting` gives the cause."

      - alert: GpuRdmaOperatorDown
        expr: absent(gpurdma_leader == 1)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No gpurdma operator is leading.
          description: Labels stay as they are, and new nodes get none. Check the Deployment gpurdma-operator.

      - alert: GpuRdmaApiErrors
        expr: sum by (code) (rate(gpurdma_api_errors_total[5m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The gpurdma operator's requests keep failing ({{ $labels.code }})."
          description: Labels may be out of date. The operator's log has the cause.
