"""aws-ofi-nccl, the plugin with which NCCL runs on libfabric."""

from gpurdma.diagnosis.libraries.aws_ofi_nccl.advice import ADVICE
from gpurdma.diagnosis.libraries.aws_ofi_nccl.log import LOG
from gpurdma.diagnosis.libraries.library import Library

LIBRARY = Library(
    name="aws-ofi-nccl",
    title="aws-ofi-nccl",
    advice=ADVICE,
    log=LOG,
)
