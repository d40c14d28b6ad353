"""What all parts of the resource share: camelCase names, bounds and timestamps."""

from datetime import UTC, datetime
from enum import Enum
from functools import cache
from typing import Annotated, Any, Self, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainSerializer, WithJsonSchema
from pydantic.alias_generators import to_camel

T = TypeVar("T")


class Mark(Enum):
    """What a field's type can say of the field, beyond its values."""

    SCANNED = "A scan fills it. Any other field of a device is a probe's result."
    UNIMPORTANT = "No change of it is worth a write. It goes out with the next heartbeat."
    DRIFTING = "Only its coming and going is worth a write."
    NOISY = "A change of a few percent is not worth a write."


Scanned = Annotated[T, Mark.SCANNED]
Unimportant = Annotated[T, Mark.UNIMPORTANT]
Noisy = Annotated[T, Mark.NOISY]


def _marks(annotation: object) -> set[Mark]:
    """Find the marks in a type, also in the members of a union."""
    if isinstance(annotation, Mark):
        return {annotation}
    return {mark for part in get_args(annotation) for mark in _marks(part)}


class Model(BaseModel):
    """A part of a resource, which cannot be changed once it is made."""

    # Unknown fields are kept, so that a report from a newer version passes through whole.
    model_config = ConfigDict(
        alias_generator=to_camel,
        populate_by_name=True,
        extra="allow",
        frozen=True,
        defer_build=True,
        allow_inf_nan=False,
    )

    @classmethod
    @cache
    def marked(cls, mark: Mark) -> frozenset[str]:
        """Name the fields that have this mark."""
        fields = cls.model_fields.items()
        return frozenset(
            name for name, field in fields if mark in field.metadata or mark in _marks(field.annotation)
        )

    def but(self, **changes: object) -> Self:
        """Make a copy with these fields changed."""
        if unknown := changes.keys() - type(self).model_fields.keys():
            raise TypeError(f"{type(self).__name__} has no field {', '.join(sorted(unknown))}")
        return self.model_copy(update=changes)

    def to_json(self) -> dict[str, Any]:
        """Give the stored form, in which what is not known is absent."""
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


def at_most(**limit: int) -> Any:
    """Set a bound for the CRD alone: a bigger machine must still be readable on the command line."""
    return Field(json_schema_extra=dict(limit))


def _in_utc(moment: datetime) -> datetime:
    try:
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except OverflowError as error:
        raise ValueError("the time is out of range") from error


def format_time(moment: datetime) -> str:
    return _in_utc(moment).isoformat(timespec="seconds").replace("+00:00", "Z")


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


Time = Annotated[
    datetime,
    Mark.DRIFTING,
    AfterValidator(_in_utc),
    PlainSerializer(format_time, when_used="json"),
    WithJsonSchema({"type": "string", "format": "date-time", "maxLength": 40}),
]
Word = Annotated[str, at_most(maxLength=72)]
"""Room for the longest name of an RDMA device, 63 characters, with the number of a port."""
Line = Annotated[str, at_most(maxLength=256)]
Text = Annotated[str, at_most(maxLength=1024), Mark.DRIFTING]
"""Sentences, which may quote figures."""
Count = Annotated[int, Field(ge=0, le=1_000_000)]
