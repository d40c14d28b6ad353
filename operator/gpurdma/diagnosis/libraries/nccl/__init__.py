"""NCCL, with which NVIDIA's GPUs train."""

from gpurdma.diagnosis.libraries.library import Library
from gpurdma.diagnosis.libraries.nccl.advice import ADVICE

LIBRARY = Library(
    name="nccl",
    title="NCCL",
    advice=ADVICE,
)
