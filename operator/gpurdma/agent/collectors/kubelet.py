"""Collects which GPUs the kubelet has given to pods."""

from gpurdma.agent.collectors.collector import NotHere
from gpurdma.kubelet.client import Kubelet
from gpurdma.model.allocations import Allocations


def read_allocations(kubelet: Kubelet) -> Allocations | NotHere:
    """Ask the kubelet, if the machine has one."""
    allocations = kubelet.allocations()
    return allocations if allocations.asked else NotHere("there is no kubelet's socket")
