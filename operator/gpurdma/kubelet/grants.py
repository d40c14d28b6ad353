"""What the asking process tells the one that started it."""

from typing import NamedTuple

SOCKET = "kubelet.sock"


class Grant(NamedTuple):
    """One device that the kubelet has given to a pod."""

    namespace: str
    pod: str
    kind: str
    """A device plugin's resource, or a DRA driver's name."""
    device: str
    claim: str = ""
    """The name of the ResourceClaim, which is in the pod's namespace. A device plugin has none."""
    cdi_names: str = ""
    """The GPU drivers put the claim's UID in these, so they tell it from an earlier claim of the same name."""
    pci: str | None = None
    """The address of the device's GPU, once that is found."""

    @property
    def holder(self) -> str:
        return f"{self.namespace}/{self.pod}"
