# `make generate` makes values.schema.json and docs/values.md from this file. A value has a comment above it,
# which ends in its type; scripts/chart_values.py lists the types.

# Leave it. By this number the chart knows an older chart's defaults, which `helm upgrade --reuse-values` hands on, and drops those of `agent.busyGpus` and `agent.flapHold`.
# @type optional count
valuesVersion: 3

image:
  # Empty for the repository that the chart was [published](releasing.md) with. In a clone that is `localhost/gpurdma`.
  # @type name or empty
  repository: ""
  # Empty for the chart's version.
  # @type string
  tag: ""
  # Pins the image, as `sha256:...`. A published chart pins its own images without it.
  # @type digest
  digest: ""
  # For all pods.
  # @type Always | IfNotPresent | Never
  pullPolicy: IfNotPresent

# Secrets for pulling the image, each as `{name: ...}`.
# @type named objects
imagePullSecrets: []

# Further labels for every object and pod.
# @type string map
commonLabels: {}

# How long a verdict outlives its agent's last heartbeat, or a re-probe that could not test.
# @type duration
staleAfter: 1h

log:
  # For the operator and the agents.
  # @type json | text
  format: json
  # For the operator and the agents.
  # @type debug | info | warning | error
  level: info

agent:
  # How the agent sees every GPU without taking one. Empty lets Helm choose from what the cluster has.
  # @type "" | default | runtimeClass | nri | dra | gke
  gpuAccess: ""
  # The RuntimeClass for `runtimeClass`. Empty for the GPU Operator's, or else `nvidia`.
  # @type string
  runtimeClassName: ""
  # The DeviceClass for `dra`.
  # @type name
  deviceClassName: gpu.nvidia.com
  # The host's ROCm, such as `/opt/rocm`, for AMD GPUs where the image has no HSA runtime.
  # @type path
  rocmPath: ""
  # Where agents run: on `all` Linux nodes, or on `gpu` nodes. Empty means `gpu` where the GPU access needs a GPU and labels show which nodes have one.
  # @type "" | all | gpu
  nodes: ""
  # A node that meets any one of these is a `gpu` node.
  # @type requirements
  gpuNodes:
    - {key: nvidia.com/gpu.present, operator: In, values: ["true"]}
    - {key: cloud.google.com/gke-accelerator, operator: Exists}
    - {key: feature.node.kubernetes.io/pci-10de.present, operator: In, values: ["true"]}
    - {key: feature.node.kubernetes.io/pci-0302_10de.present, operator: In, values: ["true"]}
    - {key: feature.node.kubernetes.io/pci-0300_10de.present, operator: In, values: ["true"]}
    - {key: feature.node.kubernetes.io/amd-gpu, operator: In, values: ["true"]}
    - {key: feature.node.kubernetes.io/amd-vgpu, operator: In, values: ["true"]}
  # Test only these GPUs, as for `gpurdma probe --gpu`.
  # @type strings
  gpus: []
  # Choose rails only among these NICs, as for `gpurdma probe --nic`.
  # @type strings
  nics: []
  # Whether to open a GPU that is in use. `when-safe` does if it has no result, has 4 GiB free and is not exclusive. That can kill a job: on an H100, one that needs nearly all memory at its peak ran out of it 6 times in 117 probes.
  # @type never | when-safe
  busyGpus: never
  # The host's folder with the kubelet's `kubelet.sock`, which tells [which GPUs pods hold](platforms.md#which-gpus-pods-hold). Empty for `/var/lib/kubelet/pod-resources`, or on k0s for its own.
  # @type optional path
  podResourcesPath: ""
  # Pass a GPU and a NIC on registration alone, where the NIC's host-to-host loopback fails too.
  # @type boolean
  acceptRegistration: false
  # What each node should have, such as `{gpus: 8, gbps: 400}`, as for `gpurdma probe --expect`. A node with less is not healthy.
  # @type expectations
  expect: {}
  # Faults that count as mere information, by their [codes](findings.md). This changes `healthy` and never `path`.
  # @type finding codes
  ignoreFindings: []
  # Time each rail of an idle GPU.
  # @type optional boolean
  bandwidth: true
  # Report which pods have GPUDirect now. That reads their open files' names, and the host's debugfs.
  # @type optional boolean
  users: true
  # How long one stage of a worker may take.
  # @type duration
  timeout: 30s
  # How often sysfs is read for a change of driver, device or port.
  # @type duration
  lookInterval: 30s
  # How often an unchanged report is written. At most a third of `staleAfter`.
  # @type duration
  heartbeatInterval: 10m
  # How often idle GPUs are probed again.
  # @type duration
  reprobeInterval: 6h
  # The first wait after a probe that could not test.
  # @type duration
  retryMin: 10s
  # The longest such wait.
  # @type duration
  retryMax: 5m
  # For this long after a boot, a missing or down NIC gives `unknown` and not `none`.
  # @type duration or zero
  bootWait: 10m
  # A link that drops 3 times in this time is flapping.
  # @type duration
  flapWindow: 1h
  # How long a flapping link must stay up before `LinkFlapping` ends. `kubectl gpurdma verify` ends it at once.
  # @type duration or zero
  flapHold: 6h
  # How long an agent that cannot reach a loaded driver waits before it exits for a new container. A tenth of this after a driver or device changed.
  # @type duration
  restartAfter: 10m
  # Where the container finds `sys`, `proc` and `dev/kmsg`.
  # @type path
  root: /
  # The request is for the idle agent. The limit has room for eight workers; a CPU limit would make them miss deadlines and spoil their timing.
  # @type resources
  resources:
    requests: {cpu: 5m, memory: 64Mi}
    limits: {memory: 2Gi}
  # How many agents an upgrade replaces at once. Labels stay meanwhile.
  # @type count or percentage
  maxUnavailable: 10%
  # Added to `kubernetes.io/os: linux`.
  # @type string map
  nodeSelector: {}
  # Required node terms are combined with the chart's own, so both must hold.
  # @type affinity
  affinity: {}
  # GPU pools carry all kinds of taints. The start-up taint and `gpurdma.io/unhealthy` are tolerated whatever this says.
  # @type tolerations
  tolerations:
    - operator: Exists
  # Empty for the chart's own class, with which no job preempts an agent and no agent a job.
  # @type string
  priorityClassName: ""
  # Further labels for the pods.
  # @type string map
  podLabels: {}
  # Annotations for the pods.
  # @type string map
  podAnnotations: {}
  # Further environment variables, which workers inherit. One of the chart's own is replaced by name.
  # @type named objects
  extraEnv: []
  # Further volumes.
  # @type named objects
  extraVolumes: []
  # Their mounts.
  # @type named objects
  extraVolumeMounts: []
  # [Nodes with settings of their own](platforms.md#pools): a `name`, a `nodeLabel`, and `image` or any value above but `nodes` and `gpuNodes`.
  # @type pools
  pools: []

operator:
  # One replica holds the Lease and writes. Labels stay while none does.
  # @type count
  replicas: 1
  # How long an agent's pod may be pending before the operator records an Event.
  # @type duration
  agentStartTimeout: 5m
  # Enough for 5,000 nodes.
  # @type resources
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 256Mi}
  # Added to `kubernetes.io/os: linux`. The uninstall job follows this and the next three values too.
  # @type string map
  nodeSelector: {}
  # The pods' affinity.
  # @type affinity
  affinity: {}
  # So that it runs where every node has GPUs. The start-up taint and `gpurdma.io/unhealthy` are tolerated whatever this says.
  # @type tolerations
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: amd.com/gpu, operator: Exists, effect: NoSchedule}
  # The pods' priority class.
  # @type string
  priorityClassName: ""
  # Further labels for the pods.
  # @type string map
  podLabels: {}
  # Annotations for the pods.
  # @type string map
  podAnnotations: {}

startupTaint:
  # The taint that new nodes start with, and that the operator lifts with the verdict. Empty turns this off.
  # @type taint key
  key: ""
  # A node that is still `unknown` after this long counts as failed.
  # @type duration
  timeout: 15m
  # Leave the taint on a node that failed.
  # @type boolean
  keepOnFailure: false

linkChecks:
  # Have the operator try each node's links with other nodes, unasked. Such a check moves a few KiB and opens no GPU.
  # @type optional boolean
  enabled: true
  # How often each node is checked when nothing asks for it sooner.
  # @type optional duration
  interval: 6h
  # The traffic class that your jobs use on RoCE: DSCP times 4, plus ECN.
  # @type optional traffic class
  trafficClass: 0
  # A node label that tells separate fabrics apart. Only nodes with the same value are partners.
  # @type optional label key
  groupBy: ""

nodeTaint:
  # Keep new pods off each node that is not healthy, with the taint `gpurdma.io/unhealthy:NoSchedule`. [Your drivers' pods must tolerate it](keep-jobs-off.md#what-must-tolerate-the-taint).
  # @type optional boolean
  enabled: false
  # The most nodes that are tainted, in percent of the nodes with GPUs, rounded up.
  # @type optional percent
  maxPercent: 10
  # How long a node must have been unhealthy before it is tainted.
  # @type optional duration or zero
  after: 2m

deviceTaints:
  # Keep new DRA claims off each GPU or NIC that fails, with a [DeviceTaintRule](keep-jobs-off.md).
  # @type optional boolean
  enabled: false
  # The most that is tainted, in percent of the fleet's GPUs and also of its nodes, rounded up. As many NICs as GPUs may be.
  # @type optional percent
  maxPercent: 10

nodeCondition:
  # Keep the Node condition [`GpuRdmaProblem`](keep-jobs-off.md), for remediation controllers.
  # @type optional boolean
  enabled: false
  # The most nodes on which it is `True`, in percent of the nodes with GPUs, rounded up.
  # @type optional percent
  maxPercent: 100

admissionPolicies:
  # Confine each agent to its own report, and the operator to its labels, its taints and its DaemonSets.
  # @type boolean
  enabled: true

prune:
  # Whether to render the job that removes labels after an uninstall. `auto` leaves it out of `helm template`, whose output kubectl would run at once.
  # @type auto | always | never
  hook: auto

metrics:
  # The operator's port for `/metrics`, `/healthz` and `/readyz`.
  # @type port
  port: 8080
  service:
    # The Service `gpurdma-metrics`. A ServiceMonitor brings it in any case.
    # @type boolean
    enabled: true
    # Its annotations, for a Prometheus that discovers by them.
    # @type string map
    annotations: {}
  serviceMonitor:
    # A ServiceMonitor, for the Prometheus Operator.
    # @type boolean
    enabled: false
    # The labels that your Prometheus selects by.
    # @type string map
    labels: {}
    # How often to scrape.
    # @type duration
    interval: 1m
  rules:
    # A PrometheusRule with the alerts.
    # @type boolean
    enabled: false
    # The labels that your Prometheus selects by.
    # @type string map
    labels: {}
    # Labels for every alert, by which Alertmanager routes it, such as `{team: gpu}`. A `severity` replaces the alert's own.
    # @type alert labels
    alertLabels: {}
  dashboard:
    # A ConfigMap with the Grafana dashboard.
    # @type boolean
    enabled: false
    # The labels that Grafana's sidecar looks for.
    # @type string map
    labels:
      grafana_dashboard: "1"
