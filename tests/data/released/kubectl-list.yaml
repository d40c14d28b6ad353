apiVersion: v1
items:
- apiVersion: gpurdma.io/v1alpha1
  kind: GpuRdmaCapability
  metadata:
    creationTimestamp: "2026-12-26T07:08:21Z"
    generation: 1
    name: gpu-0
    ownerReferences:
    - apiVersion: v1
      kind: Node
      name: gpu-0
      uid: 0a91d02d-9d19-4738-bcf0-fc7825c4f694
    resourceVersion: "207"
    uid: e6573a5d-750e-4155-855e-31fc146f863f
  status:
    advice: []
    conditions:
    - lastTransitionTime: "2026-12-26T07:08:15Z"
      message: All 2 GPUs moved bytes intact through dma-buf.
      reason: Verified
      status: "True"
      type: Ready
    distance: PIX
    dmabuf: true
    evidence: transfer
    findings: []
    gpus:
    - bar1MiB: 131072
      busy: false
      dmabufSupported: true
      driver: 580.95.05
      export:
        result: ok
        stage: export
      kernelModule: open
      name: Stand-in GPU
      numa: 0
      pci: "0000:13:00.0"
      probedAt: "2026-12-26T07:08:15Z"
      rails:
      - mlx5_0
      rdmaSupported: true
      vendor: nvidia
      vmmExport:
        result: ok
        stage: export
    - bar1MiB: 131072
      busy: false
      dmabufSupported: true
      driver: 580.95.05
      export:
        result: ok
        stage: export
      kernelModule: open
      name: Stand-in GPU
      numa: 0
      pci: "0000:23:00.0"
      probedAt: "2026-12-26T07:08:15Z"
      rails:
      - mlx5_1
      rdmaSupported: true
      vendor: nvidia
      vmmExport:
        result: ok
        stage: export
    gpusCapable: 2
    host:
      arch: x86_64
      kernel: 6.8.0-51-generic
      memlockBytes: -1
      modules: []
      peerMemoryClients: []
      rdmaCore: "44.0"
    lastHeartbeatTime: "2026-12-26T07:08:15Z"
    lastProbeTime: "2026-12-26T07:08:15Z"
    message: All 2 GPUs moved bytes intact through dma-buf.
    nics:
    - active: true
      control:
        result: ok
        stage: compare
      deviceID: 15b3:1021
      driver: mlx5_core
      gbps: 400
      iommu: none
      linkLayer: InfiniBand
      name: mlx5_0
      numa: 0
      pci: "0000:14:00.0"
    - active: true
      control:
        result: ok
        stage: compare
      deviceID: 15b3:1021
      driver: mlx5_core
      gbps: 400
      iommu: none
      linkLayer: InfiniBand
      name: mlx5_1
      numa: 0
      pci: "0000:24:00.0"
    pairs:
    - acsRedirect: []
      distance: PIX
      dmabuf:
        result: ok
        stage: compare
      gpu: "0000:13:00.0"
      nic: mlx5_0
      peermem:
        result: ok
        stage: compare
      vmm:
        dmabuf:
          result: ok
          stage: compare
        peermem:
          result: ok
          stage: compare
    - acsRedirect: []
      distance: PIX
      dmabuf:
        result: ok
        stage: compare
      gpu: "0000:23:00.0"
      nic: mlx5_1
      peermem:
        result: ok
        stage: compare
      vmm:
        dmabuf:
          result: ok
          stage: compare
        peermem:
          result: ok
          stage: compare
    path: dmabuf
    peermem: true
    reason: Verified
- apiVersion: gpurdma.io/v1alpha1
  kind: GpuRdmaCapability
  metadata:
    creationTimestamp: "2026-12-26T07:08:21Z"
    generation: 1
    name: gpu-1
    ownerReferences:
    - apiVersion: v1
      kind: Node
      name: gpu-1
      uid: 1d8f30bc-b36b-43f2-a217-50a6a7132ed6
    resourceVersion: "212"
    uid: 18ea5cf3-2a3f-4bf6-8628-70dea4dbaa0a
  status:
    advice: []
    conditions:
    - lastTransitionTime: "2026-12-26T07:08:16Z"
      message: Transfers between GPU 0000:23:00.0 and mlx5_1 fail (IBV_WC_REM_ACCESS_ERR
        at write) through dma-buf.
      reason: TransferFailed
      status: "True"
      type: Ready
    distance: PIX
    dmabuf: false
    evidence: transfer
    findings:
    - code: TransferFailed
      devices:
      - "0000:23:00.0"
      - mlx5_1
      fix: Read the kernel log at the time of the probe, and compare with `ib_write_bw
        --use_cuda`. Where the report lacks acsRedirect, probe as root so that ACS
        can be read.
      message: Transfers between GPU 0000:23:00.0 and mlx5_1 fail (IBV_WC_REM_ACCESS_ERR
        at write) through dma-buf.
      severity: error
    gpus:
    - bar1MiB: 131072
      busy: false
      dmabufSupported: true
      driver: 580.95.05
      export:
        result: ok
        stage: export
      kernelModule: open
      name: Stand-in GPU
      numa: 0
      pci: "0000:13:00.0"
      probedAt: "2026-12-26T07:08:16Z"
      rails:
      - mlx5_0
      rdmaSupported: true
      vendor: nvidia
      vmmExport:
        result: ok
        stage: export
    - bar1MiB: 131072
      busy: false
      dmabufSupported: true
      driver: 580.95.05
      export:
        result: ok
        stage: export
      kernelModule: open
      name: Stand-in GPU
      numa: 0
      pci: "0000:23:00.0"
      probedAt: "2026-12-26T07:08:16Z"
      rails:
      - mlx5_1
      rdmaSupported: true
      vendor: nvidia
      vmmExport:
        result: ok
        stage: export
    gpusCapable: 1
    host:
      arch: x86_64
      kernel: 6.8.0-51-generic
      memlockBytes: -1
      modules: []
      peerMemoryClients: []
      rdmaCore: "44.0"
    lastHeartbeatTime: "2026-12-26T07:08:16Z"
    lastProbeTime: "2026-12-26T07:08:16Z"
    message: Transfers between GPU 0000:23:00.0 and mlx5_1 fail (IBV_WC_REM_ACCESS_ERR
      at write) through dma-buf.
    nics:
    - active: true
      control:
        result: ok
        stage: compare
      deviceID: 15b3:1021
      driver: mlx5_core
      gbps: 400
      iommu: none
      linkLayer: InfiniBand
      name: mlx5_0
      numa: 0
      pci: "0000:14:00.0"
    - active: true
      control:
        result: ok
        stage: compare
      deviceID: 15b3:1021
      driver: mlx5_core
      gbps: 400
      iommu: none
      linkLayer: InfiniBand
      name: mlx5_1
      numa: 0
      pci: "0000:24:00.0"
    pairs:
    - acsRedirect: []
      distance: PIX
      dmabuf:
        result: ok
        stage: compare
      gpu: "0000:13:00.0"
      nic: mlx5_0
      peermem:
        result: ok
        stage: compare
      vmm:
        dmabuf:
          result: ok
          stage: compare
        peermem:
          result: ok
          stage: compare
    - acsRedirect: []
      distance: PIX
      dmabuf:
        error: IBV_WC_REM_ACCESS_ERR
        result: failed
        stage: write
      gpu: "0000:23:00.0"
      nic: mlx5_1
      peermem:
        error: IBV_WC_REM_ACCESS_ERR
        result: failed
        stage: write
      vmm:
        dmabuf:
          error: IBV_WC_REM_ACCESS_ERR
          result: failed
          stage: write
        peermem:
          error: IBV_WC_REM_ACCESS_ERR
          result: failed
          stage: write
    path: partial
    peermem: false
    reason: TransferFailed
kind: List
metadata:
  resourceVersion: ""
