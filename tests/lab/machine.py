"""A server that is described by what it has, and whose sysfs is laid out again after each change."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpurdma.model.observations import Bandwidth
from gpurdma.model.resource import Spec, Status
from tests.lab.agent_simulation import HOUR, MINUTE, Simulation
from tests.lab.sysfs import Tree, gpu_address


@dataclass
class Card:
    """A NIC on a GPU's switch."""

    name: str
    gpu: int
    guid: str
    up: bool = True
    gbps: int = 400
    measured: int | None = None
    present: bool = True
    driver: str | None = "mlx5_core"
    hidden: bool = False
    interface: str | None = "up"
    """The state of its interface on the host: up, off, or None while a pod has it."""


class Server(Simulation):
    """Each GPU has a switch with `nics_per_gpu` RoCE cards, and `spares` more that have no cable."""

    def __init__(
        self, root: Path, gpus: int = 2, nics_per_gpu: int = 1, spares: int = 0, **more: Any
    ) -> None:
        self.gpus: list[str | None] = [f"GPU-{index}" for index in range(gpus)]
        """The UUID of the GPU on each switch."""
        self.gpu_drivers: dict[int, str | None] = {}
        self.driver = "580.95.05"
        self.domain = 0
        self.cards = [
            Card(f"mlx5_{n}", n // nics_per_gpu, f"0c42:a103:0000:{n:04x}")
            for n in range(gpus * nics_per_gpu)
        ]
        self.spares = [
            Card(f"spare{n}", n // spares, f"0c42:a103:0001:{n:04x}", up=False) for n in range(gpus * spares)
        ]
        super().__init__(Tree(root), **more)
        self.extras = self._with_rates

    def address(self, gpu: int) -> str:
        return gpu_address(gpu + 8 * self.domain)

    def run(self, seconds: float = 0) -> Status:
        self._lay_out()
        return super().run(seconds)

    def skip(self, seconds: float) -> Status:
        """Let a long time pass, with a look at its end and for eleven minutes after it."""
        self.run()
        self.now += seconds
        return self.run(11 * MINUTE)

    def ask(self, *, relearn: bool = False) -> Status:
        """As `reprobe` does."""
        request = f"{self.spec.probe_request}+"
        self.spec = Spec(
            probe_request=request, relearn_request=request if relearn else self.spec.relearn_request
        )
        return self.run()

    def power_cycle(self, uptime: float = HOUR) -> Status:
        self.reboot(uptime)
        return self.run()

    def _lay_out(self) -> None:
        shutil.rmtree(self.tree.sys)
        self.tree = Tree(self.tree.root)
        self.tree.nvidia_driver(self.driver)
        self.facts = {self.address(index): {"uuid": uuid} for index, uuid in enumerate(self.gpus)}
        for index, uuid in enumerate(self.gpus):
            bus = 0x10 * (index + 1)
            cards = [card for card in self.cards + self.spares if card.gpu == index]
            ports = self.tree.switch(bus, 1 + len(cards), domain=self.domain)
            if uuid:
                self._bind(
                    self.tree.gpu(ports[0], self.address(index)), self.gpu_drivers.get(index, "nvidia")
                )
            for number, card in enumerate(cards):
                if card.present:
                    self._plug(card, ports[1 + number], f"{self.domain:04x}:{bus + 4 + number:02x}:00.0")

    def _bind(self, function: Path, driver: str | None) -> None:
        (function / "driver").unlink()
        if driver:
            (function / "driver").symlink_to(f"../{driver}")

    def _plug(self, card: Card, port: Path, address: str) -> None:
        is_shown = card.driver == "mlx5_core" and not card.hidden
        is_up = card.up and card.interface != "off"
        name = card.name if is_shown else None
        function = self.tree.nic(
            port, address, name, active=is_up, gbps=card.gbps if is_up else 40, link_layer="Ethernet"
        )
        self._bind(function, card.driver)
        if not is_shown:
            return
        (function / "infiniband" / card.name / "node_guid").write_text(card.guid)
        if card.interface:
            (function / "net/eth0").mkdir(parents=True)
            (function / "net/eth0/flags").write_text("0x1003" if card.interface == "up" else "0x1002")

    def _with_rates(self, fresh: Status) -> Status:
        """Time each pair that passed, as if a slow one had been timed twice."""
        cards = {card.name: card for card in self.cards if card.measured}

        def timed(pair):
            if pair.nic not in cards or not pair.dmabuf or pair.dmabuf.result != "ok":
                return pair
            card = cards[pair.nic]
            rates = {"write_gbps": card.measured, "read_gbps": card.measured, "expected_gbps": card.gbps}
            return pair.but(bandwidth=Bandwidth(**rates, alone=True, measured_at=self.wall))

        return fresh.but(pairs=[timed(pair) for pair in fresh.known_pairs])
