"""The settings under which kopf keeps up with thousands of objects."""

import logging
from typing import Any

import kopf

from gpurdma.kube.async_client import PAGE, watch_deadline


class _NoDiffs(kopf.DiffBaseStorage):
    """kopf deep-copies each object for a diff, even where no handler takes one."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        pass


def quieten_kopf() -> None:
    """It logs a line for each event and a traceback for each outage. A Health says what matters, once."""
    if not logging.getLogger().isEnabledFor(logging.DEBUG):
        logging.getLogger("kopf").setLevel(logging.CRITICAL + 1)


def lean_settings(seconds: int) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.posting.enabled = False
    settings.process.ultimate_exiting_timeout = None
    settings.watching.chunk_size = PAGE
    settings.watching.server_timeout = seconds
    settings.watching.client_timeout = settings.watching.inactivity_timeout = watch_deadline(seconds)
    settings.queueing.worker_limit = 64
    # A worker holds its slot while it idles, and the default would let 13 reports a second through.
    settings.queueing.idle_timeout = 0.01
    settings.networking.request_timeout = 30
    settings.networking.connect_timeout = 10
    settings.networking.error_backoffs = (0.2, 0.5, 1, 2, *[3] * 20)
    return settings
