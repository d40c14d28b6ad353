"""RCCL, which is NCCL for AMD's GPUs."""

from gpurdma.diagnosis.libraries.library import Library, Signs
from gpurdma.diagnosis.libraries.nccl import variables
from gpurdma.diagnosis.libraries.rccl.advice import ADVICE
from gpurdma.diagnosis.libraries.rccl.log import LOG

LIBRARY = Library(
    name="rccl",
    title="RCCL",
    vendor="amd",
    signs=Signs(command=variables.LAUNCHERS, variables=("NCCL_", "RCCL_"), linked=("librccl",)),
    runs_on=variables.runs_on,
    rules=variables.RULES,
    reads=variables.READS,
    gid_variables=[variables.GID],
    meaning=variables.number,
    advice=ADVICE,
    log=LOG,
)
