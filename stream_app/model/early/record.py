"""What early signs add to the weights record."""

from typing import Literal

import msgspec

Trust = Literal["unknown", "foretells", "unrelated", "misleads"]


class LineEarly(msgspec.Struct, frozen=True):
    """Effects are relative, since the reward may have no size yet: 0.12 is 12% more than the mean of the slot."""

    weight: float
    """The effect on the reward that all the evidence suggests, open windows included."""
    interval: tuple[float, float]
    first_sign: float
    """The effect on the first sign of life."""
    bait: bool
    """It wins first signs, and closed windows show that the reward does not follow."""
    active: list[float | None]
    """For each span of `ages_ms`, the share of its visitors who were active in a step. Null until some are so old."""


class PoolEarly(msgspec.Struct, frozen=True):
    open: int
    """How many windows that are still running it rests on."""
    first_sign: Literal["sign_up", "activity"]
    """What the first sign of life mostly is: a first link, or an outcome in the first step."""
    trust: Trust
    """Whether the lines that won first signs went on to win the reward, in the windows that have run their length."""
    step_ms: int
    """The length of the first steps: a day, unless the window is short."""
    ages_ms: list[int]
    """The ages that bound the spans of each line's `active`, from 0 to the window."""
