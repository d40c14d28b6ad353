"""Any life of a node: a sound one ends with no fault, and only a repair or relearning makes a broken one healthy."""

import shutil
import tempfile
from pathlib import Path

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from tests.lab.agent_simulation import HOUR, MINUTE
from tests.lab.machine import Server

CARDS = st.integers(0, 3)
GPUS = st.integers(0, 1)
SOUND = {"up": True, "gbps": 400, "measured": 390, "present": True}
HARMS = st.sampled_from([{"up": False}, {"gbps": 100}, {"measured": 260}, {"present": False}])


class Life(RuleBasedStateMachine):
    """Two GPUs, each with two rails and a port that has no cable."""

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.node = Server(self.root, gpus=2, nics_per_gpu=2, spares=1)
        self.is_broken = False
        self.is_sound = True
        self.repair()

    def _take_back(self):
        self.node.busy.clear()
        for card in self.node.cards:
            card.hidden = False
            card.interface = "up"
        self.node.run(MINUTE)

    @rule(cards=st.sets(CARDS, min_size=1))
    def blip(self, cards):
        live = [self.node.cards[index] for index in cards if self.node.cards[index].up]
        for up in (False, True):
            for card in live:
                card.up = up
            self.node.run(30)

    @rule(order=st.permutations(range(4)), renumbered=st.booleans())
    def reboot(self, order, renumbered):
        cards = [self.node.cards[index] for index in order if self.node.cards[index].up]
        self.node.busy.clear()
        self.node.domain ^= renumbered
        for card in self.node.cards:
            vars(card).update(up=False, hidden=False, interface="up")
        self.node.power_cycle(uptime=MINUTE)
        for card in cards:
            self.healthy_only_if_whole()
            card.up = True
            self.node.run(30)

    @rule(order=st.permutations(range(4)))
    def rename(self, order):
        if not any(card.hidden for card in self.node.cards):
            for card, number in zip(self.node.cards, order, strict=True):
                card.name = f"mlx5_{number}"
        self.node.run()

    @rule()
    def change_the_driver(self):
        self.node.driver += "1"
        self.node.run()

    @rule(with_memory=st.booleans())
    def restart_the_agent(self, with_memory):
        self.node.restart(None if with_memory else self.node.report.to_json())
        self.node.run()

    @rule(index=CARDS, exclusive=st.booleans())
    def start_a_pod(self, index, exclusive):
        card = self.node.cards[index]
        self.node.busy.add(self.node.address(card.gpu))
        card.hidden = exclusive
        card.interface = None
        self.node.run(30)

    @rule()
    def end_the_pods(self):
        self.node.busy.clear()
        for card in self.node.cards:
            if card.interface is None:
                vars(card).update(hidden=False, interface="off")
        self.node.run(30)

    @rule(seconds=st.sampled_from([0, HOUR, 7 * HOUR]))
    def wait(self, seconds):
        self.node.skip(seconds)

    @precondition(lambda self: self.is_sound)
    @rule(cards=st.sets(CARDS, min_size=1), harm=HARMS)
    def break_rails(self, cards, harm):
        self._take_back()
        self.node.ask()
        for index in cards:
            vars(self.node.cards[index]).update(harm)
        self._show_the_harm()

    @precondition(lambda self: self.is_sound)
    @rule(gpus=st.sets(GPUS, min_size=1))
    def lose_gpus(self, gpus):
        self._take_back()
        for index in gpus:
            self.node.gpus[index] = None
        self._show_the_harm()

    def _show_the_harm(self):
        self.node.ask()
        self.node.run(3 * MINUTE)
        self.is_broken = True
        self.is_sound = False

    @rule()
    def repair(self):
        self.is_broken = False
        self.is_sound = True
        self.node.gpus = ["GPU-0", "GPU-1"]
        for card in self.node.cards:
            vars(card).update(SOUND)
        self._take_back()
        self.node.ask()

    @rule()
    def relearn(self):
        self.is_broken = False
        self.node.ask(relearn=True)

    @invariant()
    def healthy_only_if_whole(self):
        assert not (self.is_broken and self.node.report.healthy)

    def teardown(self):
        try:
            if not self.is_sound:
                self.repair()
            self._take_back()
            report = self.node.skip(7 * HOUR)
            assert report.healthy, report.findings
            assert {rail.nic for rail in report.baseline.rails} == {card.name for card in self.node.cards}
        finally:
            shutil.rmtree(self.root)


TestLife = Life.TestCase
# Shrinking a life takes minutes, and one is short enough to read as it is.
TestLife.settings = settings(
    max_examples=15,
    stateful_step_count=12,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
)
