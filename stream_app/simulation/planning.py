"""How long a pool will take, found by running its own model and sampler on many simulated futures.

One slot has one line that is better than the rest, which are alike, and one of those is the control.
Outcomes are taken to come soon after the page, so early signs steer traffic about as the final rewards would. A future
therefore learns each reward at once, and what truly waits for a window's end, the verdict and the floors, is put a
window later.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from stream_app.arrays import Floats, Ints
from stream_app.model.decisions.week import WEEK
from stream_app.model.observations import Observations
from stream_app.model.pool import PoolModel
from stream_app.model.priors import PRIORS
from stream_app.policy.steering import policy_of
from stream_app.settings.pool import PoolSettings, Slot
from stream_app.settings.section import Duration
from stream_app.snapshots import WEIGHTS_SCHEMA, read_weights
from stream_app.times import DAY

Aim = Literal["earn", "decide"]
MOST_DAYS = 730
# The runs stop once this share of them has a verdict, as the slowest would take most of the time.
DECIDED, _ALL_BUT_A_FEW = 0.8, 0.95
_START = 20_454 * DAY
# Each look comes after this many times the visitors of the look before.
_GROWTH = 1.4
# A rarer outcome is simulated at this rate, with as many fewer visitors as leave the same evidence.
_LEAST_RATE = 0.1
_MOST_RUNS, _FEWEST_RUNS = 60, 8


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
    """Of one aim. A run ships its leader at its verdict."""

    verdicts: dict[str, int]
    """How many runs ended with the "right" line, a "wrong" one, or "equal"."""
    days: Floats
    """Of each run's verdict, soonest first. Infinite for one that has none while the runs last."""
    edges: Floats
    shares: Floats
    """The best line's share of the visitors, by run and by stretch between two `edges`."""

    def day_by_which(self, share: float) -> float:
        """So many of the runs had a verdict."""
        return float(self.days[math.ceil(share * len(self.days)) - 1])

    def chance_by(self, day: float) -> float:
        return float(np.mean(self.days <= day))

    def best_share_until(self, day: float) -> float:
        return float(self.shares.mean(axis=0) @ np.diff(self.edges.clip(max=day)) / day)


class _Future:
    """Its first line is the best, and its last is the control."""

    def __init__(self, settings: PoolSettings) -> None:
        self._model, self._settings, self._ids = PoolModel(settings), settings, settings.declared_lines
        self._floors: list[tuple[float, list[float]]] = []
        self._drawn = np.full(len(self._ids), 1 / len(self._ids))
        self.verdict: str | None = None
        self.has_best_ahead = False

    @property
    def shares(self) -> Floats:
        """Of each line outside the holdout, and then of the holdout."""
        return np.append((1 - self._settings.holdout) * self._drawn, self._settings.holdout)

    def meet(self, pages: Ints, conversions: Ints, days: Floats, rng: np.random.Generator) -> None:
        """These many visitors, as in `shares`, come between the two `days`."""
        counts, lines = np.column_stack([conversions, pages - conversions]).ravel(), len(self._ids)
        group, missed = np.divmod(np.arange(len(counts)).repeat(counts), 2)
        time = _START + (rng.uniform(days[0], days[1], len(group)) * DAY).astype(np.int64)
        columns = time, 1.0 - missed, group == lines, np.minimum(group, lines - 1)[:, None]
        propensities = np.append(self._drawn, 1)[group, None]
        self._model.learn(Observations(*columns, self._ids, 0 * group, [{}], propensities=propensities))

    def look(self, day: float, next_day: float) -> None:
        head = {"kind": "weights", "schema": WEIGHTS_SCHEMA, "pool": "plan", "version": 0, "time": ""}
        weights = read_weights(head | self._model.weights_record())
        (verdict,) = weights.verdicts
        self.has_best_ahead = verdict.lines == [self._ids[0]]
        if verdict.status in ("best", "better", "equal"):
            self.verdict = "equal" if verdict.status == "equal" else "right" if self.has_best_ahead else "wrong"
        self._floors.append((day + self._settings.window / DAY, [line.least_share for line in weights.lines]))
        midway, lines = (day + next_day) / 2, len(self._ids)
        due = [floors for since, floors in self._floors if since <= midway]
        # Until a window has ended, only the aim and the first week set a floor.
        at_first = 1.0 if self._settings.aim == "decide" else PRIORS.first_week_share * (midway < WEEK)
        for line, floor in zip(weights.lines, due[-1] if due else [at_first / lines] * lines, strict=True):
            line.least_share = floor
        self._drawn = np.array(policy_of(weights).shares)
        self._drawn /= self._drawn.sum()


def forecast(scenario: Scenario, aim: Aim, horizon_days: float = 0, seed: int = 0) -> Forecast:
    """The runs last until most have a verdict, and at least to the horizon."""
    rng, window_days = np.random.default_rng(seed), scenario.window_ms / DAY
    rate = max(scenario.rate, min(_LEAST_RATE, 0.5 / (1 + scenario.effect)))
    daily = scenario.visitors * (scenario.rate / (1 - scenario.rate)) / (rate / (1 - rate))
    rates = rate * np.append(1 + scenario.effect, np.ones(scenario.lines))
    lines = tuple(f"line-{line:04}" for line in range(scenario.lines))
    goal = PoolSettings(window=Duration(scenario.window_ms), reward="any", slots={"copy": Slot(lines)})
    settings = msgspec.structs.replace(goal, holdout=scenario.holdout, control=lines[-1:], aim=aim)

    # So many visitors would measure each line to within the effect, or within what counts as equal.
    enough = scenario.lines * (1 - rate) / rate / min(max(scenario.effect, 0.05), 0.5) ** 2
    runs = int(np.clip(_MOST_RUNS / (1 + scenario.lines / 30 + enough / 40_000), _FEWEST_RUNS, _MOST_RUNS))
    futures = [_Future(settings) for _ in range(runs)]
    edges = _looks(enough / 2 / daily, max(MOST_DAYS - window_days, 1))
    verdict_days, best_shares = np.full(runs, np.inf), []
    for look in range(1, len(edges) - 1):
        best_shares.append([each.shares[0] for each in futures])
        running, days = np.isinf(verdict_days).nonzero()[0], edges[look - 1 : look + 1]
        if len(running) <= (1 - (_ALL_BUT_A_FEW if days[0] + window_days < horizon_days else DECIDED)) * runs:
            break
        visitors = max(1, round(daily * days[1]) - round(daily * days[0]))
        pages = np.array([rng.multinomial(visitors, futures[run].shares) for run in running])
        for run, shown, converted in zip(running, pages, _stratified(pages, rates, rng), strict=True):
            futures[run].meet(shown, converted, days, rng)
            futures[run].look(edges[look], edges[look + 1])
        newly = [run for run in running if futures[run].verdict]
        verdict_days[newly] = np.linspace(days[0], days[1], len(newly) + 2)[1:-1]

    verdict_days = window_days + np.maximum(verdict_days, WEEK - 1)
    # A stretch ends at each verdict too, so that a run's share can change there.
    stretches = np.unique([*edges[: len(best_shares)], *verdict_days[np.isfinite(verdict_days)], MOST_DAYS + WEEK])
    testing = np.array(best_shares).T[:, edges[: len(best_shares)].searchsorted(stretches[:-1], "right") - 1]
    shipped = np.array([[each.has_best_ahead] for each in futures])
    shares = np.where(stretches[:-1] >= verdict_days[:, None], shipped, testing)
    verdicts = {name: sum(each.verdict == name for each in futures) for name in ("right", "wrong", "equal")}
    return Forecast(verdicts, np.sort(verdict_days), stretches, shares)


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
