"""What another policy would have earned, by inverse propensity weighting.

A trial *matches* if it showed the policy's lines, in every slot that its visitor reached. It then stands for 1 / p
visitors, where p is the product of those lines' propensities. The product is exact across slots, but not for two picks
of one slot, and a rare page may have no match for weeks. So the weights are post-stratified: trials are grouped by the
policy's page, the context and the eligible lines, each group is cut into blocks in the order of time, and each block's
matches are scaled to stand for just that block. The base rate moves within a block too, so each match is measured
against the run of trials around it, which is the doubly robust form of the estimate.
"""

import math
import os
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_app.arrays import distinct, ratio, sum_by
from stream_app.errors import InputError, nearest
from stream_app.names import composed
from stream_app.times import DAY, format_time, parse_time

Observation = Mapping[str, Any]
Policy = Sequence[str] | Callable[[Observation], Sequence[str]]
Column = NDArray[Any]

_Z = 1.6449
"""For a 90% interval."""
_BLOCKS, _RUN_TRIALS = 12, 100
# The log cannot tell once a line is missing, by more than chance allows, for this share of the trials.
_MISSING_SHARE, _BEYOND_CHANCE = 0.05, 4


class _Noise(NamedTuple):
    """An estimate is the sum of `weights * reward`, and so is a sum or a difference of two."""

    log: int
    """A hash that tells one set of trials from another."""
    is_match: Column
    weights: Column
    errors: Column
    """Each trial's weighted distance from what the estimate expects of it."""
    variances: Column
    """Of the reward among visitors like each trial's, whatever page they had."""
    unmatched: float
    """The variance that is allowed for the visitors whom no match stands for."""

    @property
    def pooled(self) -> float:
        return float(self.weights**2 @ self.variances + self.unmatched)

    @property
    def margin(self) -> float:
        """The matches' own variance is far too small when few of them convert, and the pooled one when most do."""
        return _Z * math.sqrt(max(self.pooled, self.errors @ self.errors + self.unmatched) or math.inf)


@dataclass(frozen=True)
class Estimate:
    """Add and subtract estimates of the same trials, and the interval follows."""

    mean: float
    interval: tuple[float, float]
    """A 90% one."""
    trials: int
    matches: int
    """How many of the trials it rests on."""
    _noise: _Noise = field(repr=False, compare=False)

    def __add__(self, other: "Estimate") -> "Estimate":
        return self._plus(other, 1)

    def __sub__(self, other: "Estimate") -> "Estimate":
        return self._plus(other, -1)

    def _plus(self, other: "Estimate", sign: int) -> "Estimate":
        ours, theirs = self._noise, other._noise
        if ours.log != theirs.log:
            raise InputError("only estimates from the same trials, in the same order, can be added or subtracted")
        noise = _Noise(
            ours.log,
            ours.is_match | theirs.is_match,
            ours.weights + sign * theirs.weights,
            ours.errors + sign * theirs.errors,
            np.maximum(ours.variances, theirs.variances),
            ours.unmatched + theirs.unmatched,
        )
        mean = self.mean + sign * other.mean
        interval = mean - noise.margin, mean + noise.margin
        return Estimate(mean, interval, self.trials, int(noise.is_match.sum()), noise)


def evaluate(
    trials: str | os.PathLike[str] | Iterable[Observation],
    policy: Policy,
    *,
    pool: str | None = None,
    phase: int | None = None,
) -> Estimate:
    """The mean reward that the visitors of these trials would have earned under `policy`.

    `trials` is a file from `export --trials`, a data frame of one, or observations. Name the `pool` and the `phase` if
    they hold several. `policy` is a list of lines, or a function from an observation to one. A slot for which it
    names no line is left as it was drawn. Raises `InputError` if the trials cannot tell.

    >>> shown = [{"time": 0, "lines": ["h1"], "propensities": [0.8], "reward": 1}] * 80
    >>> shown += [{"time": 0, "lines": ["h2"], "propensities": [0.2], "reward": 3}] * 20
    >>> round(evaluate(shown, ["h2"]).mean, 6)
    3.0
    """
    from stream_app.audit.trial_files import observations_in

    log = _Log(observations_in(trials), policy, pool and composed(pool), phase)
    block = _cut(log.group, log.time, lambda sizes: np.ceil(_BLOCKS * np.sqrt(sizes / sizes.sum())))
    weights, lacking = np.ones(len(block)), 0.0
    for line in log.wanted_lines:
        rows, factors = log.inverse_propensities(line)
        lacking = max(lacking, _unsupported(log, line, rows, factors, block))
        weights[rows] *= factors
    log.require_matches(weights)
    return _estimate(log, block, _calibrated(weights, block, log.holdout), lacking)


class _Codes(dict[Any, int]):
    def __missing__(self, key: Any) -> int:
        self[key] = len(self)
        return self[key]


class _Log:
    """The trials as columns, with the page that the policy would have given each."""

    def __init__(self, observations: Iterable[Observation], policy: Policy, pool: str | None, phase: int | None):
        self._pages, self._wishes, audiences, tests = _Codes(), _Codes(), _Codes(), set()
        numbers = array("d")
        self._propensities: dict[str, array[float]] = {}
        wish = () if callable(policy) else _page(policy)
        for each in observations:
            tests.add(test := (each.get("pool"), each.get("phase")))
            if pool not in (None, test[0]) or phase not in (None, test[1]):
                continue
            wish = _page(policy(each)) if callable(policy) else wish
            try:
                lines, logged = tuple(each["lines"]), each.get("propensities") or ()
                page = self._pages[lines, tuple(each.get("slots") or [None] * len(lines))]
                audience = audiences[frozenset((each.get("context") or {}).items()), *(each.get("eligible") or ())]
                who = hash(person) % 2**52 if (person := each.get("visitor") or each.get("user")) else 0
                facts = parse_time(each["time"]), who, each["reward"], bool(each.get("holdout"))
                numbers.extend((page, self._wishes[wish], audience, *facts))
                for line in wish:
                    known = logged[lines.index(line)] if logged and line in lines else None
                    self._propensities.setdefault(line, array("d")).append(known or math.nan)
            except (LookupError, TypeError, AttributeError) as error:
                raise InputError(f"trial {len(numbers) // 7 + 1} is not like an observation: {error!r}") from None
        _require_one_test(tests, pool, phase)
        columns = np.frombuffer(numbers).reshape(-1, 7).T
        self._page, self._wish, self._audience, self.time, people = columns[:5].astype(np.int64)
        self.reward, self.holdout = columns[5], columns[6] > 0
        if again := np.count_nonzero(people) - len(distinct((people + self.time)[people > 0])):
            raise InputError(
                f"{again:,} trials are there twice, as after a join or from exports that overlap; drop those"
            )
        if not np.isfinite(self.reward).all():
            raise InputError("a trial's reward is not a number")
        self.group = _numbered(self._wish, self._audience)

    @property
    def wanted_lines(self) -> list[str]:
        return list(self._propensities)

    def inverse_propensities(self, line: str) -> tuple[Column, Column]:
        """The trials that would have had the line and reached its slot. Each has 1 / p if it did have it, or else 0."""
        slots = {slots[lines.index(line)] for lines, slots in self._pages if line in lines}
        if not slots:
            seen = {each for lines, _ in self._pages for each in lines}
            raise InputError(f"the trials cannot tell: the line {line!r} was never drawn{nearest(line, seen)}")
        rows = np.array([line in wish for wish in self._wishes])[self._wish].nonzero()[0]
        reached = np.array([None in {*slots, *its} or not slots.isdisjoint(its) for _, its in self._pages])
        chance = np.frombuffer(self._propensities[line])[reached[self._page[rows]]]
        rows = rows[reached[self._page[rows]]]
        is_shown = np.array([line in lines for lines, _ in self._pages])[self._page[rows]]
        if (is_missing := is_shown & ~((chance > 0) & (chance <= 1))).any():
            # Pages without propensities count as evenly randomised among the others of their day and audience.
            stratum = _numbered(self.time[rows] // DAY, self._audience[rows], self.holdout[rows])
            share = np.bincount(stratum, is_shown) / np.bincount(stratum)
            chance = np.where(is_missing, share[stratum], chance)
        return rows, np.divide(1, chance, out=np.zeros(len(rows)), where=is_shown)

    def require_matches(self, weights: Column) -> None:
        """A page needs one that has all of its lines, unless hardly anyone would have had it."""
        for wish, code in self._wishes.items():
            theirs = self._wish == code
            is_whole = np.array([set(wish) <= set(lines) for lines, _ in self._pages])[self._page[theirs]]
            if not is_whole.any() and (theirs.mean() > _MISSING_SHARE or not weights.any()):
                raise InputError(
                    f"the trials cannot tell: {' and '.join(wish)} never came on one page to those visitors"
                )


def _page(lines: Any) -> tuple[str, ...]:
    if isinstance(lines, str) or not isinstance(lines, Iterable):
        raise InputError(f"a policy gives a list of lines, such as ['h2'], and not {lines!r}")
    return tuple(sorted({composed(str(line)) for line in lines}))


def _require_one_test(tests: set[tuple[Any, Any]], pool: str | None, phase: int | None) -> None:
    """Another phase may have had another goal."""
    chosen = {test for test in tests if pool in (None, test[0]) and phase in (None, test[1])}
    if not chosen:
        raise InputError(f"there are no trials{' of that pool and phase' if tests else ''}")
    for name, values in zip(("pool", "phase"), map(set, zip(*chosen, strict=True)), strict=True):
        if len(values) > 1:
            raise InputError(f"the trials have several {name}s; pass {name}= one of {sorted(values, key=str)[:10]}")


def _numbered(*columns: Column) -> Column:
    """From 0, a number for each combination."""
    numbers = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        numbers = np.unique(numbers * (int(column.max(initial=0)) + 1) + column, return_inverse=True)[1]
    return numbers


def _cut(group: Column, time: Column, parts_of: Callable[[Column], Column]) -> Column:
    """Equal parts of each group, by time. Trials of one moment stay together, whatever their order in the file."""
    sizes, moment = np.bincount(group), _numbered(group, np.unique(time, return_inverse=True)[1])
    at_moment = np.bincount(moment)
    earlier = (at_moment.cumsum() - at_moment)[moment] - (sizes.cumsum() - sizes)[group]
    return _numbered(group, earlier * parts_of(sizes).astype(np.int64)[group] // sizes[group])


def _unsupported(log: _Log, line: str, rows: Column, factors: Column, block: Column) -> float:
    """The share of trials that could not have had the line. If all could, its weights add up to their number."""
    is_held, group = log.holdout[rows], log.group[rows]

    def shortfall(part: Column) -> Column:
        count, total = np.bincount(part, ~is_held), np.bincount(part, factors * ~is_held)
        is_short = count - total > _BEYOND_CHANCE * np.sqrt(count * factors.max(initial=1))
        is_short &= np.bincount(part, factors * is_held) == 0
        shares: Column = (is_short * (1 - total / np.maximum(count, 1)))[part]
        return shares

    # Blocks tell when it was missing, and whole groups show a smaller gap.
    lacking, overall = shortfall(block[rows]), shortfall(group)
    lacking = lacking if 2 * lacking.sum() > overall.sum() else overall
    lacking[((np.bincount(group, factors) == 0) & (np.bincount(group) > _MISSING_SHARE * len(block)))[group]] = 1
    if lacking.sum() > _MISSING_SHARE * len(block):
        first, last = (format_time(int(edge(log.time[rows[lacking > 0]])))[:10] for edge in (np.min, np.max))
        raise InputError(
            f"the trials cannot tell: the line {line!r} was never drawn for about {lacking.sum():,.0f} of the visitors "
            f"who would have had it, from {first} to {last}, or their impressions were lost; leave those visitors out"
        )
    return float(lacking.sum() / len(block))


def _calibrated(weights: Column, block: Column, holdout: Column) -> Column:
    """Each block's add up to its share of the trials.

    The holdout is a random sample too, so if it had the page, it and the rest count by their effective sizes.
    """
    arm = 2 * block + holdout
    weights = weights * ratio(sum_by(arm, weights), sum_by(arm, weights**2))[arm]
    calibrated: Column = weights * ratio(np.bincount(block) / len(block), sum_by(block, weights))[block]
    return calibrated


def _estimate(log: _Log, block: Column, weights: Column, lacking: float) -> Estimate:
    reward, logged, is_match = log.reward, float(log.reward.mean()), weights > 0
    run = _cut(block, log.time, lambda sizes: np.maximum(sizes // _RUN_TRIALS, 1))
    # Visitors whom no match stands for are taken to gain what the others do. That is a guess, worth just one trial.
    matched = float(weights.sum())
    guess = max(1 - matched, lacking) ** 2 * float(reward.var())
    weights = (weights - _means(run, weights)) / matched + 1 / len(reward)
    mean = float(weights @ reward)
    errors = weights * (reward - _means(run, reward) - (mean - logged) * is_match)
    variances = _means(log.group, (reward - _means(log.group, reward)) ** 2)
    noise = _Noise(hash(log.time.tobytes() + reward.tobytes()), is_match, weights, errors, variances, guess)
    low, high = mean - noise.margin, mean + noise.margin
    if logged > 0 and reward.min() >= 0:
        # Rates and amounts vary more as their mean rises, so the upper end is that of a score interval.
        mean, reach = max(mean, 0.0), _Z**2 * (noise.pooled - noise.unmatched) / logged / 2
        above = math.hypot(reach + math.sqrt(reach**2 + 2 * reach * mean), _Z * math.sqrt(noise.unmatched))
        low, high = max(low, 0.0), min(max(high, mean + above), 1.0 if np.isin(reward, (0, 1)).all() else math.inf)
    return Estimate(mean, (low, high), len(reward), int(is_match.sum()), noise)


def _means(part: Column, values: Column) -> Column:
    """For each trial, the mean of its part."""
    means: Column = (np.bincount(part, values) / np.bincount(part))[part]
    return means
