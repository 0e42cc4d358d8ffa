"""One snapshot, laid out for quick draws.

Each slot takes its lines with the highest `score + spread * noise`. The noise comes from the visitor and the
line's id alone, so a new snapshot changes a visitor's page only if it changes the order of those values.
"""

import unicodedata
from collections.abc import Container, Mapping
from functools import cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from stream_app.client.record import Line, Weights

Floats = NDArray[np.float64]

# This share of visitors gets a uniform page, so that every live line keeps some chance.
FLOOR = 0.005
_NOISE_BITS = 16
_NOISE_SHIFT = np.uint64(64 - _NOISE_BITS)
_PLAIN_EXPLORATION = 0.5


class Odds(NamedTuple):
    """By live line. A line that must be shown has an infinite score."""

    score: Floats
    spread: Floats


class Plan:
    def __init__(self, weights: Weights) -> None:
        self.pool, self.version, self.time = weights.pool, weights.version, weights.time
        self.seed = xxh3_64_intdigest(weights.pool.encode())
        self.holdout = weights.holdout.share
        self.slot_names = [slot.name for slot in weights.slots if slot.name is not None]
        self.slot_of = {line.id: line.slot for line in weights.lines}
        self.text = {line.id: line.text for line in weights.lines}

        numbers = {slot.name: number for number, slot in enumerate(weights.slots)}
        places = [at for at, line in enumerate(weights.lines) if not line.retired and line.slot in numbers]
        live = [weights.lines[at] for at in places]
        self.ids = [line.id for line in live]
        self._keys = np.array([xxh3_64_intdigest(line.encode()) | 1 for line in self.ids], np.uint64)
        self._slot = np.array([numbers[line.slot] for line in live], np.int16)
        # Where the picked lines stand, once all are sorted by slot and then by rising value.
        slots = np.sort(self._slot)
        from_top = slots.searchsorted(slots, "right") - np.arange(len(slots))
        self._picked = np.flatnonzero(from_top <= np.array([slot.pick for slot in weights.slots], np.intp)[slots])

        pins = np.array([np.inf if line.pinned else 0 for line in live])
        score, spread = np.array([_odds(line, weights) for line in weights.lines], float).reshape(-1, 2).T
        self._shared, self.uniform = Odds(score[places] + pins, spread[places]), Odds(pins, np.ones(len(live)))
        self._variates: list[tuple[str, frozenset[str]]] = []
        self._segments: dict[tuple[str, ...], Odds] = {}
        if segments := weights.segments:
            self._variates = [(name, frozenset(weights.context[name])) for name in segments.variates]
            for group in segments.groups:
                score[segments.lines], spread[segments.lines] = group.score, group.spread
                self._segments[group.values] = Odds(score[places] + pins, spread[places])

        self.control, self.held_out = None, self.uniform
        if control := weights.holdout.control:
            order = {line: at for at, line in enumerate(self.slot_of)}
            self.control = sorted(control, key=lambda line: order.get(line, len(order)))
            self.held_out = Odds(np.where(np.isin(self.ids, control), np.inf, 0), self.uniform.spread)
        self._noise = _normal_quantiles()

    def odds(self, context: Mapping[str, Any]) -> Odds:
        if not self._segments:
            return self._shared
        values = tuple(
            text if (text := as_name(context.get(name))) in known else "other" for name, known in self._variates
        )
        return self._segments.get(values, self._shared)

    def choose(self, odds: Odds, key: int, eligible: Container[str] | None) -> list[str]:
        """`key` is 64 random bits of the visitor's."""
        values = self._noise.take((self._keys * np.uint64(key) >> _NOISE_SHIFT).view(np.int64))
        values *= odds.spread
        values += odds.score
        ids = self.ids
        if eligible is not None:
            values[[at for at, line in enumerate(ids) if line not in eligible]] = -np.inf
        picked = sorted(np.lexsort((values, self._slot)).take(self._picked).tolist())
        return [ids[at] for at in picked if eligible is None or ids[at] in eligible]


def as_name(value: object) -> str:
    """An id or a context value, as intake reads it."""
    return unicodedata.normalize("NFC", str(value).lower() if isinstance(value, bool) else str(value))


def _odds(line: Line, weights: Weights) -> tuple[float, float]:
    if line.score is not None and line.spread is not None:
        return line.score, line.spread
    # The plain model gives no measure of doubt, so it is taken from how often the line was shown.
    shown = max(line.share, 0) * weights.effective_observations
    return line.weight, _PLAIN_EXPLORATION * weights.sd_reward / (1 + shown) ** 0.5 or 1


@cache
def _normal_quantiles() -> Floats:
    count = 1 << _NOISE_BITS
    lower = np.array(list(map(NormalDist().inv_cdf, ((np.arange(count // 2) + 0.5) / count).tolist())))
    return np.concatenate([lower, -lower[::-1]])
