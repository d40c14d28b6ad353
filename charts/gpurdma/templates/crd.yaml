# Generated from the models by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels: {{- include "gpurdma.labels" (list . "crd") | nindent 4 }}
  name: gpurdmacapabilities.gpurdma.io
spec:
  group: gpurdma.io
  scope: Cluster
  names:
    kind: GpuRdmaCapability
    listKind: GpuRdmaCapabilityList
    plural: gpurdmacapabilities
    singular: gpurdmacapability
    shortNames:
    - capability
    - gpurdma
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    selectableFields:
    - jsonPath: .status.path
    additionalPrinterColumns:
    - name: Path
      type: string
      jsonPath: .status.path
    - name: GPUs
      type: integer
      jsonPath: .status.gpusCapable
    - name: Distance
      type: string
      jsonPath: .status.distance
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Probed
      type: date
      jsonPath: .status.lastProbeTime
    schema:
      openAPIV3Schema:
        description: Whether a node's NICs can reach its GPUs' memory, as tried on that node.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            properties:
              probeRequest:
                description: Any new value asks for a probe now.
                maxLength: 256
                type: string
              paused:
                description: Stops probing. The verdict stays as long as its grounds do.
                type: boolean
            type: object
            description: What is asked of the node's agent.
          status:
            properties:
              path:
                description: The path through which every GPU passes.
                enum:
                - dmabuf
                - peermem
                - partial
                - none
                - unknown
                type: string
                maxLength: 7
              reason:
                maxLength: 64
                type: string
                description: Verified, or the finding that keeps the node from dmabuf.
              message:
                maxLength: 1024
                type: string
                description: The reason, in a sentence.
              dmabuf:
                type: boolean
                description: Every GPU passes through dma-buf. Absent if not tested.
              peermem:
                type: boolean
                description: Every GPU passes through ibv_reg_mr. Absent if not tested.
              evidence:
                enum:
                - transfer
                - registration
                type: string
                description: The weakest evidence among the passing GPUs.
                maxLength: 12
              distance:
                enum:
                - PIX
                - PXB
                - PHB
                - NODE
                - SYS
                type: string
                description: The distance of the farthest rail.
                maxLength: 4
              gpusCapable:
                maximum: 1000000
                minimum: 0
                type: integer
                description: How many GPUs pass.
              findings:
                description: What is wrong or worth knowing, the root cause first.
                items:
                  properties:
                    code:
                      description: A stable name for the cause.
                      maxLength: 64
                      type: string
                    severity:
                      description: A healthy node has no error and no warning.
                      enum:
                      - error
                      - warning
                      - info
                      type: string
                      maxLength: 7
                    message:
                      description: The cause.
                      maxLength: 1024
                      type: string
                    fix:
                      description: What to do about it.
                      maxLength: 1024
                      type: string
                    devices:
                      description: The GPUs, NICs or bridges concerned.
                      items:
                        maxLength: 64
                        type: string
                      maxItems: 384
                      type: array
                  required:
                  - code
                  - severity
                  type: object
                maxItems: 64
                type: array
              advice:
                description: Settings for libraries whose defaults would go wrong here.
                items:
                  properties:
                    library:
                      description: The communication library.
                      maxLength: 64
                      type: string
                    versions:
                      description: The versions that this holds for.
                      maxLength: 256
                      type: string
                    env:
                      additionalProperties:
                        maxLength: 256
                        type: string
                      description: Environment variables to set.
                      maxProperties: 16
                      type: object
                    message:
                      description: What goes wrong otherwise.
                      maxLength: 1024
                      type: string
                  required:
                  - library
                  type: object
                maxItems: 32
                type: array
              conditions:
                description: Conditions in the standard form.
                items:
                  properties:
                    type:
                      description: Ready is True while the node has a verdict.
                      maxLength: 64
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                      maxLength: 7
                    reason:
                      description: Why, in one word.
                      maxLength: 64
                      type: string
                    message:
                      description: Why, in a sentence.
                      maxLength: 1024
                      type: string
                    lastTransitionTime:
                      format: date-time
                      maxLength: 40
                      type: string
                      description: When the status last changed.
                    observedGeneration:
                      type: integer
                      description: The generation that this was set for.
                  required:
                  - type
                  - status
                  type: object
                maxItems: 8
                type: array
              host:
                properties:
                  kernel:
                    maxLength: 256
                    type: string
                    description: The kernel's release.
                  arch:
                    maxLength: 64
                    type: string
                    description: The CPU architecture.
                  bootID:
                    maxLength: 64
                    type: string
                    description: The boot in which this was observed.
                  rdmaCore:
                    maxLength: 64
                    type: string
                    description: The version of rdma-core that the probe used.
                  modules:
                    items:
                      maxLength: 64
                      type: string
                    maxItems: 64
                    type: array
                    description: Loaded peer-memory, GDRCopy and RDMA driver modules.
                  peerMemoryClients:
                    items:
                      maxLength: 64
                      type: string
                    maxItems: 16
                    type: array
                    description: The clients listed under memory_peers in sysfs.
                  p2pdma:
                    type: boolean
                    description: Whether the kernel can let a NIC reach a dma-buf in AMD VRAM.
                  memlockBytes:
                    type: integer
                    description: How much memory the probe may lock, or -1 for no limit.
                  vfioGpus:
                    items:
                      maxLength: 64
                      type: string
                    maxItems: 128
                    type: array
                    description: GPUs given to virtual machines. They are no part of the verdict.
                  excludedGpus:
                    items:
                      maxLength: 64
                      type: string
                    maxItems: 128
                    type: array
                    description: GPUs that a setting leaves out. They are no part of the verdict.
                  gpuAccess:
                    maxLength: 64
                    type: string
                    description: The chart's agent.gpuAccess, in a pod that it made.
                  starting:
                    type: boolean
                    description: The node booted so recently that a missing or down NIC may yet come up.
                type: object
                description: The kernel and the probe's surroundings.
              gpus:
                items:
                  properties:
                    pci:
                      description: The PCI address.
                      maxLength: 64
                      type: string
                    vendor:
                      maxLength: 64
                      type: string
                      description: nvidia or amd.
                    name:
                      maxLength: 256
                      type: string
                      description: The product name.
                    driver:
                      maxLength: 64
                      type: string
                      description: The kernel driver's version.
                    kernelModule:
                      maxLength: 64
                      type: string
                      description: 'NVIDIA''s module flavour: open or proprietary.'
                    boundTo:
                      maxLength: 64
                      type: string
                      description: The kernel driver that holds the GPU (or none), where it is not the vendor's.
                    numa:
                      type: integer
                      description: The NUMA node.
                    bar1MiB:
                      type: integer
                      description: The size of the BAR that maps its memory.
                    degradedLink:
                      properties:
                        speed:
                          description: Negotiated speed of a lane, in GT/s.
                          type: number
                        width:
                          description: Negotiated number of lanes.
                          type: integer
                        maxSpeed:
                          description: The speed that the device supports, in GT/s.
                          type: number
                        maxWidth:
                          description: The number of lanes that the device supports.
                          type: integer
                      required:
                      - speed
                      - width
                      - maxSpeed
                      - maxWidth
                      type: object
                      description: The PCIe link, where it is below its capability.
                    dmabufSupported:
                      type: boolean
                      description: Whether the driver claims dma-buf export.
                    rdmaSupported:
                      type: boolean
                      description: Whether the driver claims GPUDirect RDMA.
                    integrated:
                      type: boolean
                      description: The GPU shares the host's memory.
                    coherent:
                      type: boolean
                      description: The GPU is joined to the CPU by NVLink-C2C.
                    mig:
                      type: boolean
                      description: MIG is on, so one instance stands for the GPU.
                    exclusive:
                      type: boolean
                      description: The compute mode admits one process, or none.
                    busy:
                      type: boolean
                      description: The GPU was in use when it was looked at.
                    rails:
                      items:
                        maxLength: 64
                        type: string
                      maxItems: 256
                      type: array
                      description: 'The NICs that decide for this GPU: the nearest active ones, and of those the fastest.'
                    probedAt:
                      format: date-time
                      maxLength: 40
                      type: string
                      description: When this GPU was last tested.
                    export:
                      properties:
                        result:
                          description: Whether the attempt worked, failed or was not made.
                          enum:
                          - ok
                          - failed
                          - skipped
                          type: string
                          maxLength: 7
                        stage:
                          enum:
                          - load
                          - init
                          - allocate
                          - export
                          - open
                          - register
                          - connect
                          - write
                          - read
                          - compare
                          type: string
                          description: The last stage reached.
                          maxLength: 8
                        error:
                          maxLength: 64
                          type: string
                          description: An errno, a signal, a vendor's status or a reason to skip.
                        mapping:
                          enum:
                          - default
                          - pcie
                          type: string
                          description: The dma-buf mapping type of this result, where the GPU offers two.
                          maxLength: 7
                      required:
                      - result
                      type: object
                      description: Allocating GPU memory and exporting it as a dma-buf.
                    vmmExport:
                      properties:
                        result:
                          description: Whether the attempt worked, failed or was not made.
                          enum:
                          - ok
                          - failed
                          - skipped
                          type: string
                          maxLength: 7
                        stage:
                          enum:
                          - load
                          - init
                          - allocate
                          - export
                          - open
                          - register
                          - connect
                          - write
                          - read
                          - compare
                          type: string
                          description: The last stage reached.
                          maxLength: 8
                        error:
                          maxLength: 64
                          type: string
                          description: An errno, a signal, a vendor's status or a reason to skip.
                        mapping:
                          enum:
                          - default
                          - pcie
                          type: string
                          description: The dma-buf mapping type of this result, where the GPU offers two.
                          maxLength: 7
                      required:
                      - result
                      type: object
                      description: The same for memory from cuMemCreate.
                  required:
                  - pci
                  type: object
                maxItems: 128
                type: array
                description: Every GPU.
              nics:
                items:
                  properties:
                    name:
                      description: The RDMA device; NAME:PORT for the further ports of one device.
                      maxLength: 64
                      type: string
                    pci:
                      maxLength: 64
                      type: string
                      description: The PCI address. A software device has none.
                    deviceID:
                      maxLength: 64
                      type: string
                      description: PCI vendor and device, as 15b3:1021.
                    driver:
                      maxLength: 64
                      type: string
                      description: The kernel driver.
                    linkLayer:
                      maxLength: 64
                      type: string
                      description: InfiniBand, Ethernet or Unknown (EFA).
                    active:
                      type: boolean
                      description: Whether the port is up.
                    flapping:
                      type: boolean
                      description: The port keeps dropping, and counts as down until it has stayed up.
                    gbps:
                      type: number
                      description: The port's rate.
                    numa:
                      type: integer
                      description: The NUMA node.
                    iommu:
                      enum:
                      - none
                      - passthrough
                      - translating
                      type: string
                      description: What the IOMMU does to this NIC's DMA.
                      maxLength: 11
                    degradedLink:
                      properties:
                        speed:
                          description: Negotiated speed of a lane, in GT/s.
                          type: number
                        width:
                          description: Negotiated number of lanes.
                          type: integer
                        maxSpeed:
                          description: The speed that the device supports, in GT/s.
                          type: number
                        maxWidth:
                          description: The number of lanes that the device supports.
                          type: integer
                      required:
                      - speed
                      - width
                      - maxSpeed
                      - maxWidth
                      type: object
                      description: The PCIe link, where it is below its capability.
                    hidden:
                      type: boolean
                      description: Its driver is bound, and the probe cannot see the device.
                    excluded:
                      type: boolean
                      description: A setting keeps it from being a rail.
                    dataDirect:
                      maxLength: 64
                      type: string
                      description: The PCI address of its mlx5 Data Direct function.
                    control:
                      properties:
                        result:
                          description: Whether the attempt worked, failed or was not made.
                          enum:
                          - ok
                          - failed
                          - skipped
                          type: string
                          maxLength: 7
                        stage:
                          enum:
                          - load
                          - init
                          - allocate
                          - export
                          - open
                          - register
                          - connect
                          - write
                          - read
                          - compare
                          type: string
                          description: The last stage reached.
                          maxLength: 8
                        error:
                          maxLength: 64
                          type: string
                          description: An errno, a signal, a vendor's status or a reason to skip.
                        mapping:
                          enum:
                          - default
                          - pcie
                          type: string
                          description: The dma-buf mapping type of this result, where the GPU offers two.
                          maxLength: 7
                      required:
                      - result
                      type: object
                      description: The same loopback between two host buffers.
                    dmabufImport:
                      properties:
                        result:
                          description: Whether the attempt worked, failed or was not made.
                          enum:
                          - ok
                          - failed
                          - skipped
                          type: string
                          maxLength: 7
                        stage:
                          enum:
                          - load
                          - init
                          - allocate
                          - export
                          - open
                          - register
                          - connect
                          - write
                          - read
                          - compare
                          type: string
                          description: The last stage reached.
                          maxLength: 8
                        error:
                          maxLength: 64
                          type: string
                          description: An errno, a signal, a vendor's status or a reason to skip.
                        mapping:
                          enum:
                          - default
                          - pcie
                          type: string
                          description: The dma-buf mapping type of this result, where the GPU offers two.
                          maxLength: 7
                      required:
                      - result
                      type: object
                      description: Whether it knows dma-buf registration at all. Asked when a GPU exports none.
                  required:
                  - name
                  type: object
                maxItems: 256
                type: array
                description: One RDMA function for each physical port.
              pairs:
                items:
                  properties:
                    dmabuf:
                      properties:
                        result:
                          description: Whether the attempt worked, failed or was not made.
                          enum:
                          - ok
                          - failed
                          - skipped
                          type: string
                          maxLength: 7
                        stage:
                          enum:
                          - load
                          - init
                          - allocate
                          - export
                          - open
                          - register
                          - connect
                          - write
                          - read
                          - compare
                          type: string
                          description: The last stage reached.
                          maxLength: 8
                        error:
                          maxLength: 64
                          type: string
                          description: An errno, a signal, a vendor's status or a reason to skip.
                        mapping:
                          enum:
                          - default
                          - pcie
                          type: string
                          description: The dma-buf mapping type of this result, where the GPU offers two.
                          maxLength: 7
                      required:
                      - result
                      type: object
                      description: Registered with ibv_reg_dmabuf_mr.
                    peermem:
                      properties:
                        result:
                          description: Whether the attempt worked, failed or was not made.
                          enum:
                          - ok
                          - failed
                          - skipped
                          type: string
                          maxLength: 7
                        stage:
                          enum:
                          - load
                          - init
                          - allocate
                          - export
                          - open
                          - register
                          - connect
                          - write
                          - read
                          - compare
                          type: string
                          description: The last stage reached.
                          maxLength: 8
                        error:
                          maxLength: 64
                          type: string
                          description: An errno, a signal, a vendor's status or a reason to skip.
                        mapping:
                          enum:
                          - default
                          - pcie
                          type: string
                          description: The dma-buf mapping type of this result, where the GPU offers two.
                          maxLength: 7
                      required:
                      - result
                      type: object
                      description: Registered with ibv_reg_mr.
                    gpu:
                      description: The GPU's PCI address.
                      maxLength: 64
                      type: string
                    nic:
                      description: The NIC's name.
                      maxLength: 64
                      type: string
                    distance:
                      enum:
                      - PIX
                      - PXB
                      - PHB
                      - NODE
                      - SYS
                      type: string
                      description: What lies between them, as nvidia-smi names it.
                      maxLength: 4
                    acsRedirect:
                      items:
                        maxLength: 64
                        type: string
                      maxItems: 32
                      type: array
                      description: The bridges that redirect their traffic. Absent where one could not be read.
                    vmm:
                      properties:
                        dmabuf:
                          properties:
                            result:
                              description: Whether the attempt worked, failed or was not made.
                              enum:
                              - ok
                              - failed
                              - skipped
                              type: string
                              maxLength: 7
                            stage:
                              enum:
                              - load
                              - init
                              - allocate
                              - export
                              - open
                              - register
                              - connect
                              - write
                              - read
                              - compare
                              type: string
                              description: The last stage reached.
                              maxLength: 8
                            error:
                              maxLength: 64
                              type: string
                              description: An errno, a signal, a vendor's status or a reason to skip.
                            mapping:
                              enum:
                              - default
                              - pcie
                              type: string
                              description: The dma-buf mapping type of this result, where the GPU offers two.
                              maxLength: 7
                          required:
                          - result
                          type: object
                          description: Registered with ibv_reg_dmabuf_mr.
                        peermem:
                          properties:
                            result:
                              description: Whether the attempt worked, failed or was not made.
                              enum:
                              - ok
                              - failed
                              - skipped
                              type: string
                              maxLength: 7
                            stage:
                              enum:
                              - load
                              - init
                              - allocate
                              - export
                              - open
                              - register
                              - connect
                              - write
                              - read
                              - compare
                              type: string
                              description: The last stage reached.
                              maxLength: 8
                            error:
                              maxLength: 64
                              type: string
                              description: An errno, a signal, a vendor's status or a reason to skip.
                            mapping:
                              enum:
                              - default
                              - pcie
                              type: string
                              description: The dma-buf mapping type of this result, where the GPU offers two.
                              maxLength: 7
                          required:
                          - result
                          type: object
                          description: Registered with ibv_reg_mr.
                      type: object
                      description: The same attempts on memory from cuMemCreate.
                  required:
                  - gpu
                  - nic
                  type: object
                maxItems: 1024
                type: array
                description: Each GPU with its rails, and with NICs as near that are down or hidden.
              acceptRegistration:
                type: boolean
                description: Registration alone passes on a NIC whose control connects and then fails.
              shortened:
                type: boolean
                description: Detail that does not change the verdict was left out.
              lastProbeTime:
                format: date-time
                maxLength: 40
                type: string
                description: When the last probe ended.
              lastHeartbeatTime:
                format: date-time
                maxLength: 40
                type: string
                description: When the agent last wrote, by the node's clock.
              fingerprint:
                maxLength: 64
                type: string
                description: A digest of the boot, drivers, modules and devices that the observations hold for.
              observedProbeRequest:
                maxLength: 256
                type: string
                description: The last spec.probeRequest that was served.
              agent:
                properties:
                  drops:
                    items:
                      properties:
                        nic:
                          description: The NIC whose port went down.
                          maxLength: 64
                          type: string
                        at:
                          description: When it last went down, in seconds since boot.
                          type: integer
                        upSince:
                          type: integer
                          description: When it came back. Absent while it is down.
                        repeated:
                          type: boolean
                          description: It is flapping, and must stay up before it counts.
                      required:
                      - nic
                      - at
                      type: object
                    maxItems: 256
                    type: array
                    description: Ports that went down lately.
                  kept:
                    items:
                      properties:
                        gpu:
                          description: The GPU whose earlier results stand.
                          maxLength: 64
                          type: string
                        since:
                          description: When a probe first could not test it, in seconds since boot.
                          type: integer
                      required:
                      - gpu
                      - since
                      type: object
                    maxItems: 128
                    type: array
                    description: GPUs that the last probe could not test, and whose earlier results stand for now.
                  spared:
                    items:
                      maxLength: 64
                      type: string
                    maxItems: 128
                    type: array
                    description: GPUs that the last probe left alone, as they were in use.
                  restarts:
                    maximum: 1000000
                    minimum: 0
                    type: integer
                    description: How often the agent has ended itself in vain, to be given the driver's libraries.
                type: object
                description: What the agent resumes from after a restart.
            type: object
            description: The verdict, and the observations that it rests on.
