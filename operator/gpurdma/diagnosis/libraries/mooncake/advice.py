"""What to set for Mooncake, where its defaults go wrong."""

from gpurdma.diagnosis.libraries.row import BEST_GID, HOST_GID, Row

ADVICE = [
    Row("mooncake", "all", "capable stray-nics !efa",
        "It uses all NICs evenly, so the farthest sets the pace. Give each GPU its own rails: {rails_by_gpu}."),
    Row("mooncake", "all", "capable gid", BEST_GID, {"MC_GID_INDEX": "{gid}"}, host_only=HOST_GID),
]  # fmt: skip
