"""The variables of aws-ofi-nccl 1.13 to 1.19, from its nccl_ofi_param.h."""

from gpurdma.diagnosis.libraries.process import Process
from gpurdma.diagnosis.libraries.rules import NO_DMABUF, Rule, Switch, strtoll, without_peermem


def boolean(value: str) -> bool:
    """Read a switch: a number, or in later releases also a word."""
    return value.lower() == "true" or bool(strtoll(value))


def _efa_without_peermem(process: Process) -> bool:
    return process.efa and without_peermem(process)


RULES: list[Rule] = [Switch("OFI_NCCL_DISABLE_DMABUF", boolean, NO_DMABUF, "0", _efa_without_peermem)]
