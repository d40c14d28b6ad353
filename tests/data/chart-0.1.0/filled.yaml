# Every value of 0.1.0, away from its default.
image:
  repository: registry.example.com/hpc/gpurdma
  tag: site-3
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
  pullPolicy: Always
imagePullSecrets: [{name: registry}]
commonLabels: {team: hpc}
staleAfter: 2h
log: {format: text, level: debug}
agent:
  gpuAccess: runtimeClass
  runtimeClassName: nvidia-cdi
  deviceClassName: gpu.example.com
  rocmPath: /opt/rocm-6.4
  nodes: gpu
  gpuNodes:
    - {key: example.com/accelerator, operator: Exists}
  gpus: ["^7"]
  nics: [mlx5, ^mlx5_8]
  busyGpus: never
  acceptRegistration: true
  timeout: 45s
  lookInterval: 1m
  heartbeatInterval: 20m
  reprobeInterval: 12h
  retryMin: 30s
  retryMax: 10m
  bootWait: 0s
  flapWindow: 2h
  flapHold: 0s
  restartAfter: 15m
  root: /host
  resources:
    requests: {cpu: 10m, memory: 96Mi}
    limits: {cpu: 4, memory: 3Gi}
  maxUnavailable: 5
  nodeSelector: {kubernetes.io/arch: amd64}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: example.com/private, operator: DoesNotExist}]
  tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  priorityClassName: system-node-critical
  podLabels: {tier: node}
  podAnnotations: {example.com/owner: hpc}
  extraEnv: [{name: RDMAV_FORK_SAFE, value: "1"}]
  extraVolumes: [{name: host, hostPath: {path: /}}]
  extraVolumeMounts: [{name: host, mountPath: /host, readOnly: true}]
operator:
  replicas: 2
  agentStartTimeout: 10m
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 512Mi}
  nodeSelector: {example.com/system: "true"}
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 1
          preference:
            matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
  tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
  priorityClassName: system-cluster-critical
  podLabels: {tier: control}
  podAnnotations: {example.com/owner: hpc}
startupTaint:
  key: startup-taint.cluster-autoscaler.kubernetes.io/gpurdma
  timeout: 20m
  keepOnFailure: true
admissionPolicies: {enabled: false}
prune: {hook: always}
metrics:
  port: 9402
  service: {enabled: false, annotations: {prometheus.io/scrape: "true"}}
  serviceMonitor: {enabled: true, labels: {release: prometheus}, interval: 30s}
  rules: {enabled: true, labels: {release: prometheus}}
  dashboard: {enabled: true, labels: {grafana_dashboard: hpc}}
