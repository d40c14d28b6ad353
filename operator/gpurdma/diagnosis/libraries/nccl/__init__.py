"""NCCL, with which NVIDIA's GPUs train."""

from gpurdma.diagnosis.libraries.library import Library
from gpurdma.diagnosis.libraries.nccl.advice import ADVICE
from gpurdma.diagnosis.libraries.nccl.log import LOG

LIBRARY = Library(
    name="nccl",
    title="NCCL",
    advice=ADVICE,
    log=LOG,
)
