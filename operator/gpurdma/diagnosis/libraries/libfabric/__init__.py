"""libfabric, through which every library reaches EFA."""

from gpurdma.diagnosis.libraries.libfabric import variables
from gpurdma.diagnosis.libraries.libfabric.advice import ADVICE
from gpurdma.diagnosis.libraries.libfabric.log import LOG
from gpurdma.diagnosis.libraries.library import Library, Signs

LIBRARY = Library(
    name="libfabric",
    title="libfabric",
    signs=Signs(command=r"\bfi_(?:pingpong|rdm|rma)", mapped=("libfabric",), serves_launchers=True),
    rules=variables.RULES,
    reads=variables.READS,
    meaning=variables.boolean,
    advice=ADVICE,
    log=LOG,
)
