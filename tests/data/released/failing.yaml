apiVersion: gpurdma.io/v1alpha1
kind: GpuRdmaCapability
metadata:
  name: gpu-1
spec:
  probeRequest: ''
  paused: false
status:
  path: partial
  reason: TransferFailed
  message: Transfers between GPU 0000:23:00.0 and mlx5_1 fail (IBV_WC_REM_ACCESS_ERR
    at write) through dma-buf.
  dmabuf: false
  peermem: false
  evidence: transfer
  distance: PIX
  gpusCapable: 1
  findings:
  - code: TransferFailed
    severity: error
    message: Transfers between GPU 0000:23:00.0 and mlx5_1 fail (IBV_WC_REM_ACCESS_ERR
      at write) through dma-buf.
    fix: Read the kernel log at the time of the probe, and compare with `ib_write_bw
      --use_cuda`. Where the report lacks acsRedirect, probe as root so that ACS can
      be read.
    devices:
    - '0000:23:00.0'
    - mlx5_1
  advice: []
  conditions:
  - type: Ready
    status: 'True'
    reason: TransferFailed
    message: Transfers between GPU 0000:23:00.0 and mlx5_1 fail (IBV_WC_REM_ACCESS_ERR
      at write) through dma-buf.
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
      result: failed
      stage: write
      error: IBV_WC_REM_ACCESS_ERR
    peermem:
      result: failed
      stage: write
      error: IBV_WC_REM_ACCESS_ERR
    gpu: '0000:23:00.0'
    nic: mlx5_1
    distance: PIX
    acsRedirect: []
    vmm:
      dmabuf:
        result: failed
        stage: write
        error: IBV_WC_REM_ACCESS_ERR
      peermem:
        result: failed
        stage: write
        error: IBV_WC_REM_ACCESS_ERR
  lastProbeTime: '2026-12-26T07:08:16Z'
