"""NVSHMEM, on which DeepEP runs."""

from gpurdma.diagnosis.libraries.library import Library
from gpurdma.diagnosis.libraries.nvshmem.advice import ADVICE
from gpurdma.diagnosis.libraries.nvshmem.log import LOG

LIBRARY = Library(
    name="nvshmem",
    title="NVSHMEM",
    advice=ADVICE,
    log=LOG,
)
