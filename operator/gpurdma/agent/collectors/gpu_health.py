"""Collects which GPUs their driver calls faulty. A worker asks, so the agent never holds the driver, and opens no GPU."""

from gpurdma.agent.collectors.collector import Failed, NotHere
from gpurdma.model.observations import Gpu
from gpurdma.probe.occupancy import ask_driver, runtimes_of
from gpurdma.probe.prober import Prober


def read_faulty_gpus(prober: Prober, gpus: list[Gpu]) -> list[str] | NotHere | Failed:
    """Ask the driver about these GPUs, and give the addresses of the faulty ones."""
    runtimes = runtimes_of(gpus)
    if not runtimes:
        return NotHere("there is no GPU to ask about")
    answer = ask_driver(prober.supervisor, prober.root, runtimes)
    return Failed(f"asking the GPUs' driver ended with {answer.error}") if answer.error else answer.faulty
