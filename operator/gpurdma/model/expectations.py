"""What the user says that a node should have. It catches what all of a node's devices have wrong alike."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, ValidationError

from gpurdma.model.base import Model
from gpurdma.model.vocabulary import Distance

_IN_RANGE = Field(ge=1, le=1_000_000)
_Count = Annotated[int, _IN_RANGE]
_Rate = _Count | Annotated[float, _IN_RANGE]


class Expect(Model):
    """What a node is expected to have. Every number is a minimum."""

    model_config = ConfigDict(allow_inf_nan=False)

    path: Literal["dmabuf", "peermem"] | None = Field(None, description="A path that must pass on every GPU.")
    gpus: _Count | None = Field(None, description="The least number of GPUs.")
    rails_per_gpu: _Count | None = Field(None, description="The least number of active rails of each GPU.")
    gbps: _Rate | None = Field(None, description="The least port rate of each rail.")
    bandwidth_gbps: _Rate | None = Field(
        None, description="The least measured rate of each rail, in both directions."
    )
    distance: Distance | None = Field(None, description="The farthest that a rail may be from its GPU.")


KEYS = [field.alias or name for name, field in Expect.model_fields.items()]


def parse_expect(text: str) -> Expect:
    """Read "gpus=8,gbps=400". Raises ValueError with a sentence for the user."""
    values: dict[str, str] = {}
    for part in filter(None, map(str.strip, text.split(","))):
        key, _, value = map(str.strip, part.partition("="))
        if key not in KEYS:
            raise ValueError(f"{key!r} is no expectation. Write KEY=VALUE with one of {', '.join(KEYS)}.")
        if values.setdefault(key, value) != value:
            raise ValueError(f"{key} is given twice, as {values[key]!r} and as {value!r}.")
    try:
        return Expect.model_validate(values)
    except ValidationError as error:
        last = error.errors()[-1]
        key = str(last["loc"][0])
        raise ValueError(f"{key} cannot be {values[key]!r}. {last['msg']}.") from error
