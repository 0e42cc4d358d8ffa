"""A metric's figures with their unit, all to the same number of digits so that a column can be read down."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from stream_app.snapshots import Measure, Weights

_MOST_DIGITS = 12


class Unit(NamedTuple):
    kind: str
    """A `Measure.unit`."""
    who: str
    """Either "visitor" or "account"."""
    digits: int
    currency: str = ""

    @property
    def heading(self) -> str:
        """For a column of levels."""
        names = {"rate": "Rate", "value": "Value per {}", "outcomes": "Outcomes per {}", "active_days": "Active days"}
        return names[self.kind].format(self.who)

    @property
    def name(self) -> str:
        """What a difference is counted in."""
        names = {"rate": "points", "value": "per {}", "outcomes": "outcomes per {}", "active_days": "active days"}
        return names[self.kind].format(self.who)

    def level(self, value: float) -> str:
        return self._number(value) + ("%" if self.kind == "rate" else "")

    def levels(self, interval: Sequence[float]) -> str:
        return " to ".join(map(self.level, interval))

    def change(self, value: float) -> str:
        return self._number(value, "+")

    def changes(self, interval: Sequence[float]) -> str:
        return " to ".join(map(self.change, interval))

    def _number(self, value: float, sign: str = "") -> str:
        number = f"{100 * value if self.kind == 'rate' else value:{sign}z,.{self.digits}f}"
        if self.currency.isalpha():
            return f"{number} {self.currency}"
        return re.sub(r"(?=\d)", lambda _: self.currency, number, count=1)


def goal_unit(weights: Weights) -> Unit:
    effects = (bound for line in weights.lines if line.tried for bound in line.interval or [line.weight])
    return _unit(weights, weights.measure, weights.mean_reward, effects)


def metric_unit(weights: Weights, name: str) -> Unit:
    watched = [line.watch[name] for line in weights.lines if line.tried and name in line.watch]
    effects = (bound for effect in watched for bound in effect.interval or [effect.weight])
    return _unit(weights, weights.watch[name].measure, weights.watch[name].mean, effects)


def who_counts(weights: Weights) -> str:
    return "account" if weights.unit == "account" else "visitor"


def _unit(weights: Weights, measure: Measure | None, mean: float, effects: Iterable[float]) -> Unit:
    """With enough digits for three of the mean, or a rate's two, and for two of the largest effect."""
    kind = measure.unit if measure else "value"
    factor, of_mean, fewest = (100, 2, 1) if kind == "rate" else (1, 3, 0)
    sizes = ((abs(mean), of_mean), (max(map(abs, effects), default=0), 2))
    digits = max([fewest, *(wanted - 1 - math.floor(math.log10(factor * size)) for size, wanted in sizes if size)])
    currency = measure.currency or "" if measure and kind == "value" else ""
    # Money is never written to one decimal place.
    return Unit(kind, who_counts(weights), min(digits + (bool(currency) and digits == 1), _MOST_DIGITS), currency)
