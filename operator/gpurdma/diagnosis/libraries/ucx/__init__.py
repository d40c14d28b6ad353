"""UCX, on which NIXL and most MPIs run."""

from gpurdma.diagnosis.libraries.library import Library
from gpurdma.diagnosis.libraries.ucx.advice import ADVICE

LIBRARY = Library(
    name="ucx",
    title="UCX",
    advice=ADVICE,
)
