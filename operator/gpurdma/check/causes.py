"""The codes that only a check gives, each with its fix."""

from collections.abc import Hashable, Sequence

from gpurdma.diagnosis.findings.rule import Notice, Rule
from gpurdma.model.vocabulary import Severity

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
MTU_DIFFERS = Rule(
    "MtuDiffers",
    "A rail has another MTU than most of the rails that it reaches. Older NCCL cannot connect the two.",
    "Give the NIC's interface the MTU of the other nodes. On InfiniBand, look at its switch port and the subnet manager.",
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
    "Nothing passes in the check's traffic class or service level, and class 0 passes.",
    "Compare the switch port's DSCP trust, queues and ACLs with a good port's. On InfiniBand, compare its "
    "mapping of service levels to virtual lanes. See that the class is the jobs' own.",
    fault=True,
)
LOSS = Rule(
    "PacketLoss",
    "A stream breaks, its sender retransmits more than [its network allows](accept-a-rack.md#thresholds), or the "
    "port's own error counters grow during it.",
    "Clean, reseat or replace the cable and its transceivers (`mlxlink -c`). If the switch port counts drops and no "
    "errors, check its PFC and ECN settings.",
    fault=True,
)
SLOW = Rule(
    "LowBandwidth",
    "One direction reaches under 80% of the median of like rails, under `expect.bandwidthGbps`, or under "
    "[the floor of both of its ends](accept-a-rack.md#thresholds).",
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
SECURITY_GROUP = Rule(
    "SecurityGroupSuspected",
    "EFAs do not reach each other, and no one node can be blamed.",
    "See that the nodes' EFA interfaces share a security group that allows all traffic to and from itself, in its "
    "inbound and its outbound rules. A rule for an address range does not match EFA's traffic.",
    fault=True,
)
ISOLATED = Rule(
    "RailsIsolated",
    "In a check with `crossRails`, two unlike rails reach each other between no two nodes.",
    "If the rails are isolated by design, keep each transfer to like rails (for NCCL, `NCCL_CROSS_NIC=0`), and check "
    "without `--cross-rails`. Otherwise look at the spine, and on RoCE at each node's routes to the other rails.",
    fault=True,
)
NOT_JOINED = Rule(
    "GroupsNotJoined",
    "The nodes differ in their network, their EFA zone or their number of GPUs, so each group was tested by itself.",
    "Check each group by itself, as with `-l gpurdma.io/network=roce`. Keep a job within one network and EFA zone.",
)
CLASS_FORCED = Rule(
    "TrafficClassForced",
    "A NIC's driver gives all packets another traffic class than the check's. It fails nothing.",
    "Nothing, if that is meant: jobs get the forced class too. It is set in the device's `tc/1/traffic_class` in sysfs.",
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

RULES = [
    UNREACHABLE,
    MTU,
    MTU_DIFFERS,
    MISCABLED,
    CLASS_DROPPED,
    LOSS,
    SLOW,
    CORRUPTED,
    SWITCH,
    SECURITY_GROUP,
    ISOLATED,
    NOT_JOINED,
    CLASS_FORCED,
    NOT_TESTED,
    INVALID,
]


def _severity(rule: Rule) -> Severity:
    if rule.fault:
        return "error"
    return "info" if rule is CLASS_FORCED else "warning"


def notice(
    rule: Rule, message: str, nodes: Sequence[str], devices: Sequence[str] = (), merge_key: Hashable = None
) -> Notice:
    """Make a notice under one of these codes."""
    return Notice(
        _severity(rule),
        message,
        devices,
        code=rule.code,
        fault=rule.fault,
        fix=rule.fix,
        nodes=nodes,
        merge_key=merge_key,
    )
