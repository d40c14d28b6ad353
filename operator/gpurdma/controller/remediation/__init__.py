"""What keeps jobs off broken hardware, beyond the labels: a node taint, device taints and a Node condition.

These remedies act on every job, so they fail closed. A label goes when its verdict lapses. A remedy stays until a
verdict shows the node or the GPU good. The cluster's objects are its only memory, so a new leader needs no handover.
"""
