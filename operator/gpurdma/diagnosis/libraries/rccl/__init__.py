"""RCCL, which is NCCL for AMD's GPUs."""

from gpurdma.diagnosis.libraries.library import Library
from gpurdma.diagnosis.libraries.rccl.advice import ADVICE
from gpurdma.diagnosis.libraries.rccl.log import LOG

LIBRARY = Library(
    name="rccl",
    title="RCCL",
    advice=ADVICE,
    log=LOG,
)
