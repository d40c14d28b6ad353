"""libfabric, through which every library reaches EFA."""

from gpurdma.diagnosis.libraries.libfabric.advice import ADVICE
from gpurdma.diagnosis.libraries.libfabric.log import LOG
from gpurdma.diagnosis.libraries.library import Library

LIBRARY = Library(
    name="libfabric",
    title="libfabric",
    advice=ADVICE,
    log=LOG,
)
