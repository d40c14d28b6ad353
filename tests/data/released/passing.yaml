apiVersion: gpurdma.io/v1alpha1
kind: GpuRdmaCapability
metadata:
  name: gpu-0
spec:
  probeRequest: ''
  paused: false
status:
  path: dmabuf
  reason: Verified
  message: All 2 GPUs moved bytes intact through dma-buf.
  dmabuf: true
  peermem: true
  evidence: transfer
  distance: PIX
  gpusCapable: 2
  findings: []
  advice: []
  conditions:
  - type: Ready
    status: 'True'
    reason: Verified
    message: All 2 GPUs moved bytes intact through dma-buf.
    lastTransitionTime: '2026-12-26T07:08:16Z'
  host:
    kernel: 6.8.0-51-generic
    arch: x86_64
    rdmaCore: '44.0'
    modules: []
    peerMemoryClients: []
    memlockBytes: -1
  gpus:
  - pci: '0000:13:00.0'
    vendor: nvidia
    name: Stand-in GPU
    driver: 580.95.05
    kernelModule: open
    numa: 0
    bar1MiB: 131072
    dmabufSupported: true
    rdmaSupported: true
    busy: false
    rails:
    - mlx5_0
    probedAt: '2026-12-26T07:08:16Z'
    export:
      result: ok
      stage: export
    vmmExport:
      result: ok
      stage: export
  - pci: '0000:23:00.0'
    vendor: nvidia
    name: Stand-in GPU
    driver: 580.95.05
    kernelModule: open
    numa: 0
    bar1MiB: 131072
    dmabufSupported: true
    rdmaSupported: true
    busy: false
    rails:
    - mlx5_1
    probedAt: '2026-12-26T07:08:16Z'
    export:
      result: ok
      stage: export
    vmmExport:
      result: ok
      stage: export
  nics:
  - name: mlx5_0
    pci: '0000:14:00.0'
    deviceID: 15b3:1021
    driver: mlx5_core
    linkLayer: InfiniBand
    active: true
    gbps: 400
    numa: 0
    iommu: none
    control:
      result: ok
      stage: compare
  - name: mlx5_1
    pci: '0000:24:00.0'
    deviceID: 15b3:1021
    driver: mlx5_core
    linkLayer: InfiniBand
    active: true
    gbps: 400
    numa: 0
    iommu: none
    control:
      result: ok
      stage: compare
  pairs:
  - dmabuf:
      result: ok
      stage: compare
    peermem:
      result: ok
      stage: compare
    gpu: '0000:13:00.0'
    nic: mlx5_0
    distance: PIX
    acsRedirect: []
    vmm:
      dmabuf:
        result: ok
        stage: compare
      peermem:
        result: ok
        stage: compare
  - dmabuf:
      result: ok
      stage: compare
    peermem:
      result: ok
      stage: compare
    gpu: '0000:23:00.0'
    nic: mlx5_1
    distance: PIX
    acsRedirect: []
    vmm:
      dmabuf:
        result: ok
        stage: compare
      peermem:
        result: ok
        stage: compare
  lastProbeTime: '2026-12-26T07:08:16Z'
