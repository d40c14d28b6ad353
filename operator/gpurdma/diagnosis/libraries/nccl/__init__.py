"""NCCL, with which NVIDIA's GPUs train."""

from gpurdma.diagnosis.libraries.library import Library, Signs
from gpurdma.diagnosis.libraries.nccl import variables
from gpurdma.diagnosis.libraries.nccl.advice import ADVICE
from gpurdma.diagnosis.libraries.nccl.log import LOG

LIBRARY = Library(
    name="nccl",
    title="NCCL",
    vendor="nvidia",
    signs=Signs(command=variables.LAUNCHERS, variables=("NCCL_",), linked=("libnccl",)),
    runs_on=variables.runs_on,
    rules=variables.RULES,
    reads=variables.READS,
    gid_variables=[variables.GID],
    meaning=variables.number,
    advice=ADVICE,
    log=LOG,
)
