# Generated from the models by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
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
    - name: Healthy
      type: boolean
      jsonPath: .status.healthy
    - name: Fault
      type: string
      jsonPath: .status.fault
    - name: Driver
      type: string
      jsonPath: .status.gpus[*].driver
      priority: 1
    - name: Kernel
      type: string
      jsonPath: .status.host.kernel
      priority: 1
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
            description: What is asked of the node's agent.
            properties:
              probeRequest:
                description: Any new value asks for a probe now.
                maxLength: 256
                type: string
              relearnRequest:
                maxLength: 256
                type: string
                description: Any new value starts the baseline anew.
              clearRequest:
                description: Written by `verify`, to end lasting faults.
                properties:
                  id:
                    description: Any new value is a new request.
                    maxLength: 256
                    type: string
                  force:
                    description: They end although no test has passed.
                    type: boolean
                required:
                - id
                type: object
              paused:
                description: Stops probing. The verdict stays as long as its grounds do.
                type: boolean
              check:
                description: 'The operator''s: this node''s part in a running GpuRdmaCheck.'
                properties:
                  id:
                    description: Names the task through all of its steps, and seeds the bytes.
                    maxLength: 72
                    type: string
                  check:
                    description: The GpuRdmaCheck.
                    maxLength: 256
                    type: string
                  step:
                    description: attend, open, accept, send, reply or close.
                    maxLength: 72
                    type: string
                  first:
                    description: This node sends before its partner.
                    type: boolean
                  seconds:
                    description: Without a next step in this time, it is dropped.
                    maximum: 86400
                    minimum: 1
                    type: integer
                  ends:
                    description: One for each link, in the partner's order.
                    items:
                      description: This node's end of one link.
                      properties:
                        nic:
                          description: The NIC.
                          maxLength: 72
                          type: string
                        gpu:
                          maxLength: 72
                          type: string
                          description: The GPU that holds the buffer. Without one, the host does.
                        route:
                          enum:
                          - dmabuf
                          - peermem
                          type: string
                          description: How the GPU's memory is registered.
                          maxLength: 7
                        mapping:
                          enum:
                          - default
                          - pcie
                          type: string
                          description: The dma-buf mapping type.
                          maxLength: 7
                        trafficClass:
                          description: The traffic class of its packets.
                          maximum: 255
                          minimum: 0
                          type: integer
                        serviceLevel:
                          description: Their service level, on InfiniBand.
                          maximum: 15
                          minimum: 0
                          type: integer
                        explains:
                          type: boolean
                          description: It is tried only to find why another link fails.
                        peer:
                          maxLength: 320
                          type: string
                          description: The other end's card. It is left out once that end has trouble of its own.
                        peerError:
                          maxLength: 72
                          type: string
                          description: The error with which the link failed at the other end.
                      required:
                      - nic
                      type: object
                    maxItems: 8
                    type: array
                required:
                - id
                - step
                type: object
              lastCheck:
                description: 'The operator''s: what checks have shown of this node so far.'
                properties:
                  time:
                    description: When that was.
                    format: date-time
                    maxLength: 40
                    type: string
                  partners:
                    description: With whom its rails have passed. Like rails share an entry.
                    items:
                      description: The latest nodes with which some of a node's rails have passed.
                      properties:
                        places:
                          description: The rails, each as the number of its GPU and its own number there.
                          items:
                            maxLength: 72
                            type: string
                          maxItems: 64
                          type: array
                        nodes:
                          description: The latest first.
                          items:
                            maxLength: 256
                            type: string
                          maxItems: 4
                          type: array
                      required:
                      - places
                      - nodes
                      type: object
                    maxItems: 64
                    type: array
                  failing:
                    description: The rails that passed with nobody when last tried.
                    items:
                      maxLength: 72
                      type: string
                    maxItems: 64
                    type: array
                  search:
                    description: How far the search for the fabric of those rails has come.
                    properties:
                      places:
                        description: The rails.
                        items:
                          maxLength: 72
                          type: string
                        maxItems: 64
                        type: array
                      next:
                        description: The node at which it goes on. It is empty at the start.
                        maxLength: 256
                        type: string
                    required:
                    - places
                    - next
                    type: object
                  misses:
                    description: Its own checks in a row that have not passed it, or have left it marked.
                    maximum: 1000000
                    minimum: 0
                    type: integer
                  failures:
                    description: The checks in a row in which a rail passed with nobody, or failed within its own fabric.
                    maximum: 1000000
                    minimum: 0
                    type: integer
                  request:
                    maxLength: 72
                    type: string
                    description: The id of the last status.checkRequest that got a check.
                  served:
                    description: The checks out of turn that still count against its allowance.
                    items:
                      description: A check that a node got out of turn.
                      properties:
                        reason:
                          description: Errors that its agent saw, the Return of the node or a rail, or Doubt.
                          maxLength: 72
                          type: string
                        time:
                          description: When it was made.
                          format: date-time
                          maxLength: 40
                          type: string
                      required:
                      - reason
                      - time
                      type: object
                    maxItems: 8
                    type: array
                required:
                - time
                type: object
              failedCheck:
                description: 'The operator''s: a check has blamed this node. Remove it to lift the blame.'
                properties:
                  check:
                    description: The GpuRdmaCheck.
                    maxLength: 256
                    type: string
                  mode:
                    description: Its mode. A check in reach does not lift the blame of one in bandwidth.
                    maxLength: 72
                    type: string
                  trafficClass:
                    maximum: 255
                    minimum: 0
                    type: integer
                    description: Its traffic class. Where that is given, no other lifts the blame.
                  serviceLevel:
                    maximum: 15
                    minimum: 0
                    type: integer
                    description: Its service level, unless that was 0. No other lifts the blame.
                  crossRails:
                    type: boolean
                    description: It joined unlike rails, as one that lifts it must.
                  automatic:
                    type: boolean
                    description: The operator made it, and checks the node again.
                  expect:
                    description: Its expectations. Lower ones do not lift the blame.
                    properties:
                      path:
                        enum:
                        - dmabuf
                        - peermem
                        type: string
                        description: A path that must pass on every GPU.
                        maxLength: 7
                      gpus:
                        maximum: 1000000
                        minimum: 1
                        type: integer
                        description: The least number of GPUs.
                      railsPerGpu:
                        maximum: 1000000
                        minimum: 1
                        type: integer
                        description: The least number of active rails of each GPU.
                      gbps:
                        maximum: 1000000
                        minimum: 1
                        type: number
                        description: The least port rate of each rail.
                      bandwidthGbps:
                        maximum: 1000000
                        minimum: 1
                        type: number
                        description: The least measured rate of each rail, in both directions.
                      distance:
                        enum:
                        - PIX
                        - PXB
                        - PHB
                        - NODE
                        - SYS
                        type: string
                        description: The farthest that a rail may be from its GPU.
                        maxLength: 4
                    type: object
                  code:
                    description: The first cause.
                    maxLength: 72
                    type: string
                  message:
                    description: That cause, in a sentence.
                    maxLength: 1024
                    type: string
                  devices:
                    description: The devices that it blamed.
                    items:
                      maxLength: 72
                      type: string
                    maxItems: 64
                    type: array
                  others:
                    items:
                      description: What one check has found against a node's links. Only a check that is at least as strict
                        lifts it.
                      properties:
                        check:
                          description: The GpuRdmaCheck.
                          maxLength: 256
                          type: string
                        mode:
                          description: Its mode. A check in reach does not lift the blame of one in bandwidth.
                          maxLength: 72
                          type: string
                        trafficClass:
                          maximum: 255
                          minimum: 0
                          type: integer
                          description: Its traffic class. Where that is given, no other lifts the blame.
                        serviceLevel:
                          maximum: 15
                          minimum: 0
                          type: integer
                          description: Its service level, unless that was 0. No other lifts the blame.
                        crossRails:
                          type: boolean
                          description: It joined unlike rails, as one that lifts it must.
                        automatic:
                          type: boolean
                          description: The operator made it, and checks the node again.
                        expect:
                          description: Its expectations. Lower ones do not lift the blame.
                          properties:
                            path:
                              enum:
                              - dmabuf
                              - peermem
                              type: string
                              description: A path that must pass on every GPU.
                              maxLength: 7
                            gpus:
                              maximum: 1000000
                              minimum: 1
                              type: integer
                              description: The least number of GPUs.
                            railsPerGpu:
                              maximum: 1000000
                              minimum: 1
                              type: integer
                              description: The least number of active rails of each GPU.
                            gbps:
                              maximum: 1000000
                              minimum: 1
                              type: number
                              description: The least port rate of each rail.
                            bandwidthGbps:
                              maximum: 1000000
                              minimum: 1
                              type: number
                              description: The least measured rate of each rail, in both directions.
                            distance:
                              enum:
                              - PIX
                              - PXB
                              - PHB
                              - NODE
                              - SYS
                              type: string
                              description: The farthest that a rail may be from its GPU.
                              maxLength: 4
                          type: object
                        code:
                          description: The first cause.
                          maxLength: 72
                          type: string
                        message:
                          description: That cause, in a sentence.
                          maxLength: 1024
                          type: string
                        devices:
                          description: The devices that it blamed.
                          items:
                            maxLength: 72
                            type: string
                          maxItems: 64
                          type: array
                      required:
                      - check
                      - mode
                      - code
                      type: object
                    maxItems: 7
                    type: array
                    description: The blame of later checks that were not as strict, such as in another class.
                required:
                - check
                - mode
                - code
                type: object
            type: object
          status:
            description: The verdict, and the observations that it rests on.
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
                maxLength: 72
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
              healthy:
                type: boolean
                description: True on a capable node with no fault, and false with a fault. Otherwise absent.
              fault:
                maxLength: 72
                type: string
                description: The code of the first fault of a node that is not healthy.
              network:
                enum:
                - infiniband
                - roce
                - efa
                type: string
                description: The kind of the node's rails, where they are of one kind.
                maxLength: 10
              findings:
                description: What is wrong or worth knowing, the root cause first.
                items:
                  description: One cause, with the devices that it concerns and its fix.
                  properties:
                    code:
                      description: A stable name for the cause.
                      maxLength: 72
                      type: string
                    severity:
                      description: A healthy node has no error and no warning.
                      enum:
                      - error
                      - warning
                      - info
                      type: string
                      maxLength: 7
                    fault:
                      type: boolean
                      description: It says that something is broken, so the node is not healthy.
                    since:
                      format: date-time
                      maxLength: 40
                      type: string
                      description: When a fault began, where an agent has followed it.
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
                        maxLength: 72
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
                  description: What a communication library needs on this node.
                  properties:
                    library:
                      description: The communication library.
                      maxLength: 72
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
                  description: A condition in Kubernetes' standard form.
                  properties:
                    type:
                      description: Ready is True while the node has a verdict.
                      maxLength: 72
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
                      maxLength: 72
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
                description: The kernel and the probe's surroundings.
                properties:
                  node:
                    maxLength: 256
                    type: string
                    description: The Node's name, in an agent's report.
                  kernel:
                    maxLength: 256
                    type: string
                    description: The kernel's release.
                  arch:
                    maxLength: 72
                    type: string
                    description: The CPU architecture.
                  cpu:
                    maxLength: 72
                    type: string
                    description: The CPU's vendor, family and model, as GenuineIntel-6-207.
                  serial:
                    maxLength: 72
                    type: string
                    description: The chassis' serial number.
                  bootID:
                    maxLength: 72
                    type: string
                    description: The boot in which this was observed.
                  rdmaCore:
                    maxLength: 72
                    type: string
                    description: The version of rdma-core that the probe used.
                  modules:
                    items:
                      maxLength: 72
                      type: string
                    maxItems: 64
                    type: array
                    description: Loaded peer-memory, GDRCopy and RDMA modules.
                  unloadedModules:
                    items:
                      maxLength: 72
                      type: string
                    maxItems: 16
                    type: array
                    description: Which of ib_umad and rdma_ucm are not loaded, although ib_uverbs is.
                  peerMemoryClients:
                    items:
                      maxLength: 72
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
                  kexecHandover:
                    type: boolean
                    description: 'The kernel keeps scratch memory for kexec handover: CmaFree exceeds CmaTotal.'
                  gpuBridges:
                    type: integer
                    description: How many PCIe bridges lie below the GPUs' root ports.
                  vfioGpus:
                    items:
                      maxLength: 72
                      type: string
                    maxItems: 128
                    type: array
                    description: GPUs given to virtual machines. They are no part of the verdict.
                  vfioNics:
                    items:
                      maxLength: 72
                      type: string
                    maxItems: 256
                    type: array
                    description: NICs given to virtual machines. They are no rails, and are not missing.
                  excludedGpus:
                    items:
                      maxLength: 72
                      type: string
                    maxItems: 128
                    type: array
                    description: GPUs that a setting leaves out. They are no part of the verdict.
                  emptyGpuSlots:
                    items:
                      maxLength: 72
                      type: string
                    maxItems: 128
                    type: array
                    description: The empty PCIe port of each GPU that a whole baseboard lacks, or unknown.
                  unreadableFunctions:
                    items:
                      maxLength: 72
                      type: string
                    maxItems: 128
                    type: array
                    description: PCI functions that may bear on the verdict, and that sysfs would not describe.
                  otherRdmaDevices:
                    items:
                      maxLength: 72
                      type: string
                    maxItems: 128
                    type: array
                    description: 'RDMA devices that are no NICs: NVSwitch management, SMI and switchdev devices.'
                  networkCards:
                    additionalProperties:
                      maxLength: 72
                      type: string
                    maxProperties: 16
                    type: object
                    description: 'Where there is no RDMA device: each network card''s PCI ids, with its driver or none.'
                  virtualMachine:
                    type: boolean
                    description: It runs under a hypervisor.
                  virtualTopology:
                    type: boolean
                    description: A VM hides the PCIe switches, so distance says nothing.
                  peerMappingOverride:
                    type: boolean
                    description: NVIDIA's driver is loaded with PeerMappingOverride=1, as IBGDA wants.
                  gpuAccess:
                    maxLength: 72
                    type: string
                    description: The chart's agent.gpuAccess, in a pod that it made.
                  stalledFiles:
                    items:
                      maxLength: 256
                      type: string
                    maxItems: 16
                    type: array
                    description: Files in sysfs whose read has not returned.
                  scanError:
                    maxLength: 256
                    type: string
                    description: Why the agent could not list the devices at all.
                  kubeletAsked:
                    type: boolean
                    description: False where there is no kubelet's socket, so only the driver says which GPUs are in use.
                  starting:
                    type: boolean
                    description: The node booted so recently that a missing or down NIC may yet come up.
                type: object
              gpus:
                items:
                  description: One GPU, as sysfs and its driver describe it.
                  properties:
                    pci:
                      description: The PCI address.
                      maxLength: 72
                      type: string
                    vendor:
                      maxLength: 72
                      type: string
                      description: nvidia, amd, intel or habana.
                    name:
                      maxLength: 256
                      type: string
                      description: The product name.
                    deviceID:
                      maxLength: 72
                      type: string
                      description: PCI vendor and device, as 10de:2330.
                    uuid:
                      maxLength: 72
                      type: string
                      description: The identifier that its driver gives it.
                    serial:
                      maxLength: 72
                      type: string
                      description: The board's serial number.
                    path:
                      enum:
                      - dmabuf
                      - peermem
                      - partial
                      - none
                      - unknown
                      type: string
                      description: This GPU's own verdict.
                      maxLength: 7
                    driver:
                      maxLength: 72
                      type: string
                      description: The kernel driver's version.
                    kernelModule:
                      maxLength: 72
                      type: string
                      description: 'NVIDIA''s module flavour: open or proprietary.'
                    boundTo:
                      maxLength: 72
                      type: string
                      description: The kernel driver that holds the GPU (or none), where it is not the vendor's.
                    rebinding:
                      type: boolean
                      description: It lost its kernel driver a moment ago, and may be on its way to another.
                    numa:
                      type: integer
                      description: The NUMA node.
                    bar1MiB:
                      type: integer
                      description: The size of the BAR that maps its memory.
                    degradedLink:
                      description: The PCIe link, where it was narrow. Only earlier releases fill it.
                      properties:
                        port:
                          maxLength: 72
                          type: string
                          description: The bridge at its upper end.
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
                    lost:
                      type: boolean
                      description: It does not answer on the bus, or is in the baseline and not on it.
                    nvmlError:
                      maxLength: 72
                      type: string
                      description: What NVML answered when it could not reach this GPU.
                    deviceNodeError:
                      maxLength: 72
                      type: string
                      description: The errno with which its device node does not open, where NVML does not reach it.
                    eccErrors:
                      type: integer
                      description: Uncorrectable ECC errors since its last reset, where there are any.
                    needsReset:
                      type: boolean
                      description: Its driver asks for a reset, or could not remap a row of its memory.
                    remapFailed:
                      type: boolean
                      description: It could not remap a bad row of its memory.
                    sramFailed:
                      type: boolean
                      description: Its SRAM has had more uncorrectable errors than its maker allows.
                    needsReboot:
                      type: boolean
                      description: Its driver asks for a reboot of the whole node.
                    nvlink:
                      type: boolean
                      description: It has an active NVLink to other GPUs.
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
                    heldBy:
                      items:
                        maxLength: 256
                        type: string
                      maxItems: 4
                      type: array
                      description: The first pods, as NAMESPACE/NAME, that held it while it waited for a test.
                    usageError:
                      maxLength: 256
                      type: string
                      description: Why it is not known whether the GPU is in use, so that it was left alone.
                    rails:
                      items:
                        maxLength: 72
                        type: string
                      maxItems: 256
                      type: array
                      description: The NICs that decide for this GPU.
                    emptyNicSlots:
                      items:
                        maxLength: 72
                        type: string
                      maxItems: 16
                      type: array
                      description: Ports of its switch that lead to no NIC, where those of most other GPUs do.
                    probedAt:
                      format: date-time
                      maxLength: 40
                      type: string
                      description: When this GPU was last tested.
                    retest:
                      description: How the last probe ended, where it could not test and the earlier results are kept.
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
                          maxLength: 72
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
                    hangs:
                      type: integer
                      description: How many probes in a row have hung on it.
                    export:
                      description: Allocating GPU memory and exporting it as a dma-buf.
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
                          maxLength: 72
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
                    vmmExport:
                      description: The same for memory from cuMemCreate.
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
                          maxLength: 72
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
                  required:
                  - pci
                  type: object
                maxItems: 128
                type: array
                description: Every GPU.
              nics:
                items:
                  description: One port of an RDMA device.
                  properties:
                    name:
                      description: The RDMA device; NAME:PORT for the further ports of one device.
                      maxLength: 72
                      type: string
                    pci:
                      maxLength: 72
                      type: string
                      description: The PCI address. A software device has none.
                    deviceID:
                      maxLength: 72
                      type: string
                      description: PCI vendor and device, as 15b3:1021.
                    driver:
                      maxLength: 72
                      type: string
                      description: The kernel driver.
                    guid:
                      maxLength: 72
                      type: string
                      description: The node GUID.
                    firmware:
                      maxLength: 72
                      type: string
                      description: The firmware's version.
                    serial:
                      maxLength: 72
                      type: string
                      description: The card's serial number.
                    partNumber:
                      maxLength: 72
                      type: string
                      description: The card's part number.
                    slot:
                      maxLength: 72
                      type: string
                      description: The name of its PCIe slot.
                    verbsABI:
                      type: integer
                      description: The version of its driver's verbs ABI.
                    linkLayer:
                      maxLength: 72
                      type: string
                      description: InfiniBand, Ethernet or Unknown (EFA).
                    active:
                      type: boolean
                      description: Whether the port is up.
                    awaitsSubnetManager:
                      type: boolean
                      description: Its link has trained, and no subnet manager has made the port active.
                    lost:
                      type: boolean
                      description: It is in the baseline, and not on the bus.
                    adminDown:
                      type: boolean
                      description: Its network interface is switched off, so the port is not tested.
                    interface:
                      maxLength: 72
                      type: string
                      description: Its network interface, while that is switched off.
                    portError:
                      maxLength: 72
                      type: string
                      description: The errno with which reading the port's state failed.
                    flapping:
                      type: boolean
                      description: Its link keeps dropping. Its short drops do not show in `active`.
                    gbps:
                      type: number
                      description: The port's rate.
                    uplinks:
                      type: integer
                      description: How many links it has to the network, where it is a bond or has several planes.
                    uplinksDown:
                      items:
                        maxLength: 72
                        type: string
                      maxItems: 16
                      type: array
                      description: Those of them that are down.
                    cardGbps:
                      type: integer
                      description: The rate in the card's own product name, where the port runs below it.
                    mtu:
                      type: integer
                      description: The port's active RDMA MTU, in bytes.
                    gidIndex:
                      type: integer
                      description: The GID with which its control passed, on RoCE.
                    routableGidIndex:
                      type: integer
                      description: Its best GID that other subnets can reach, where the control passed only with a local one.
                    pkeyIndex:
                      type: integer
                      description: The partition key that was used, on InfiniBand.
                    subnet:
                      maxLength: 72
                      type: string
                      description: The IPv4 subnet of its network interface.
                    subnetPrefix:
                      maxLength: 72
                      type: string
                      description: The prefix of its InfiniBand subnet.
                    forcedTrafficClass:
                      type: integer
                      description: The traffic class that its driver gives all packets, whatever a job asks for.
                    answersAnyArp:
                      type: boolean
                      description: Its interface answers ARP for the addresses of other interfaces too.
                    atomics:
                      type: boolean
                      description: Whether it can do remote atomic operations.
                    sharedReceiveQueues:
                      type: boolean
                      description: False where it has no shared receive queues.
                    relaxedOrdering:
                      type: boolean
                      description: Whether its PCIe function is allowed to use relaxed ordering.
                    errorCounters:
                      additionalProperties:
                        type: integer
                      maxProperties: 32
                      type: object
                      description: The port's error counters that are not zero.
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
                      description: The PCIe link, where it is below its capability.
                      properties:
                        port:
                          maxLength: 72
                          type: string
                          description: The bridge at its upper end.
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
                    hidden:
                      type: boolean
                      description: Its driver is bound, and the probe cannot see the device.
                    excluded:
                      type: boolean
                      description: A setting keeps it from being a rail.
                    dataDirect:
                      maxLength: 72
                      type: string
                      description: The PCI address of its mlx5 Data Direct function.
                    control:
                      description: The same loopback between two host buffers.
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
                          maxLength: 72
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
                    dmabufImport:
                      description: Whether it knows dma-buf registration at all. Asked when a GPU exports none.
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
                          maxLength: 72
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
                  required:
                  - name
                  type: object
                maxItems: 256
                type: array
                description: One RDMA function for each physical port.
              pairs:
                items:
                  description: One GPU with one NIC.
                  properties:
                    dmabuf:
                      description: Registered with ibv_reg_dmabuf_mr.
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
                          maxLength: 72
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
                    peermem:
                      description: Registered with ibv_reg_mr.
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
                          maxLength: 72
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
                    gpu:
                      description: The GPU's PCI address.
                      maxLength: 72
                      type: string
                    nic:
                      description: The NIC's name.
                      maxLength: 72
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
                    nestedSwitches:
                      type: boolean
                      description: They are at PXB within one Broadcom chip, which NCCL counts as one switch.
                    acsRedirect:
                      items:
                        maxLength: 72
                        type: string
                      maxItems: 32
                      type: array
                      description: The bridges that redirect their traffic. Absent where one could not be read.
                    degradedLinks:
                      items:
                        description: A PCIe link that runs below what both of its ends can do.
                        properties:
                          port:
                            maxLength: 72
                            type: string
                            description: The bridge at its upper end.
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
                      maxItems: 16
                      type: array
                      description: The links between bridges on their way that are below their capability.
                    pcieGbps:
                      type: integer
                      description: The raw rate of the narrowest PCIe link on their way, with the GPU's at its best.
                    vmm:
                      description: The same attempts on memory from cuMemCreate.
                      properties:
                        dmabuf:
                          description: Registered with ibv_reg_dmabuf_mr.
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
                              maxLength: 72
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
                        peermem:
                          description: Registered with ibv_reg_mr.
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
                              maxLength: 72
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
                      type: object
                    wrongBytes:
                      items:
                        enum:
                        - dmabuf
                        - peermem
                        type: string
                        maxLength: 7
                      maxItems: 2
                      type: array
                      description: The paths on which bytes have arrived wrong. Neither a good retry nor a reboot clears one.
                    bandwidth:
                      description: The last rate that was timed on an idle GPU.
                      properties:
                        writeGbps:
                          type: number
                          description: The rate of RDMA writes.
                        readGbps:
                          type: number
                          description: The rate of RDMA reads.
                        expectedGbps:
                          type: number
                          description: The lesser of the port's rate and 0.88 of the narrowest PCIe link on the way.
                        alone:
                          type: boolean
                          description: True if it was slow or failed, and was timed again alone. False if it was timed once.
                        together:
                          description: Its rate beside the other rails, where that is under 80% of its rate alone.
                          properties:
                            gbps:
                              type: number
                              description: The better of two rates, each in the slower direction.
                            uplink:
                              maxLength: 72
                              type: string
                              description: The bridge above the PCIe link that it shares with another loaded rail.
                            onTheWay:
                              type: boolean
                              description: That link lies between each of those rails and its GPU, so they have to share it.
                          required:
                          - gbps
                          type: object
                        degradedLinks:
                          items:
                            description: A PCIe link that runs below what both of its ends can do.
                            properties:
                              port:
                                maxLength: 72
                                type: string
                                description: The bridge at its upper end.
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
                          maxItems: 16
                          type: array
                          description: The links of the GPU's card that stayed below their capability during the stream.
                        error:
                          maxLength: 72
                          type: string
                          description: How the stream failed, so that it has no figures.
                        corrupted:
                          type: boolean
                          description: The stream's bytes arrived wrong, so it has no figures.
                        measuredAt:
                          format: date-time
                          maxLength: 40
                          type: string
                          description: When it was timed.
                      type: object
                  required:
                  - gpu
                  - nic
                  type: object
                maxItems: 1024
                type: array
                description: Each GPU with its rails, and with the other NICs that explain those.
              baseline:
                description: What the node has been seen to have.
                properties:
                  since:
                    description: When it was begun.
                    format: date-time
                    maxLength: 40
                    type: string
                  firstBootID:
                    maxLength: 72
                    type: string
                    description: The boot in which it was begun.
                  gpus:
                    description: Every GPU.
                    items:
                      description: A GPU that has been on the bus.
                      properties:
                        pci:
                          description: Its PCI address at the last look.
                          maxLength: 72
                          type: string
                        uuid:
                          maxLength: 72
                          type: string
                          description: The identifier that its driver gives it.
                        vendor:
                          maxLength: 72
                          type: string
                          description: nvidia or amd.
                        name:
                          maxLength: 256
                          type: string
                          description: The product name.
                        serial:
                          maxLength: 72
                          type: string
                          description: The board's serial number.
                        rails:
                          description: Its rails that have been up.
                          items:
                            description: A GPU's rails that lie at one distance.
                            properties:
                              distance:
                                enum:
                                - PIX
                                - PXB
                                - PHB
                                - NODE
                                - SYS
                                type: string
                                description: What lies between the GPU and each of them.
                                maxLength: 4
                              nics:
                                description: Their names among the baseline's rails.
                                items:
                                  maxLength: 72
                                  type: string
                                maxItems: 256
                                type: array
                            required:
                            - nics
                            type: object
                          maxItems: 8
                          type: array
                      required:
                      - pci
                      type: object
                    maxItems: 128
                    type: array
                  rails:
                    description: Every rail that has been up.
                    items:
                      description: A port that has been up while it was a GPU's rail.
                      properties:
                        nic:
                          description: Its name at the last look.
                          maxLength: 72
                          type: string
                        guid:
                          maxLength: 72
                          type: string
                          description: The node GUID, where it has one of its own.
                        pci:
                          maxLength: 72
                          type: string
                          description: The address of its physical function.
                        port:
                          maxLength: 72
                          type: string
                          description: The number of its port, for all but the first.
                        deviceID:
                          maxLength: 72
                          type: string
                          description: PCI vendor and device.
                        driver:
                          maxLength: 72
                          type: string
                          description: The kernel driver.
                        linkLayer:
                          maxLength: 72
                          type: string
                          description: InfiniBand, Ethernet or Unknown (EFA).
                        gbps:
                          minimum: 0
                          type: number
                          description: The highest rate that its port has had.
                        firstGbps:
                          items:
                            minimum: 0
                            type: number
                          maxItems: 3
                          type: array
                          description: Its first three measured rates, each in the slower direction.
                        usualGbps:
                          minimum: 0
                          type: number
                          description: The median of those.
                        lastTried:
                          format: date-time
                          maxLength: 40
                          type: string
                          description: When a check last joined it with another node.
                        lastPassed:
                          format: date-time
                          maxLength: 40
                          type: string
                          description: When it last passed with another node.
                      required:
                      - nic
                      type: object
                    maxItems: 256
                    type: array
                required:
                - since
                type: object
              baselineSetAside:
                description: Why a stored baseline was not used, for a day after that.
                properties:
                  reason:
                    description: Why, in one word.
                    enum:
                    - Damaged
                    - OtherMachine
                    type: string
                    maxLength: 12
                  time:
                    format: date-time
                    maxLength: 40
                    type: string
                    description: When it was set aside.
                  message:
                    description: What was wrong with it.
                    maxLength: 1024
                    type: string
                required:
                - reason
                type: object
              faults:
                items:
                  description: A fault that is there, or that keeps returning and so still counts.
                  properties:
                    code:
                      description: The finding's code.
                      maxLength: 72
                      type: string
                    since:
                      description: When it began.
                      format: date-time
                      maxLength: 40
                      type: string
                    goneSince:
                      format: date-time
                      maxLength: 40
                      type: string
                      description: When it last went away. Absent while it is there.
                    message:
                      maxLength: 1024
                      type: string
                      description: What it said last, while it is gone.
                    devices:
                      items:
                        maxLength: 72
                        type: string
                      maxItems: 384
                      type: array
                      description: What it concerned last, while it is gone.
                  required:
                  - code
                  - since
                  type: object
                maxItems: 32
                type: array
                description: Since when each fault has stood, and which ones are gone and still count.
              watched:
                items:
                  description: What counters and the kernel log hold against one rail.
                  properties:
                    nic:
                      description: The NIC.
                      maxLength: 72
                      type: string
                    flapping:
                      type: boolean
                      description: Its link has dropped three times within the flap window, and not stayed up since.
                    fatalPcieError:
                      maxLength: 72
                      type: string
                      description: The PCI function on its way that had a fatal error. No probe has passed since.
                    firmwareFailed:
                      type: boolean
                      description: Its firmware failed and did not recover. No probe has passed since.
                    growingCounter:
                      maxLength: 72
                      type: string
                      description: A counter of the link's own errors that grows far faster than its siblings'.
                    saturatedCounter:
                      maxLength: 72
                      type: string
                      description: A counter of the link's own errors or drops that stands at its maximum.
                  required:
                  - nic
                  type: object
                maxItems: 256
                type: array
                description: The rails against which their counters or the kernel log speak.
              acceptRegistration:
                type: boolean
                description: Registration alone passes on a NIC whose control registers and then fails.
              expect:
                description: What the node was held to.
                properties:
                  path:
                    enum:
                    - dmabuf
                    - peermem
                    type: string
                    description: A path that must pass on every GPU.
                    maxLength: 7
                  gpus:
                    maximum: 1000000
                    minimum: 1
                    type: integer
                    description: The least number of GPUs.
                  railsPerGpu:
                    maximum: 1000000
                    minimum: 1
                    type: integer
                    description: The least number of active rails of each GPU.
                  gbps:
                    maximum: 1000000
                    minimum: 1
                    type: number
                    description: The least port rate of each rail.
                  bandwidthGbps:
                    maximum: 1000000
                    minimum: 1
                    type: number
                    description: The least measured rate of each rail, in both directions.
                  distance:
                    enum:
                    - PIX
                    - PXB
                    - PHB
                    - NODE
                    - SYS
                    type: string
                    description: The farthest that a rail may be from its GPU.
                    maxLength: 4
                type: object
              ignoredFindings:
                items:
                  maxLength: 72
                  type: string
                maxItems: 128
                type: array
                description: Codes of findings that a setting makes mere information.
              failedCheck:
                description: The blame in spec.failedCheck.
                properties:
                  check:
                    description: The GpuRdmaCheck.
                    maxLength: 256
                    type: string
                  mode:
                    description: Its mode. A check in reach does not lift the blame of one in bandwidth.
                    maxLength: 72
                    type: string
                  trafficClass:
                    maximum: 255
                    minimum: 0
                    type: integer
                    description: Its traffic class. Where that is given, no other lifts the blame.
                  serviceLevel:
                    maximum: 15
                    minimum: 0
                    type: integer
                    description: Its service level, unless that was 0. No other lifts the blame.
                  crossRails:
                    type: boolean
                    description: It joined unlike rails, as one that lifts it must.
                  automatic:
                    type: boolean
                    description: The operator made it, and checks the node again.
                  expect:
                    description: Its expectations. Lower ones do not lift the blame.
                    properties:
                      path:
                        enum:
                        - dmabuf
                        - peermem
                        type: string
                        description: A path that must pass on every GPU.
                        maxLength: 7
                      gpus:
                        maximum: 1000000
                        minimum: 1
                        type: integer
                        description: The least number of GPUs.
                      railsPerGpu:
                        maximum: 1000000
                        minimum: 1
                        type: integer
                        description: The least number of active rails of each GPU.
                      gbps:
                        maximum: 1000000
                        minimum: 1
                        type: number
                        description: The least port rate of each rail.
                      bandwidthGbps:
                        maximum: 1000000
                        minimum: 1
                        type: number
                        description: The least measured rate of each rail, in both directions.
                      distance:
                        enum:
                        - PIX
                        - PXB
                        - PHB
                        - NODE
                        - SYS
                        type: string
                        description: The farthest that a rail may be from its GPU.
                        maxLength: 4
                    type: object
                  code:
                    description: The first cause.
                    maxLength: 72
                    type: string
                  message:
                    description: That cause, in a sentence.
                    maxLength: 1024
                    type: string
                  devices:
                    description: The devices that it blamed.
                    items:
                      maxLength: 72
                      type: string
                    maxItems: 64
                    type: array
                  others:
                    items:
                      description: What one check has found against a node's links. Only a check that is at least as strict
                        lifts it.
                      properties:
                        check:
                          description: The GpuRdmaCheck.
                          maxLength: 256
                          type: string
                        mode:
                          description: Its mode. A check in reach does not lift the blame of one in bandwidth.
                          maxLength: 72
                          type: string
                        trafficClass:
                          maximum: 255
                          minimum: 0
                          type: integer
                          description: Its traffic class. Where that is given, no other lifts the blame.
                        serviceLevel:
                          maximum: 15
                          minimum: 0
                          type: integer
                          description: Its service level, unless that was 0. No other lifts the blame.
                        crossRails:
                          type: boolean
                          description: It joined unlike rails, as one that lifts it must.
                        automatic:
                          type: boolean
                          description: The operator made it, and checks the node again.
                        expect:
                          description: Its expectations. Lower ones do not lift the blame.
                          properties:
                            path:
                              enum:
                              - dmabuf
                              - peermem
                              type: string
                              description: A path that must pass on every GPU.
                              maxLength: 7
                            gpus:
                              maximum: 1000000
                              minimum: 1
                              type: integer
                              description: The least number of GPUs.
                            railsPerGpu:
                              maximum: 1000000
                              minimum: 1
                              type: integer
                              description: The least number of active rails of each GPU.
                            gbps:
                              maximum: 1000000
                              minimum: 1
                              type: number
                              description: The least port rate of each rail.
                            bandwidthGbps:
                              maximum: 1000000
                              minimum: 1
                              type: number
                              description: The least measured rate of each rail, in both directions.
                            distance:
                              enum:
                              - PIX
                              - PXB
                              - PHB
                              - NODE
                              - SYS
                              type: string
                              description: The farthest that a rail may be from its GPU.
                              maxLength: 4
                          type: object
                        code:
                          description: The first cause.
                          maxLength: 72
                          type: string
                        message:
                          description: That cause, in a sentence.
                          maxLength: 1024
                          type: string
                        devices:
                          description: The devices that it blamed.
                          items:
                            maxLength: 72
                            type: string
                          maxItems: 64
                          type: array
                      required:
                      - check
                      - mode
                      - code
                      type: object
                    maxItems: 7
                    type: array
                    description: The blame of later checks that were not as strict, such as in another class.
                required:
                - check
                - mode
                - code
                type: object
              refusal:
                maxLength: 1024
                type: string
                description: Why the API server refused the report with its detail.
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
                maxLength: 72
                type: string
                description: A digest of the boot, the drivers and the modules that the results hold for.
              observedProbeRequest:
                maxLength: 256
                type: string
                description: The last spec.probeRequest that was served.
              observedRelearnRequest:
                maxLength: 256
                type: string
                description: The last spec.relearnRequest that was served.
              observedClearRequest:
                maxLength: 256
                type: string
                description: The id of the last spec.clearRequest that was served.
              checkRequest:
                description: The agent asks for a link check.
                properties:
                  id:
                    description: Each new request has another.
                    maxLength: 72
                    type: string
                  time:
                    description: When it was made.
                    format: date-time
                    maxLength: 40
                    type: string
                  reason:
                    description: What makes the agent ask.
                    enum:
                    - Boot
                    - RailUp
                    - LinkErrors
                    - TransportErrors
                    type: string
                    maxLength: 15
                  nics:
                    description: The rails that it is about.
                    items:
                      maxLength: 72
                      type: string
                    maxItems: 256
                    type: array
                required:
                - id
                - time
                - reason
                type: object
              history:
                items:
                  description: One thing that happened, with its repeats.
                  properties:
                    time:
                      description: When it happened first.
                      format: date-time
                      maxLength: 40
                      type: string
                    lastTime:
                      format: date-time
                      maxLength: 40
                      type: string
                      description: When it happened last, if that was later.
                    kind:
                      description: What kind of thing it was.
                      enum:
                      - Boot
                      - Changed
                      - FaultBegan
                      - FaultEnded
                      - LinkDown
                      - LinkErrors
                      - TransportErrors
                      - Kernel
                      - Check
                      - Cleared
                      type: string
                      maxLength: 15
                    device:
                      maxLength: 72
                      type: string
                      description: The GPU or the NIC concerned.
                    count:
                      maximum: 1000000
                      minimum: 0
                      type: integer
                      description: How often it happened, if more than once.
                    message:
                      description: What happened.
                      maxLength: 256
                      type: string
                  required:
                  - time
                  - kind
                  type: object
                maxItems: 100
                type: array
                description: What has happened on the node, oldest first.
              users:
                items:
                  description: A pod that has one of the node's GPUs open.
                  properties:
                    podUID:
                      description: The pod's UID.
                      maxLength: 72
                      type: string
                    gpus:
                      description: The PCI addresses of the GPUs that it has open.
                      items:
                        maxLength: 72
                        type: string
                      maxItems: 128
                      type: array
                    nics:
                      description: The NICs that it has registered memory with. A virtual function counts as its port.
                      items:
                        maxLength: 72
                        type: string
                      maxItems: 256
                      type: array
                    transport:
                      description: 'gpudirect: it has GPU memory registered with a NIC. host: it sends by RDMA from host memory
                        alone. none: it has no RDMA device open. unknown: the kernel proves none of these.'
                      enum:
                      - gpudirect
                      - host
                      - none
                      - unknown
                      type: string
                      maxLength: 9
                    reason:
                      maxLength: 72
                      type: string
                      description: Why the transport is unknown.
                  required:
                  - podUID
                  - transport
                  type: object
                maxItems: 64
                type: array
                description: The pods that have a GPU open. Absent where there are none, or the agent cannot see them.
              agent:
                description: The GPUs that wait for a test.
                properties:
                  drops:
                    items:
                      description: The last time that a port went down.
                      properties:
                        nic:
                          description: The NIC whose port went down.
                          maxLength: 72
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
                      description: A GPU whose results stand for a while, although probes cannot test it.
                      properties:
                        gpu:
                          description: The GPU whose earlier results stand.
                          maxLength: 72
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
                      maxLength: 72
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
              memory:
                maxLength: 64000
                type: string
                description: 'The agent''s own, to resume from: JSON, compressed with zlib and in base64.'
              check:
                description: The agent's answer to spec.check.
                properties:
                  protocol:
                    type: integer
                    description: The version of the steps that the agent knows.
                  task:
                    maxLength: 72
                    type: string
                    description: The task that this answers.
                  step:
                    maxLength: 72
                    type: string
                    description: The last step that was done.
                  dropped:
                    maxLength: 256
                    type: string
                    description: Why the agent gave the task up.
                  ends:
                    items:
                      description: How far one end got.
                      properties:
                        card:
                          maxLength: 320
                          type: string
                          description: Its address, queue pairs and key, good for this task alone.
                        stage:
                          maxLength: 72
                          type: string
                          description: 'Where it failed: connect, small, large, stream, compare, or local for its own trouble.'
                        error:
                          maxLength: 72
                          type: string
                          description: An errno, a completion's status or a reason to stop.
                        sent:
                          type: boolean
                          description: Bytes went both ways, and were the same.
                        gbps:
                          type: number
                          description: The rate at which it sent.
                        starved:
                          type: boolean
                          description: It lost the CPU, so the link may be faster than that.
                        mtu:
                          type: integer
                          description: Its port's active RDMA MTU, in bytes.
                        linkLocal:
                          type: boolean
                          description: Its RoCE address cannot be routed.
                        resentPpm:
                          type: integer
                          description: Retransmissions in a million packets of that stream.
                        linkErrors:
                          additionalProperties:
                            type: integer
                          maxProperties: 16
                          type: object
                          description: How much each of the link's own error counters grew during that stream.
                      type: object
                    maxItems: 8
                    type: array
                    description: In the task's order. They go with the first write after the task is withdrawn.
                type: object
            type: object
