"""The codes that only a check gives, each with its fix."""

from gpurdma.diagnosis.findings.rule import Rule

UNREACHABLE = Rule(
    "PeerUnreachable",
    "Not even a small message passes between two rails.",
    "Check the NIC's cable and its switch port: the VLAN or partition, and on RoCE the address, the route and "
    "arp_ignore. On EFA, the security group must allow all traffic to and from itself.",
    fault=True,
)
MTU = Rule(
    "MtuMismatch",
    "Small messages pass, and packets as large as both NICs allow do not.",
    "Raise the MTU of the NIC's switch port, and of every hop beyond it, to that of the NIC's interface.",
    fault=True,
)
MISCABLED = Rule(
    "RailsMiscabled",
    "A rail does not reach the like rail of other nodes, and reaches another.",
    "Move its cable to the switch of its own rail. Where two rails reach each other's, swap their cables.",
    fault=True,
)
CLASS_DROPPED = Rule(
    "TrafficClassDropped",
    "Nothing passes in the check's traffic class, and class 0 passes.",
    "Compare the switch port's DSCP trust, queues and ACLs with a good port's. See that the class is the jobs' own.",
    fault=True,
)
LOSS = Rule(
    "PacketLoss",
    "A stream is slow or breaks, and its sender retransmits. Or it retransmits one packet in a thousand.",
    "Clean, reseat or replace the cable and its transceivers (`mlxlink -c`). If the switch port counts drops and no "
    "errors, check its PFC and ECN settings.",
    fault=True,
)
SLOW = Rule(
    "LowBandwidth",
    "One direction reaches under 80% of the median of like rails, or under `expect.bandwidthGbps`. Or both ends are "
    "mlx5 on their GPUs' switches, and it reaches under 60% of what their ports and PCIe links allow.",
    "If the node's own report shows the rail slow too, look at PCIe. Otherwise check the switch port's speed and "
    "any rate limit on it.",
    fault=True,
)
CORRUPTED = Rule(
    "DataCorrupted",
    "The transfers complete, and the bytes differ.",
    "Run no job on the node. Probe it alone, and check its IOMMU and ACS settings and the NIC's firmware.",
    fault=True,
)
SWITCH = Rule(
    "SwitchSuspected",
    "Rails fail with each other and pass with others, or one rail fails on three or more nodes and on half of all.",
    "Look at what these rails share: their leaf switch, its uplinks, and its MTU, routes and traffic classes.",
    fault=True,
)
NOT_TESTED = Rule(
    "NotTested",
    "A node or a rail took no part. The message says why.",
    "Remove the reason and check again. `kubectl gpurdma status NODE` tells of a node's agent.",
)
INVALID = Rule(
    "InvalidCheck",
    "The selector matches no node, a named node does not exist, no node has the label `groupBy`, or "
    "`expect` has an unknown key, or a rate in the mode `reach`.",
    "Make a new check with a spec that is right.",
)

RULES = [UNREACHABLE, MTU, MISCABLED, CLASS_DROPPED, LOSS, SLOW, CORRUPTED, SWITCH, NOT_TESTED, INVALID]
