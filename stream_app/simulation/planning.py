"""How long a pool will take, found by running its own model and sampler on many simulated futures.

One slot has one line that is better than the rest, which are alike. Outcomes are taken to come soon after the page, so
early signs steer traffic about as the final rewards would. A future therefore learns each reward at once, and what
truly waits for a window's end, the verdict and the floors, is put a window later.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from stream_app.arrays import Floats, Ints
from stream_app.model.observations import Observations
from stream_app.model.pool import PoolModel
from stream_app.policy.steering import policy_of
from stream_app.settings.pool import PoolSettings, Slot
from stream_app.settings.section import Duration
from stream_app.snapshots import SCHEMA, read_weights
from stream_app.times import DAY

HORIZON_DAYS = 730
# The runs stop once this share of them has a verdict, as the slowest would take most of the time.
DECIDED = 0.8
_START = 20_454 * DAY
# Each look comes after this many times the visitors of the look before.
_GROWTH = 1.3
# A rarer outcome is simulated at this rate, with as many fewer visitors as leave the same evidence.
_LEAST_RATE = 0.1
_MOST_RUNS, _FEWEST_RUNS = 90, 8


@dataclass(frozen=True)
class Scenario:
    visitors: float
    """A day."""
    rate: float
    lines: int
    effect: float
    """How much higher the best line's rate is, as a share of `rate`."""
    window_ms: int
    holdout: float


class Forecast(NamedTuple):
    runs: int
    soon: float
    median: float
    late: float
    """The days by which a fifth, half and four fifths of the runs had a verdict. Infinite if beyond the horizon."""
    verdicts: dict[str, int]
    """How many runs ended with the "right" line, a "wrong" one, or "equal"."""
    best_share: float
    """The best line's share of the visitors until the median day, or the horizon."""


class _Future:
    def __init__(self, settings: PoolSettings) -> None:
        self._model, self._settings = PoolModel(settings), settings
        self._ids = settings.declared_lines
        self._floors: list[tuple[float, list[float]]] = []
        self.shares = np.full(len(self._ids), 1 / len(self._ids))
        self.verdict: str | None = None

    def meet(self, pages: Ints, conversions: Ints, days: Floats, rng: np.random.Generator) -> None:
        """These many visitors of each line come between the two `days`."""
        counts = np.column_stack([conversions, pages - conversions]).ravel()
        kind = np.arange(len(counts)).repeat(counts)
        time = _START + (rng.uniform(days[0], days[1], len(kind)) * DAY).astype(np.int64)
        none = np.zeros(len(kind), np.int16)
        self._model.learn(
            Observations(time, (1 - kind % 2).astype(float), none > 0, kind[:, None] // 2, self._ids, none, [{}])
        )

    def look(self, day: float, next_day: float, rng: np.random.Generator) -> None:
        head = {"kind": "weights", "schema": SCHEMA, "pool": "plan", "version": 0, "time": ""}
        weights = read_weights(head | self._model.weights_record())
        (verdict,) = weights.verdicts
        if verdict.status in ("best", "equal"):
            self.verdict = (
                "equal" if verdict.status == "equal" else "right" if verdict.lines == [self._ids[0]] else "wrong"
            )
        self._floors.append((day + self._settings.window / DAY, [line.least_share for line in weights.lines]))
        due = [floors for since, floors in self._floors if since <= (day + next_day) / 2] or [[0.0] * len(self._ids)]
        weights.lines = [
            msgspec.structs.replace(line, least_share=floor) for line, floor in zip(weights.lines, due[-1], strict=True)
        ]
        held = weights.holdout.share
        self.shares = (1 - held) * np.array(policy_of(weights).shares) + held / len(self._ids)


def forecast(scenario: Scenario, seed: int = 0) -> Forecast:
    rng, window_days = np.random.default_rng(seed), scenario.window_ms / DAY
    rate = max(scenario.rate, min(_LEAST_RATE, 0.5 / (1 + scenario.effect)))
    daily = scenario.visitors * (scenario.rate / (1 - scenario.rate)) / (rate / (1 - rate))
    rates = rate * np.append(1 + scenario.effect, np.ones(scenario.lines - 1))
    slots = {"copy": Slot(tuple(f"line-{line:04}" for line in range(scenario.lines)))}
    settings = PoolSettings(window=Duration(scenario.window_ms), reward="any", holdout=scenario.holdout, slots=slots)

    # So many visitors would measure each line to within the effect, or within what counts as equal.
    enough = scenario.lines * (1 - rate) / rate / min(max(scenario.effect, 0.05), 0.5) ** 2
    runs = int(np.clip(_MOST_RUNS / (1 + scenario.lines / 30 + enough / 40_000), _FEWEST_RUNS, _MOST_RUNS))
    futures = [_Future(settings) for _ in range(runs)]
    edges = _looks(enough / 2 / daily, max(HORIZON_DAYS - window_days, 1))
    decided_days: list[float] = []
    best_shares = []
    for look in range(1, len(edges) - 1):
        best_shares.append(np.mean([each.shares[0] for each in futures]))
        running = [each for each in futures if each.verdict is None]
        if len(running) <= (1 - DECIDED) * runs:
            break
        days = edges[look - 1 : look + 1]
        visitors = max(1, round(daily * days[1]) - round(daily * days[0]))
        pages = np.array([rng.multinomial(visitors, each.shares) for each in running])
        for future, shown, converted in zip(running, pages, _stratified(pages, rates, rng), strict=True):
            future.meet(shown, converted, days, rng)
            future.look(edges[look], edges[look + 1], rng)
        newly = sum(each.verdict is not None for each in running)
        decided_days += np.linspace(days[0], days[1], newly + 2)[1:-1].tolist()

    soon, median, late = (
        window_days + decided_days[at] if (at := math.ceil(share * runs) - 1) < len(decided_days) else math.inf
        for share in (1 - DECIDED, 0.5, DECIDED)
    )
    until = min(median, HORIZON_DAYS)
    lengths = np.diff(np.append(edges[: len(best_shares)].clip(max=until), until))
    verdicts = {name: sum(each.verdict == name for each in futures) for name in ("right", "wrong", "equal")}
    return Forecast(runs, soon, median, late, verdicts, float(lengths @ best_shares / until))


def _looks(first_day: float, last_day: float) -> Floats:
    """Day 0, the days of the looks, and one more."""
    first_day = min(first_day, last_day / 8)
    # A verdict is seldom near at first, so the first looks are further apart.
    early = first_day * 2.0 ** np.arange(3)
    count = math.ceil(math.log(last_day / (8 * first_day)) / math.log(_GROWTH)) + 1
    return np.concatenate([[0], early, np.geomspace(8 * first_day, last_day, count), [last_day * _GROWTH]])


def _stratified(pages: Ints, rates: Floats, rng: np.random.Generator) -> Ints:
    """Binomial conversions by run and line. Each run takes another rank of luck, which steadies the median."""
    runs = len(pages)
    draws = np.sort(rng.binomial(pages, rates, (runs, *pages.shape)), axis=0)
    ranks = rng.random(pages.shape).argsort(axis=0)
    conversions: Ints = np.take_along_axis(draws, ranks[None], axis=0)[0]
    return conversions
