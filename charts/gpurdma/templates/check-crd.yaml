# Generated from the models by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels: {{- include "gpurdma.labels" (list . "crd") | nindent 4 }}
  name: gpurdmachecks.gpurdma.io
spec:
  group: gpurdma.io
  scope: Cluster
  names:
    kind: GpuRdmaCheck
    listKind: GpuRdmaCheckList
    plural: gpurdmachecks
    singular: gpurdmacheck
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Mode
      type: string
      jsonPath: .spec.mode
    - name: Nodes
      type: integer
      jsonPath: .status.nodes.selected
    - name: Passed
      type: integer
      jsonPath: .status.nodes.passed
    - name: Failed
      type: integer
      jsonPath: .status.nodes.failed
    - name: Untested
      type: integer
      jsonPath: .status.nodes.untested
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        description: A test of GPUDirect RDMA between nodes, which names the NIC at fault.
        type: object
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Which nodes to test, and how. It cannot be changed.
            properties:
              nodeSelector:
                description: Selects the nodes, once, at the start.
                properties:
                  matchLabels:
                    additionalProperties:
                      maxLength: 72
                      type: string
                    maxProperties: 32
                    type: object
                    description: Labels that a node must have.
                  matchExpressions:
                    items:
                      description: One of a label selector's expressions.
                      properties:
                        key:
                          description: A label.
                          maxLength: 320
                          type: string
                        operator:
                          description: How it is compared.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                          maxLength: 12
                        values:
                          items:
                            maxLength: 72
                            type: string
                          maxItems: 256
                          type: array
                          description: For In and NotIn.
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                        message: In and NotIn need values, and the other operators take none
                    maxItems: 32
                    type: array
                    description: Expressions that must all hold.
                type: object
                x-kubernetes-validations:
                - rule: has(self.matchLabels) && size(self.matchLabels) > 0 || has(self.matchExpressions) && size(self.matchExpressions)
                    > 0
                  message: give matchLabels or matchExpressions
              nodeNames:
                items:
                  maxLength: 256
                  type: string
                maxItems: 5000
                minItems: 1
                type: array
                description: The nodes, in place of a selector.
              mode:
                description: bandwidth times GPU memory to GPU memory on idle nodes. reach moves a few KiB between host buffers,
                  opens no GPU and is safe beside jobs.
                enum:
                - bandwidth
                - reach
                type: string
                maxLength: 9
                default: bandwidth
              expect:
                description: What each node must have, over its agent's own setting.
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
                x-kubernetes-preserve-unknown-fields: true
              trafficClass:
                description: 'The jobs'' traffic class: DSCP times 4, plus ECN.'
                maximum: 255
                minimum: 0
                type: integer
                default: 0
              serviceLevel:
                description: The jobs' service level on InfiniBand (NCCL_IB_SL).
                maximum: 15
                minimum: 0
                type: integer
                default: 0
              crossRails:
                description: Unlike rails are joined too, as prefill and decode do.
                type: boolean
                default: false
              parallel:
                maximum: 5000
                minimum: 1
                type: integer
                description: The most pairs that a bandwidth check loads at once. Without it, 16 while other nodes are busy,
                  and else all.
              groupBy:
                maxLength: 320
                type: string
                description: A node label. Nodes are paired within each of its values, and then across them.
              markNodes:
                description: A node whose links are blamed is not healthy until as strict a check passes them.
                type: boolean
                default: true
              timeoutSeconds:
                description: How long it may run, not counting the wait for its turn. Pairs that run a few at a time count
                  as if all ran at once.
                maximum: 86400
                minimum: 10
                type: integer
                default: 300
              ttlSecondsAfterFinished:
                description: How long it is kept afterwards.
                maximum: 315360000
                minimum: 0
                type: integer
                default: 604800
            type: object
            x-kubernetes-validations:
            - rule: self == oldSelf
              message: 'a check cannot be changed: make a new one'
            - rule: has(self.nodeSelector) != has(self.nodeNames)
              message: give nodeSelector or nodeNames, but not both
          status:
            description: Its progress and its result.
            properties:
              phase:
                description: Incomplete means that nothing failed, and that something was not tested.
                enum:
                - Pending
                - Running
                - Passed
                - Failed
                - Incomplete
                type: string
                maxLength: 10
              message:
                description: What it is doing, or how it ended.
                maxLength: 1024
                type: string
              startTime:
                format: date-time
                maxLength: 40
                type: string
                description: When it got its turn.
              progressTime:
                format: date-time
                maxLength: 40
                type: string
                description: When it last went on, while it runs.
              completionTime:
                format: date-time
                maxLength: 40
                type: string
                description: When it ended.
              rounds:
                description: The rounds of pairs that have begun.
                maximum: 1000000
                minimum: 0
                type: integer
              nodes:
                description: The nodes, counted by their results.
                properties:
                  selected:
                    description: The nodes in the check.
                    maximum: 1000000
                    minimum: 0
                    type: integer
                  passed:
                    maximum: 1000000
                    minimum: 0
                    type: integer
                    description: Those that have no fault, and whose every rail passed.
                  failed:
                    maximum: 1000000
                    minimum: 0
                    type: integer
                    description: Those that are blamed, or have a fault of their own.
                  untested:
                    maximum: 1000000
                    minimum: 0
                    type: integer
                    description: Those that were shown neither to pass nor to fail.
                  undecided:
                    maximum: 1000000
                    minimum: 0
                    type: integer
                    description: Those of the untested whose links failed, and that could not be blamed for it.
                type: object
              findings:
                description: The causes, faults first.
                items:
                  description: One cause, with the nodes that it concerns.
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
                    nodes:
                      description: The first of the nodes concerned.
                      items:
                        maxLength: 256
                        type: string
                      maxItems: 32
                      type: array
                  required:
                  - code
                  - severity
                  type: object
                maxItems: 64
                type: array
              results:
                description: Each node and its rails.
                items:
                  description: What a check showed of one node.
                  properties:
                    name:
                      description: The node.
                      maxLength: 256
                      type: string
                    result:
                      description: Whether it passed.
                      enum:
                      - Passed
                      - Failed
                      - Untested
                      type: string
                      maxLength: 8
                    reason:
                      maxLength: 72
                      type: string
                      description: The code of the first finding that concerns it.
                    rails:
                      items:
                        description: What a check showed of one rail.
                        properties:
                          nic:
                            description: The NIC.
                            maxLength: 72
                            type: string
                          result:
                            description: Passed, Undecided, or the code that its links blame it with. Where they showed nothing,
                              its own fault or NotTested.
                            maxLength: 72
                            type: string
                          gbps:
                            type: number
                            description: The slower direction with its best partner.
                          ownFault:
                            maxLength: 72
                            type: string
                            description: The first fault in the node's own report that names it.
                          record:
                            description: What a vendor asks for. Only a blamed rail has it.
                            properties:
                              pci:
                                maxLength: 72
                                type: string
                                description: The NIC's PCI address.
                              guid:
                                maxLength: 72
                                type: string
                                description: Its node GUID.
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
                              firmware:
                                maxLength: 72
                                type: string
                                description: The firmware's version.
                              driver:
                                maxLength: 72
                                type: string
                                description: The kernel driver.
                              portGbps:
                                type: number
                                description: The port's rate.
                              gpus:
                                description: The PCI addresses of the GPUs that it serves.
                                items:
                                  maxLength: 72
                                  type: string
                                maxItems: 8
                                type: array
                              gpuSerials:
                                description: The serial number or UUID of each.
                                items:
                                  maxLength: 72
                                  type: string
                                maxItems: 8
                                type: array
                              gpuDriver:
                                maxLength: 72
                                type: string
                                description: The version of their driver.
                              chassisSerial:
                                maxLength: 72
                                type: string
                                description: The chassis' serial number.
                              kernel:
                                maxLength: 256
                                type: string
                                description: The kernel's release.
                              rdmaCore:
                                maxLength: 72
                                type: string
                                description: The version of rdma-core that the agent used.
                              errorCounters:
                                additionalProperties:
                                  type: integer
                                maxProperties: 32
                                type: object
                                description: The port's error counters before the check.
                              linkErrors:
                                additionalProperties:
                                  type: integer
                                maxProperties: 32
                                type: object
                                description: Their growth during its worst stream.
                              linkErrorsToFail:
                                type: integer
                                description: The sum of those that fails a stream.
                              resentPpm:
                                type: integer
                                description: Retransmissions in a million packets, on its worst link.
                              resentPpmToFail:
                                type: integer
                                description: How many of those fail a stream at full rate.
                              leastGbps:
                                type: number
                                description: The lowest rate that would have passed.
                            type: object
                        required:
                        - nic
                        - result
                        type: object
                      maxItems: 256
                      type: array
                      description: Its rails, in the order of their places.
                  required:
                  - name
                  - result
                  type: object
                maxItems: 5000
                type: array
              shortened:
                type: boolean
                description: Detail was left out, first that of what passed.
            type: object
        required:
        - spec
