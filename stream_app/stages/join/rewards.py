"""What windows have earned: their reward, the metrics watched beside it, and their signs of life."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stream_app.arrays import run_starts
from stream_app.model.sums.steps import step_edges
from stream_app.settings.pool import PoolSettings, Reward, Watch
from stream_app.settings.rules import Rules
from stream_app.stages.derived import are_derived
from stream_app.stages.fates import OutcomeFate, Tallying
from stream_app.stages.ids import own_visitors
from stream_app.stages.join.layouts import LEVELS, USER, VISITOR
from stream_app.stages.join.outcomes import Outcomes, Pairs
from stream_app.stages.join.shown import Shown
from stream_app.stages.observations import WINDOWS
from stream_app.stages.pools import pools_of
from stream_app.stages.status import DELAY_BUCKETS_MS
from stream_app.stages.storage.runs import among_equals, paired
from stream_app.stages.storage.table import ABSENT, Column, Table
from stream_app.times import DAY

_ROUNDING = 1e-13
_MANY_OUTCOMES = 20


class Counted(NamedTuple):
    """The outcomes that count, by window and then by time."""

    time: Column
    value: Column
    is_refund: Column
    starts: Column
    """The row at which each window's begin."""

    def total(self, column: Column) -> Column:
        return np.add.reduceat(column, self.starts, dtype=float)


def _sum(counted: Counted) -> Column:
    """Orders of 0.1 and 0.2 less a refund of 0.3 leave nothing, though floats leave a trace."""
    total = counted.total(counted.value)
    if counted.is_refund.any():
        refunded = counted.total(np.abs(counted.value) * counted.is_refund)
        total[np.abs(total) < _ROUNDING * refunded] = 0
    return total


def _any(counted: Counted) -> Column:
    """An order that is refunded in part still counts."""
    earned: Column = (counted.total(counted.is_refund) == 0) | (_sum(counted) > 0)
    return earned


def _active_days(counted: Counted) -> Column:
    new_day = run_starts(counted.time // DAY)
    new_day[counted.starts] = True
    active = np.zeros(len(new_day), bool)
    active[new_day] = np.logical_or.reduceat(~counted.is_refund, new_day.nonzero()[0])
    return counted.total(active)


REWARDS: dict[Reward, Callable[[Counted], Column]] = {
    "sum": _sum,
    "max": lambda counted: np.maximum.reduceat(counted.value, counted.starts),
    "count": lambda counted: counted.total(1 - 2 * counted.is_refund),
    "any": _any,
    "active_days": _active_days,
}
"""Each gives a number for every window that has a counted outcome."""


def measure(windows: Shown, closing: Column, outcomes: Outcomes, clock: int, tallying: Tallying) -> Table:
    """The windows with what they have earned by `clock`. Those `closing` settle the fates of their outcomes."""
    rows, pools = windows.rows, pools_of(windows.rows, windows.rules)
    metrics = np.zeros((1 + max(len(pool.watch) for pool in pools.settings), len(windows)))
    activity, delay = np.zeros(len(windows), np.uint32), np.full(len(windows), ABSENT, np.int8)
    is_sign = ~(_are_refunds(outcomes.rows, windows.rules) | outcomes.rows["only_watched"])
    repetitive = np.zeros(len(windows), np.uint16)
    active, addressed = np.zeros((2, len(windows)), bool)
    for pairs in outcomes.pairs(windows, clock):
        active[pairs.window] = True
        pairs = outcomes.of_their_pool(windows, pairs)
        addressed[pairs.window] = True
        age = outcomes.rows["time"][pairs.outcome] - windows.time[pairs.window]
        np.bitwise_or.at(activity, pairs.window, _step_bits(windows, pairs.window, age) * is_sign[pairs.outcome])
        for number, earned in enumerate(metrics):
            counts, duplicate = _Metric(windows, number).add_up(pairs, age, outcomes.rows, earned, repetitive)
            settled = closing[pairs.window]
            tallying.fates(outcomes.rows, pairs.outcome[settled & duplicate], OutcomeFate.DUPLICATE)
            tallying.fates(outcomes.rows, pairs.outcome[settled & counts], OutcomeFate.USED)
            if number == 0:
                tallying.delays(age[(closing & ~are_derived(rows))[pairs.window] & counts])
                first = counts.nonzero()[0][run_starts(pairs.window[counts])]
                delay[pairs.window[first]] = np.searchsorted(DELAY_BUCKETS_MS, age[first])
    for number, earned in enumerate(metrics):
        np.minimum(earned, _Metric(windows, number).setting("cap", np.inf, rows["pool"]), out=earned)

    signed_up = np.zeros(len(windows), bool)
    if windows.level > VISITOR:
        age = windows.known(USER) - windows.time
        linking = ((age >= 0) & (windows.known(USER) < windows.end)).nonzero()[0]
        activity[linking] |= _step_bits(windows, linking, age[linking])
        # Someone whose link came with the impression was signed in already.
        signed_up[linking] = age[linking] > 0
    earnings = {"reward": metrics[0], "watch": metrics[1:].T, "activity": activity, "signed_up": signed_up}
    linked = windows.belongs(USER) if windows.level > VISITOR else np.zeros(len(windows), bool)
    steps = {"linked": linked, "active": active, "addressed": addressed, "delay": delay}
    measured = WINDOWS.of(rows.having(**earnings, **steps, repetitive=repetitive))
    if not windows.rules.events.keep_ids:
        return measured
    ids = {name: rows[name] * windows.belongs(level) for level, name in enumerate(LEVELS[: windows.level + 1])}
    if windows.level > VISITOR:
        ids["visitor"] = ids["visitor"] * (rows["visitor"] != own_visitors(rows["user"]))
    return measured.having(**ids)


class _Metric:
    """The goal of each window's pool, which is number 0, or one of the metrics that it watches."""

    def __init__(self, windows: Shown, number: int) -> None:
        self._windows, self._number, self._pools = windows, number, pools_of(windows.rows, windows.rules)

    def setting(self, name: str, default: object, pool: Column) -> Column:
        def read(settings: PoolSettings) -> object:
            value = getattr(self._of(settings), name, None)
            return default if value is None else value

        return self._pools.derived((self._number, name), read, pool)

    def add_up(
        self, pairs: Pairs, age: Column, outcomes: Table, earned: Column, repetitive: Column
    ) -> tuple[Column, Column]:
        """Fills in `earned` and `repetitive`. Returns masks of the pairs that count, and of the duplicates."""
        pool, name = self._windows.rows["pool"][pairs.window], outcomes["name"][pairs.outcome]
        names, events = outcomes.names["name"], self._windows.rules.events
        index, metrics = self._pools.index[pool], list(map(self._of, self._pools.settings))
        fits = (age >= self.setting("after", 0, pool)) & self._listed(names)[index, name]
        if (only_watched := outcomes["only_watched"][pairs.outcome]).any():
            fits &= ~only_watched | np.array([bool(metric and metric.outcomes) for metric in metrics])[index]
        is_refund = _are_refunds(outcomes, self._windows.rules)[pairs.outcome]
        duplicate = np.zeros(len(fits), bool)
        duplicate[fits] = _duplicates(pairs.window[fits], is_refund[fits], outcomes, pairs.outcome[fits])
        if is_refund.any():
            is_refund &= ~np.array([bool(metric and events.are_refunds(metric.outcomes)) for metric in metrics])[index]
        if (counts := fits & ~duplicate).any():
            window, outcome = pairs.window[counts], pairs.outcome[counts]
            starts = run_starts(window).nonzero()[0]
            counted = Counted(outcomes["time"][outcome], outcomes["value"][outcome], is_refund[counts], starts)
            window, kinds = window[starts], self.setting("reward", "", pool[counts][starts])
            for kind in {metric.reward for metric in metrics if metric}:
                earned[window[kinds == kind]] = REWARDS[kind](counted)[kinds == kind]
            if len(outcome) > _MANY_OUTCOMES:
                largest = np.where(kinds == "sum", np.maximum.reduceat(np.abs(counted.value), starts), 1)
                is_pile = np.isin(kinds, ("sum", "count")) & (np.abs(earned[window]) > _MANY_OUTCOMES * largest)
                repetitive[window[is_pile]] |= np.uint16(1 << self._number)
        return counts, duplicate

    def _of(self, pool: PoolSettings) -> PoolSettings | Watch | None:
        metrics: list[PoolSettings | Watch] = [pool, *pool.watch.values()]
        return metrics[self._number] if self._number < len(metrics) else None

    def _listed(self, names: tuple[str, ...]) -> Column:
        """By pool and name, whether the outcome counts. The last column is for outcomes without a name."""
        listed = np.zeros((len(self._pools.settings), len(names) + 1), bool)
        for row, metric in zip(listed, map(self._of, self._pools.settings), strict=True):
            if metric:
                row[:] = [name in metric.outcomes for name in (*names, None)] if metric.outcomes else True
        return listed


def _are_refunds(outcomes: Table, rules: Rules) -> Column:
    return np.array([*map(rules.events.is_refund, outcomes.names["name"]), False]).take(outcomes["name"])


def _duplicates(window: Column, is_refund: Column, outcomes: Table, outcome: Column) -> Column:
    """Of a window's outcomes with one id, all but the earliest, and of tied ones all but the largest.

    A refund may have its order's id, so refunds are compared only with each other.
    """
    pair = paired(2 * window + is_refund, outcomes["id"][outcome])
    order = pair.argsort()
    rivals = order[among_equals(run_starts(pair[order]))]
    time, value, origin = (outcomes[name][outcome[rivals]] for name in ("time", "value", "origin"))
    rivals = rivals[np.lexsort((rivals, origin, np.where(is_refund[rivals], value, -value), time, pair[rivals]))]
    duplicate = np.zeros(len(window), bool)
    duplicate[rivals] = ~run_starts(pair[rivals])
    return duplicate


def _step_bits(windows: Shown, window: Column, age: Column) -> Column:
    """The bit of the step of its window that each age falls in."""
    length, step = windows.end[window] - windows.time[window], np.zeros(len(age), np.uint32)
    for each in {pool.window for pool in pools_of(windows.rows, windows.rules).settings}:
        step[length == each] = np.searchsorted(step_edges(each), age[length == each], "right") - 1
    bits: Column = np.uint32(1) << step
    return bits
