"""Mooncake's transfer engine, which moves the KV cache for SGLang and vLLM."""

from gpurdma.diagnosis.libraries.library import Library
from gpurdma.diagnosis.libraries.mooncake.advice import ADVICE
from gpurdma.diagnosis.libraries.mooncake.log import LOG

LIBRARY = Library(
    name="mooncake",
    title="Mooncake",
    advice=ADVICE,
    log=LOG,
)
