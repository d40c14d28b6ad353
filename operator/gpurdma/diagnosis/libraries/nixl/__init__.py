"""NIXL, which moves the KV cache for vLLM, SGLang and Dynamo."""

from gpurdma.diagnosis.libraries.library import Library, Signs
from gpurdma.diagnosis.libraries.nixl import backends
from gpurdma.diagnosis.libraries.nixl.log import LOG

LIBRARY = Library(
    name="nixl",
    title="NIXL",
    signs=Signs(
        command="nixl|--is-prefill-worker",
        image="nixl",
        variables=("NIXL_", "VLLM_NIXL_"),
        mapped=("libnixl",),
    ),
    runs_on=backends.runs_on,
    reads=("SGLANG_DISAGGREGATION_NIXL_BACKEND",),
    settings_from=("ucx",),
    device_map=backends.device_map,
    log=LOG,
)
