"""The parts of a weights record that a sampler reads."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec

from stream_app.errors import InputError

SCHEMA = 1


class Line(msgspec.Struct):
    id: str
    weight: float
    share: float
    slot: str | None = None
    text: str | None = None
    retired: bool = False
    pinned: bool = False
    score: float | None = None
    spread: float | None = None


class Slot(msgspec.Struct):
    name: str | None
    pick: Annotated[int, msgspec.Meta(ge=1)]


class Holdout(msgspec.Struct):
    share: float
    control: list[str] | None = None


class Group(msgspec.Struct):
    values: tuple[str, ...]
    score: list[float]
    spread: list[float]


class Segments(msgspec.Struct):
    variates: list[str]
    lines: list[int]
    groups: list[Group]


class Weights(msgspec.Struct):
    pool: str
    version: int
    time: str
    effective_observations: float
    sd_reward: float
    lines: list[Line]
    slots: list[Slot]
    context: dict[str, list[str]]
    holdout: Holdout
    segments: Segments | None = None


def read_weights(record: Mapping[str, Any]) -> Weights:
    if not isinstance(record, Mapping) or record.get("kind") != "weights":
        raise InputError('a sampler needs a pool\'s weights record, which has "kind": "weights"')
    if (schema := record.get("schema")) != SCHEMA:
        raise InputError(
            f"the weights record has schema {schema!r}, and this release reads {SCHEMA}; upgrade stream-app"
        )
    try:
        weights = msgspec.convert(record, Weights)
    except msgspec.ValidationError as error:
        raise InputError(f"the weights record is damaged: {error}") from None
    if (segments := weights.segments) and not (
        all(0 <= line < len(weights.lines) for line in segments.lines)
        and all(len(group.score) == len(group.spread) == len(segments.lines) for group in segments.groups)
        and all(variate in weights.context for variate in segments.variates)
    ):
        raise InputError("the weights record is damaged: its `segments` do not fit its `lines` and `context`")
    return weights
