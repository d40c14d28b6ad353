"""A PCIe link."""

from pydantic import Field

from gpurdma.model.base import Model, Word


class Link(Model):
    """A PCIe link that runs below what both of its ends can do."""

    port: Word | None = Field(None, description="The bridge at its upper end.")
    speed: float = Field(description="Negotiated speed of a lane, in GT/s.")
    width: int = Field(description="Negotiated number of lanes.")
    max_speed: float = Field(description="The speed that the device supports, in GT/s.")
    max_width: int = Field(description="The number of lanes that the device supports.")
