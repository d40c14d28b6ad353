"""UCX, on which NIXL and most MPIs run."""

from gpurdma.diagnosis.libraries.library import Library
from gpurdma.diagnosis.libraries.ucx.advice import ADVICE
from gpurdma.diagnosis.libraries.ucx.log import LOG

LIBRARY = Library(
    name="ucx",
    title="UCX",
    advice=ADVICE,
    log=LOG,
)
