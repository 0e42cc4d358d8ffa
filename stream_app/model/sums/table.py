"""The sums of some windows, by stratum. Whatever the settings are later, they can be applied to these."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import reduce
from typing import NamedTuple

import numpy as np

from stream_app.arrays import Flags, Ints
from stream_app.model.sums.calendar import Calendar
from stream_app.model.sums.eligibility import UNCOMPARED
from stream_app.model.sums.pages import pair_cells, pair_table
from stream_app.model.sums.tally import CONTEXT, ELIGIBLE, LINE, PAIR, PERIOD, Field, Tally
from stream_app.model.sums.variates import Variates, are_same, context_recoding

# A table's metrics are these two, and the watched ones under what they measure.
REWARD, SIGNS = "reward", "signs"


class Draw(IntEnum):
    """What an impression says of how a line came to be on its page."""

    UNLOGGED = 0
    RANDOM = 1
    APART = 2
    """At random, but among the holdout's uniform pages, or for a visitor whose luck had been drawn on before."""
    CERTAIN = 3
    """It was pinned or shipped, so no rival had a chance."""
    CONTROL = 4
    """Likewise, on the holdout's control page."""
    IMPOSSIBLE = 5


class Sums(NamedTuple):
    """Of one metric, over the windows in which it is not zero. Most windows are, and only need counting.

    A window gives a metric some columns: any others that it has, and last its value. Cells are divided by the value's
    class, so an outlier can be cut down long after it came. A value is summed as d, its distance from the origin of
    its class, so a large offset costs no precision. Below, w is one over a line's propensity, or 1 if it has none.
    """

    totals: Tally
    """By holdout and class: the windows, each column, and each product of two columns."""
    lines: Tally
    """By draw, line and class: the windows, w, and w times each column. With one column, also d, d², w², w²d, w²d²."""


@dataclass(frozen=True)
class Table:
    """Windows that were recorded with the same variates and metrics. All tallies but `pairs` have the same strata."""

    variates: Variates
    calendar: Calendar
    windows: Tally
    """By holdout: the windows."""
    lines: Tally
    """By draw and line: the windows, w and w²."""
    pairs: Tally
    """By pair of lines: the windows. Its strata have whole days, and the calendar's `pair_periods`."""
    pairs_by_context: bool
    metrics: dict[str, Sums]

    @classmethod
    def empty(cls, variates: Variates, metrics: Sequence[str]) -> "Table":
        none, sums = np.zeros(0, np.int64), Sums(Tally.empty(3), Tally.empty(8))
        tallies = Tally.empty(1), Tally.empty(3), Tally.empty(1)
        return cls(variates, Calendar.of(none, none, none), *tallies, True, dict.fromkeys(metrics, sums))

    def __add__(self, other: "Table") -> "Table":
        """Both have the same variates, metrics and calendar, and count pairs in the same way."""
        metrics = {
            name: Sums(own.totals + other.metrics[name].totals, own.lines + other.metrics[name].lines)
            for name, own in self.metrics.items()
        }
        windows, lines, pairs = self.windows + other.windows, self.lines + other.lines, self.pairs + other.pairs
        return Table(self.variates, self.calendar, windows, lines, pairs, self.pairs_by_context, metrics)

    def on_calendar(self, later: Calendar) -> "Table":
        """With periods merged as they are in a calendar that has all of this one's days."""
        own, at = self.calendar, later.days.searchsorted(self.calendar.days)

        def merging(old: Ints, new: Ints) -> Callable[[Tally], Tally]:
            if (old == new).all():
                return _as_it_is
            periods, first = np.unique(old, return_index=True)
            return _recoding(PERIOD, lambda each: new[first[periods.searchsorted(each)]])

        changes = merging(own.periods, later.periods[at]), merging(own.pair_periods, later.pair_periods[at])
        return replace(self._changed(*changes), calendar=later)

    def in_variates(self, variates: Variates, pairs_by_context: bool) -> "Table":
        """Pairs that were once counted over all contexts together stay so."""
        table = self
        if table.pairs_by_context and not pairs_by_context:
            table = replace(table, pairs=_recoding(CONTEXT, np.zeros_like)(table.pairs), pairs_by_context=False)
        if not are_same(table.variates, variates):
            change = _recoding(CONTEXT, context_recoding(table.variates, variates).take)
            table = replace(table._changed(change, change if table.pairs_by_context else _as_it_is), variates=variates)
        return table

    def without_days(self, exclude: Ints) -> "Table":
        if not (left_out := self.calendar.left_out(exclude)).any():
            return self
        periods = self.calendar.periods[left_out]
        return self._in_strata(lambda strata: ~np.isin(PERIOD.of(strata), periods))

    def compared(self) -> "Table":
        """Without the pages of the eligible sets that the pool had no room for."""
        if (ELIGIBLE.of(self.windows.strata) != UNCOMPARED).all():
            return self
        return self._in_strata(lambda strata: ELIGIBLE.of(strata) != UNCOMPARED)

    def without_sets(self, codes: Sequence[int]) -> "Table":
        """The pages of these eligible sets are compared no longer."""
        change = _recoding(ELIGIBLE, lambda each: np.where(np.isin(each, codes), UNCOMPARED, each))
        return self._changed(change, change)

    def without_lines(self, lines: Sequence[int], dim: int) -> "Table":
        """As if no page had had them."""
        is_kept, is_kept_pair = np.ones(dim, bool), np.ones(pair_cells(dim), bool)
        is_kept[lines] = is_kept_pair[pair_table(np.arange(dim))[lines]] = False

        def kept(tally: Tally) -> Tally:
            return tally.in_cells(is_kept.take(LINE.of(tally.keys)))

        metrics = {name: Sums(own.totals, kept(own.lines)) for name, own in self.metrics.items()}
        pairs = self.pairs.in_cells(is_kept_pair.take(PAIR.of(self.pairs.keys)))
        return replace(self, lines=kept(self.lines), pairs=pairs, metrics=metrics)

    def _in_strata(self, are_kept: Callable[[Ints], Flags]) -> "Table":
        def kept(tally: Tally) -> Tally:
            return tally.in_strata(are_kept(tally.strata))

        table = self._changed(kept, kept)
        days = np.isin(self.calendar.periods, PERIOD.of(table.windows.strata))
        return replace(table, calendar=self.calendar.only(days))

    def _changed(self, change: Callable[[Tally], Tally], of_pairs: Callable[[Tally], Tally]) -> "Table":
        metrics = {name: Sums(*map(change, own)) for name, own in self.metrics.items()}
        tallies = change(self.windows), change(self.lines), of_pairs(self.pairs)
        return Table(self.variates, self.calendar, *tallies, self.pairs_by_context, metrics)


def merged(tables: Sequence[Table], variates: Variates, exclude: Ints, pairs_by_context: bool = True) -> Table:
    """A table of all their windows, in these variates, with the metrics that all of them have."""
    pairs_by_context &= all(each.pairs_by_context for each in tables)
    if len(tables) == 1:
        return tables[0].in_variates(variates, pairs_by_context)
    calendar = Calendar.union([each.calendar for each in tables], exclude)
    shared = [name for name in tables[0].metrics if all(name in each.metrics for each in tables)]
    alike = (replace(each, metrics={name: each.metrics[name] for name in shared}) for each in tables)
    return reduce(Table.__add__, (each.in_variates(variates, pairs_by_context).on_calendar(calendar) for each in alike))


def _recoding(field: Field, recoded: Callable[[Ints], Ints]) -> Callable[[Tally], Tally]:
    return lambda tally: tally.moved(field.set(tally.strata, recoded(field.of(tally.strata))))


def _as_it_is(tally: Tally) -> Tally:
    return tally
