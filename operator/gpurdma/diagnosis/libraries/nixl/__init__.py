"""NIXL, which moves the KV cache for vLLM, SGLang and Dynamo."""

from gpurdma.diagnosis.libraries.library import Library
from gpurdma.diagnosis.libraries.nixl.log import LOG

LIBRARY = Library(
    name="nixl",
    title="NIXL",
    log=LOG,
)
