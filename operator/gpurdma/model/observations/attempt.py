"""How far a test got."""

from pydantic import Field

from gpurdma.model.base import Model, Word
from gpurdma.model.vocabulary import Mapping, Result, Route, Stage


class Attempt(Model):
    """How far one test got."""

    result: Result = Field(description="Whether the attempt worked, failed or was not made.")
    stage: Stage | None = Field(None, description="The last stage reached.")
    error: Word | None = Field(None, description="An errno, a signal, a vendor's status or a reason to skip.")
    mapping: Mapping | None = Field(
        None, description="The dma-buf mapping type of this result, where the GPU offers two."
    )


def has_worked(attempt: Attempt | None) -> bool:
    return attempt is not None and attempt.result == "ok"


class Attempts(Model):
    """One attempt for each way to register GPU memory."""

    dmabuf: Attempt | None = Field(None, description="Registered with ibv_reg_dmabuf_mr.")
    peermem: Attempt | None = Field(None, description="Registered with ibv_reg_mr.")

    @property
    def moved_bytes(self) -> bool:
        """Whether bytes arrived intact by either route."""
        attempts = (self.dmabuf, self.peermem)
        return any(attempt and attempt.result == "ok" and attempt.stage == "compare" for attempt in attempts)

    def attempt(self, route: Route) -> Attempt | None:
        return self.dmabuf if route == "dmabuf" else self.peermem
