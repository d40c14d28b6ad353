"""Saved reports of imagined nodes."""

import json

from gpurdma.model.resource import Capability, Status
from tests.lab.reports import changed, failed, healthy

AMD_DMABUF_ONLY = changed(healthy(), gpu={"vendor": "amd"}, pair={"peermem": failed("register", "EFAULT")})


def saved(*statuses: Status | None) -> str:
    """The JSON of one report or of a List. The nodes are gpu-0, gpu-1 and so on."""
    items = [
        Capability(metadata={"name": f"gpu-{n}"}, status=status).to_json()
        for n, status in enumerate(statuses)
    ]
    return json.dumps(items[0] if len(items) == 1 else {"apiVersion": "v1", "kind": "List", "items": items})
