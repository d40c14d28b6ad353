"""aws-ofi-nccl, the plugin with which NCCL runs on libfabric."""

from gpurdma.diagnosis.libraries.aws_ofi_nccl import variables
from gpurdma.diagnosis.libraries.aws_ofi_nccl.advice import ADVICE
from gpurdma.diagnosis.libraries.aws_ofi_nccl.log import LOG
from gpurdma.diagnosis.libraries.library import Library

LIBRARY = Library(
    name="aws-ofi-nccl",
    title="aws-ofi-nccl",
    runs_on=lambda _: ["libfabric"],
    rules=variables.RULES,
    meaning=variables.boolean,
    advice=ADVICE,
    settings_from=("libfabric",),
    log=LOG,
)
