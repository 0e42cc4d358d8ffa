"""One snapshot, laid out for quick draws.

Each slot takes its lines with the highest `score + spread * noise`. The noise comes from the visitor and the
line's id alone, so a new snapshot changes a visitor's page only if it changes the order of those values.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from functools import cache, cached_property
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest, xxh3_128_intdigest, xxh32_hexdigest

from stream_app.names import Spellings, composed
from stream_app.snapshots import Line, Weights
from stream_app.times import DAY

Floats = NDArray[np.float64]

_NOISE_BITS = 16
_NOISE_SHIFT = np.uint64(64 - _NOISE_BITS)
_PLAIN_EXPLORATION = 0.5
# Added to a noise, this still tells one noise from another, and the product lies above any finite score.
_LIFT, _SCALE = 8, 1e300
_WINDOW_IF_UNSTATED = 14 * DAY


class Odds(NamedTuple):
    """By live line. A line that must be shown has an infinite score."""

    score: Floats
    spread: Floats
    bar: Floats | None = None
    """A line whose noise is above this beats any finite score, which gives it its least share."""
    page: list[str] | None = None
    """If set, the page itself. The scores then only fill in for lines of it that are not eligible."""


class Plan:
    def __init__(self, weights: Weights) -> None:
        self.pool, self.version, self.time = weights.pool, weights.version, weights.time
        self.seed = xxh3_64_intdigest(weights.pool.encode(), weights.salt)
        self.window_ms = weights.window_ms or _WINDOW_IF_UNSTATED
        self.is_shipped = bool(weights.ship)
        self.holdout = 0 if weights.ship else weights.holdout.share
        self.uniform_share = weights.uniform_share
        self.slot_names = [slot.name for slot in weights.slots if slot.name is not None]
        self.slot_of = {line.id: line.slot for line in weights.lines}
        self.text = {line.id: line.text for line in weights.lines}

        numbers = {slot.name: number for number, slot in enumerate(weights.slots)}
        places = [at for at, line in enumerate(weights.lines) if not line.retired and line.slot in numbers]
        live = [weights.lines[at] for at in places]
        self.ids = [line.id for line in live]
        # A pool that discovers its lines may not have seen those that its settings name.
        unseen = [line for line in (*(weights.holdout.control or ()), *(weights.ship or ())) if line not in self.text]
        self.order = {line: at for at, line in enumerate(dict.fromkeys(self.ids + unseen))}
        """Every line that a page may have, with its place among them."""
        self.fixed = set(weights.ship or (line.id for line in live if line.pinned))
        """The lines that take the place of kept ones."""

        self._keys = np.array([xxh3_64_intdigest(line.encode()) | 1 for line in self.ids], np.uint64)
        self._slot = np.array([numbers[line.slot] for line in live], np.int16)
        self._picks = np.array([slot.pick for slot in weights.slots], np.intp)
        # Where the picked lines stand, once all are sorted by slot and then by rising value.
        slots = np.sort(self._slot)
        from_top = slots.searchsorted(slots, "right") - np.arange(len(slots))
        self._picked = np.flatnonzero(from_top <= self._picks[slots])
        self._noise = _normal_quantiles()

        self.variates: list[tuple[str, list[str]]] = []
        self.segments: dict[tuple[str, ...], Odds] = {}
        if weights.ship:
            self.shared = self.uniform = self.held_out = self._always(weights.ship)
            return
        pins, bar = np.array([np.inf if line.pinned else 0 for line in live]), self._bars(live)
        score, spread = np.array([_odds(line, weights) for line in weights.lines], float).reshape(-1, 2).T
        self.shared, self.uniform = Odds(score[places] + pins, spread[places], bar), Odds(pins, np.ones(len(live)))
        self.held_out = self._always(control) if (control := weights.holdout.control) else self.uniform
        if segments := weights.segments:
            self.variates = [(name, weights.context[name]) for name in segments.variates]
            for group in segments.groups:
                score[segments.lines], spread[segments.lines] = group.score, group.spread
                self.segments[tuple(group.values)] = Odds(score[places] + pins, spread[places], bar)

    @cached_property
    def code_of(self) -> dict[str, str]:
        """What stands for each line in a token. In another pool, or after a reset, a code stands for nothing."""
        return {line: xxh32_hexdigest(f"{self.seed} {line}".encode()) for line in self.order}

    @cached_property
    def line_of(self) -> dict[str, str]:
        return {code: line for line, code in self.code_of.items()}

    @cached_property
    def _spellings(self) -> list[tuple[str, Spellings]]:
        return [(name, Spellings({*known} - {"other"})) for name, known in self.variates]

    def odds(self, context: Mapping[str, Any]) -> Odds:
        if not self.segments:
            return self.shared
        values = tuple(
            ((value := context.get(name)) is not None and spellings.find(as_name(value))) or "other"
            for name, spellings in self._spellings
        )
        return self.segments.get(values, self.shared)

    def choose(self, odds: Odds, key: int, eligible: Set[str] | None) -> list[str]:
        if page := fixed_page(odds, eligible):
            return list(page)
        values, ids = self._values(odds, np.uint64(key)), self.ids
        if eligible is not None:
            values[[at for at, line in enumerate(ids) if line not in eligible]] = -np.inf
        picked = sorted(np.lexsort((values, self._slot)).take(self._picked).tolist())
        return [ids[at] for at in picked if eligible is None or ids[at] in eligible]

    def twin(self, odds: Odds, key: int, eligible: Set[str] | None) -> list[str]:
        """What some other visitor would get in this one's place. model/losses.py says what it is for."""
        return self.choose(odds, xxh3_64_intdigest(key.to_bytes(8)), eligible)

    def choose_many(self, odds: Odds, keys: NDArray[np.uint64], eligible: Set[str] | None) -> NDArray[np.intp]:
        """What `choose` gives for each key, as a row of places in `order`."""
        if page := fixed_page(odds, eligible):
            return np.tile([self.order[line] for line in page], (len(keys), 1))
        values = self._values(odds, keys[:, None])
        allowed = np.array([eligible is None or line in eligible for line in self.ids], bool)
        picked = []
        for slot, pick in enumerate(self._picks.tolist()):
            # Reversed, so that a tie goes to the later line, as in `choose`.
            lines = np.flatnonzero(allowed & (self._slot == slot))[::-1]
            rivals = values[:, lines]
            for _ in range(min(pick, len(lines))):
                best = rivals.argmax(axis=1)
                picked.append(lines[best])
                rivals[np.arange(len(keys)), best] = -np.inf
        return np.sort(np.array(picked, np.intp).reshape(len(picked), len(keys)).T)

    def prefer(self, wanted: Iterable[str], drawn: list[str]) -> list[str]:
        """A page with as many lines in each slot as `drawn`, which has the `wanted` lines as far as they fit."""
        room, page = Counter(map(self.slot_of.get, drawn)), []
        for line in dict.fromkeys([*wanted, *drawn]):
            if room[slot := self.slot_of.get(line)]:
                room[slot] -= 1
                page.append(line)
        return sorted(page, key=self.order.__getitem__)

    def _values(self, odds: Odds, keys: np.uint64 | NDArray[np.uint64]) -> Floats:
        noise: Floats = self._noise.take((self._keys * keys >> _NOISE_SHIFT).view(np.int64))
        values = noise * odds.spread
        values += odds.score
        if odds.bar is not None and np.count_nonzero(lucky := noise > odds.bar):
            values[lucky] = (noise[lucky] + _LIFT) * _SCALE
        return values

    def _always(self, lines: list[str]) -> Odds:
        page = sorted((line for line in lines if line in self.order), key=self.order.__getitem__)
        return Odds(np.where(np.isin(self.ids, page), np.inf, 0), np.ones(len(self.ids)), page=page)

    def _bars(self, live: list[Line]) -> Floats | None:
        shares = np.array([0 if line.pinned else line.least_share for line in live], float)
        below = np.concatenate([[-np.inf], self._noise])
        return below[len(self._noise) - np.ceil(shares * len(self._noise)).astype(np.intp)] if shares.any() else None


def bits_of(visitor: str, seed: int) -> int:
    """128 random bits. The lowest 64 are the visitor's key."""
    return xxh3_128_intdigest(visitor.encode(errors="surrogatepass"), seed)


def fixed_page(odds: Odds, eligible: Set[str] | None) -> list[str] | None:
    return odds.page if odds.page and (eligible is None or all(line in eligible for line in odds.page)) else None


def as_name(value: object) -> str:
    """An id or a context value, as intake reads it."""
    return composed(str(value).lower() if isinstance(value, bool) else str(value))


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
