"""A pool's settings: `[defaults]`, overridden by `[pools.<name>]`."""

import math
from typing import Annotated, Literal

from msgspec import Meta

from stream_app import limits
from stream_app.names import name_fault
from stream_app.settings.section import Duration, Section
from stream_app.times import DAY, HOUR, SECOND, format_duration

Reward = Literal["sum", "max", "count", "any", "active_days"]


class Slot(Section):
    lines: tuple[str, ...]
    pick: Annotated[int, Meta(ge=1)] = 1


class Line(Section):
    text: str | None = None
    retired: bool = False
    pinned: bool = False


class PoolSettings(Section):
    window: Duration = Duration(14 * DAY)
    grace: Duration = Duration(HOUR)
    after: Duration = Duration(0)
    publish_every: Duration = Duration(10 * SECOND)
    reward: Reward = "sum"
    cap: float | None = None
    outcomes: Annotated[tuple[str, ...], Meta(min_length=1)] | None = None
    audience: Literal["all", "new"] = "all"
    model: Literal["adaptive", "plain"] = "adaptive"
    bleed: float = 0.998
    holdout: Annotated[float, Meta(ge=0, le=1)] = 0.05
    context: dict[str, tuple[str, ...]] = {}
    slots: dict[str, Slot] = {}
    lines: dict[str, Line] = {}
    control: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if self.window <= 0 or self.publish_every <= 0:
            raise ValueError("`window` and `publish_every` must be longer than 0s")
        if self.after >= self.window:
            raise ValueError("`after` must be less than `window`")
        if self.cap is not None and not math.isfinite(self.cap):
            raise ValueError("`cap` must be a finite number")
        if not 0.95 < self.bleed <= 1:
            raise ValueError("`bleed` must be above 0.95 and at most 1: with less, the rank stays 0 for ever")
        for name in (*self.declared_lines, *self.slots, *self.context):
            if fault := name_fault(name):
                raise ValueError(f"the name {name[:40]!r} {fault}")
        if len(self.declared_lines) > limits.LINES_PER_POOL:
            raise ValueError(f"`lines` and `slots` name over {limits.LINES_PER_POOL:,} lines")

    @property
    def declared_lines(self) -> tuple[str, ...]:
        """Empty where the pool discovers its lines."""
        return tuple(line for slot in self.slots.values() for line in slot.lines) or tuple(self.lines)

    @property
    def measure(self) -> str:
        """The settings that give a reward its meaning. Rewards of unlike measures never share a table."""
        return (
            f"reward={self.reward} window={format_duration(self.window)} after={format_duration(self.after)} "
            f"cap={self.cap} outcomes={self.outcomes and sorted(set(self.outcomes))} audience={self.audience}"
        )
