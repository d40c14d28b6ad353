"""NVSHMEM, on which DeepEP runs."""

from gpurdma.diagnosis.libraries.library import Library, Signs
from gpurdma.diagnosis.libraries.nvshmem import variables
from gpurdma.diagnosis.libraries.nvshmem.advice import ADVICE
from gpurdma.diagnosis.libraries.nvshmem.log import LOG

LIBRARY = Library(
    name="nvshmem",
    title="NVSHMEM",
    vendor="nvidia",
    # PyTorch loads libnvshmem_host in any case, and these only once NVSHMEM starts.
    signs=Signs(
        command=f"nvshmem(?!_)|{variables.DEEP_EP}",
        image=f"nvshmem|{variables.DEEP_EP}",
        variables=("NVSHMEM_",),
        mapped=("nvshmem_bootstrap", "nvshmem_transport"),
    ),
    runs_on=variables.runs_on,
    rules=variables.RULES,
    reads=variables.READS,
    gid_variables=[variables.GID],
    meaning=variables.setting,
    advice=ADVICE,
    log=LOG,
)
