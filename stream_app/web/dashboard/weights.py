"""The parts of a weights record that the dashboard shows."""

from datetime import date

import msgspec

from stream_app.stages.learn import SCHEMA
from stream_app.web.overview import read_record


class Line(msgspec.Struct):
    id: str
    slot: str | None = None
    text: str | None = None
    weight: float = 0.0
    interval: tuple[float, float] | None = None
    p_best: float | None = None
    share: float = 0.0
    shown: int = 0
    retired: bool = False
    pinned: bool = False


class Lift(msgspec.Struct):
    baseline: str = "uniform"
    holdout_observations: int = 0
    difference: float = 0.0
    interval: tuple[float, float] | None = None
    relative: float | None = None
    relative_interval: tuple[float, float] | None = None

    @property
    def sign(self) -> int:
        """0 while the interval includes no change."""
        low, high = self.interval or (0, 0)
        return (low > 0) - (high < 0)


class History(msgspec.Struct):
    dates: list[date] = []
    shares: list[list[float]] = []
    """In the order of the record's lines."""


class Holdout(msgspec.Struct):
    share: float = 0.0
    observed: float | None = None
    observed_of: int = 0


class Weights(msgspec.Struct):
    observations: int = 0
    mean_reward: float = 0.0
    sd_reward: float = 0.0
    lines: list[Line] = []
    lift: Lift = msgspec.field(default_factory=Lift)
    holdout: Holdout = msgspec.field(default_factory=Holdout)
    history: History = msgspec.field(default_factory=History)
    excluded: list[date] = []
    too_old_to_exclude: list[date] = []
    outliers: int = 0

    def slots(self) -> dict[str | None, list[Line]]:
        """Each best first, with its retired lines last."""
        slots: dict[str | None, list[Line]] = {}
        for line in self.lines:
            slots.setdefault(line.slot, []).append(line)
        for lines in slots.values():
            lines.sort(key=lambda line: (line.retired, -line.weight))
        return slots


def read_weights(record: bytes) -> Weights:
    return read_record(record, Weights, "weights", SCHEMA)
