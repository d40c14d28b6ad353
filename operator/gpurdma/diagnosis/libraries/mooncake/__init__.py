"""Mooncake's transfer engine, which moves the KV cache for SGLang and vLLM."""

from gpurdma.diagnosis.libraries.library import Library, Signs
from gpurdma.diagnosis.libraries.mooncake import variables
from gpurdma.diagnosis.libraries.mooncake.advice import ADVICE
from gpurdma.diagnosis.libraries.mooncake.log import LOG
from gpurdma.diagnosis.libraries.mooncake.map import device_map

_SGLANGS_DEFAULT = (
    r"^(?!.*(?:--disaggregation-transfer-backend|\bvllm\b|trtllm))"
    r".*?(--disaggregation-mode[= ](?:prefill|decode)|--disaggregation-ib-device)"
)
"""SGLang moves the KV cache with Mooncake unless it is told of another backend."""

LIBRARY = Library(
    name="mooncake",
    title="Mooncake",
    signs=Signs(
        command=f"mooncake|{_SGLANGS_DEFAULT}",
        image="mooncake",
        variables=("MC_", "MOONCAKE_", "VLLM_MOONCAKE_", "WITH_NVIDIA_PEERMEM"),
        mapped=("mooncake",),
    ),
    rules=variables.RULES,
    reads=variables.READS,
    gid_variables=variables.GIDS,
    meaning=variables.setting,
    advice=ADVICE,
    device_map=device_map,
    log=LOG,
)
