"""What one survey proves of how each pod sends to other nodes.

The kernel says who has registered memory with a NIC, and that GPU memory is attached to a NIC, and never whose memory
that is. So anything is proven only of a pod that has a NIC to itself.
"""

from collections.abc import Sequence
from typing import Final, NamedTuple

from gpurdma.agent.users.readings import Device, Survey
from gpurdma.model.observations import Gpu, Observations
from gpurdma.model.text import natural
from gpurdma.model.users import Doubt, Transport, User
from gpurdma.model.vendors import NVIDIA

_GPU_EXPORTERS: Final = {"nvidia": {"nv_dmabuf"}, "amd": {"drm", "amdgpu"}}
"""The names under which each vendor's driver exports a dma-buf. amdgpu leaves that to the DRM core."""
_HOST_EXPORTERS: Final = {"udmabuf", "system"}


class Proof(NamedTuple):
    """What a survey shows of one pod."""

    user: User
    host_only: Sequence[str] = ()
    """The devices on which all traffic is this pod's, while it has no GPU memory registered. Traffic makes it `host`."""


class Prover:
    """Holds one survey against what is known of the node."""

    def __init__(self, survey: Survey, known: Observations) -> None:
        self._survey = survey
        self._known = known

    def prove(self, uid: str) -> Proof:
        """Say what is proven of the pod with this UID."""
        pod = self._survey.pods[uid]
        gpus = [gpu for gpu in self._known.known_gpus if gpu.pci in pod.gpus]
        devices = [device for device in self._survey.devices if uid in device.owners]
        own = [device for device in devices if self._owners_beside(device) == {uid}]
        nics = {name for device in devices for name in self.nic_names(device)}

        def user(transport: Transport, reason: Doubt | None = None) -> User:
            return User(
                podUID=uid,
                gpus=sorted(pod.gpus),
                nics=sorted(nics, key=natural),
                transport=transport,
                reason=reason,
            )

        if not (pod.has_rdma or pod.is_partly_hidden):
            return Proof(user("none"))
        if any(self._has_gpu_memory(device, gpus) for device in own) or self._owns_all_peer_memory(uid):
            return Proof(user("gpudirect"))
        if pod.is_partly_hidden:
            return Proof(user("unknown", "OutOfSight"))
        if not devices:
            return Proof(user("unknown", "NoTraffic"))
        if doubt := self._doubt_about_memory(devices, own):
            return Proof(user("unknown", doubt))
        host_only = [device.name for device in own if not device.serves_the_kernel]
        return Proof(
            user("unknown", "NoTraffic" if len(host_only) == len(devices) else "SharedNic"), host_only
        )

    def nic_names(self, device: Device) -> list[str]:
        """Name a device as the report does, which has one function for each physical port."""
        functions = {device.function, device.physical_function} - {None}
        return [nic.name for nic in self._known.known_nics if nic.pci in functions] or [device.name]

    def _functions(self, device: Device) -> set[str]:
        """Find the PCI functions to which a dma-buf is attached when this device registers it."""
        if device.function is None:
            return set()
        seconds = [nic.data_direct for nic in self._known.known_nics if nic.pci == device.function]
        return {device.function, *filter(None, seconds)}

    def _owners_beside(self, device: Device) -> set[str]:
        """Find the owners of a device, and of all that share a PCI function with it, as sub-functions do."""
        functions = self._functions(device)
        alike = [other for other in self._survey.devices if functions & self._functions(other)]
        return {owner for other in (device, *alike) for owner in other.owners}

    def _exporters(self, device: Device) -> set[str]:
        by_function = self._survey.exporters or {}
        return {name for function in self._functions(device) for name in by_function.get(function, ())}

    def _has_gpu_memory(self, device: Device, gpus: Sequence[Gpu]) -> bool:
        exporters = self._exporters(device)
        return any(
            exporters & _GPU_EXPORTERS.get(gpu.maker.name, set()) and _exports_its_own_memory(gpu)
            for gpu in gpus
        )

    def _owns_all_peer_memory(self, uid: str) -> bool:
        """Say whether peer memory is registered, and nobody but this pod can have done it."""
        owners = {owner for device in self._survey.devices for owner in device.owners}
        hidden = {other for other, pod in self._survey.pods.items() if pod.is_partly_hidden}
        return bool(self._survey.peer_registrations) and owners == {uid} and hidden <= {uid}

    def _doubt_about_memory(self, devices: Sequence[Device], own: Sequence[Device]) -> Doubt | None:
        """Say why GPU memory may be registered with these devices, unless that is ruled out both ways."""
        if self._survey.exporters is None:
            return "NoDebugfs"
        for device in devices:
            if self._exporters(device) - _HOST_EXPORTERS:
                return "MemoryUnclear" if device in own else "SharedNic"
        return "PeerMemory" if self._may_have_peer_memory() else None

    def _may_have_peer_memory(self) -> bool:
        """Say whether any peer memory may be registered on the node.

        AMD's and EFA's drivers can have it built in, where nothing counts it. Then only a refused probe rules it out.
        """
        has_efa = any(nic.driver == "efa" for nic in self._known.known_nics)
        may_be_built_in = has_efa or any(gpu.maker is not NVIDIA for gpu in self._known.known_gpus)
        if self._survey.peer_registrations is not None and not may_be_built_in:
            return self._survey.peer_registrations > 0
        tried = [pair.peermem for pair in self._known.known_pairs if pair.peermem]
        if self._known.host.peer_memory_clients or any(attempt.result == "ok" for attempt in tried):
            return True
        was_refused = any(attempt.result == "failed" and attempt.stage == "register" for attempt in tried)
        return may_be_built_in and not was_refused


def _exports_its_own_memory(gpu: Gpu) -> bool:
    """Say whether a dma-buf of this GPU lies in GPU memory. AMD's can move to the host's, which only a probe shows."""
    return not gpu.integrated and (gpu.path == "dmabuf" or not gpu.maker.migrates_dmabuf)
