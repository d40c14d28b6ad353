"""NIXL, which moves the KV cache for vLLM, SGLang and Dynamo."""

from gpurdma.diagnosis.libraries.library import Library

LIBRARY = Library(
    name="nixl",
    title="NIXL",
)
